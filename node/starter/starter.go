// Package starter finds the instance for a copy that a node has admitted. It takes a warm one,
// thaws the paused sandbox itself, or restores a template or a stored snapshot.
package starter

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/arrival"
	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/host/hostmem"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/isolate"
	"skerry.dev/skerry/node/pool"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	// roomWait is how long a suspended sandbox waits for idle ones to make room for it.
	roomWait = time.Minute

	layerLost = "its memory and files could not be read from the store: "
)

// A Starter implements sandboxes.Starter.
type Starter struct {
	Host     *instance.Host
	Pool     *pool.Pool
	Isolates *isolate.Host
	Archive  *archive.Archive
	Memory   *hostmem.Meter
	// Want has idle sandboxes give up so much memory, until done is called.
	Want func(mb int64) (done func())
	// IsFork reports whether a snapshot may be only in this node's cache.
	IsFork func(snapshotID string) bool
	// Timeout bounds a start from a user's snapshot.
	Timeout time.Duration
	Logger  *slog.Logger
}

// Start implements sandboxes.Starter.
func (s *Starter) Start(ctx context.Context, req sandboxes.StartRequest) (_ sandboxes.Instance, reused bool, _ error) {
	switch {
	case req.Place.Spec().IsIsolate():
		in, err := s.startIsolate(ctx, req)
		return in, false, err
	case req.Place.Gpus > 0:
		in, err := s.bootWithGPUs(ctx, req.Place)
		return in, false, err
	case req.Place.From != nil:
		return s.startSaved(ctx, req)
	case req.Ready != nil:
		return req.Ready, true, nil
	}
	in, err := s.restoreTemplate(ctx, req.Place)
	return in, false, err
}

func (s *Starter) bootWithGPUs(ctx context.Context, place *nodepb.Place) (sandboxes.Machine, error) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	in, err := instance.BootWithGPUs(ctx, s.Host, place.Built, int(place.Gpus))
	if err != nil {
		return nil, err
	}
	return in, nil
}

func (s *Starter) restoreTemplate(ctx context.Context, place *nodepb.Place) (sandboxes.Machine, error) {
	var in *instance.Instance
	var err error
	if place.Built != nil {
		in, err = s.Pool.RestoreBuilt(ctx, place.Built)
	} else {
		in, err = s.Pool.Restore(ctx, place.PoolKey())
	}
	if err != nil {
		return nil, err
	}
	return in, nil
}

// startSaved is for a resume, a rollback, a fork or a user's snapshot. life ends with the copy.
func (s *Starter) startSaved(
	life context.Context, req sandboxes.StartRequest,
) (in sandboxes.Machine, reused bool, err error) {
	ctx, cancel := context.WithTimeout(life, s.Timeout)
	defer cancel()
	in = req.Ready
	reused = in != nil && s.thaw(ctx, in, req.Place)
	if !reused {
		if in, err = s.restoreStored(ctx, life, req); err != nil {
			return nil, false, err
		}
	}
	if req.Place.Reboot && !req.Place.From.DiskOnly {
		in, err = s.reboot(ctx, in)
		return in, false, err
	}
	return in, reused, nil
}

// thaw reports whether a frozen sandbox runs again. If not, it is destroyed.
func (s *Starter) thaw(ctx context.Context, in sandboxes.Machine, place *nodepb.Place) bool {
	if err := in.Resume(ctx); err != nil {
		s.Logger.Warn("thawing a sandbox; it is restored instead", "sandbox", place.SandboxId, "error", err)
		in.Destroy()
		return false
	}
	return true
}

// restoreStored also gives the place the snapshot's variables.
func (s *Starter) restoreStored(ctx, life context.Context, req sandboxes.StartRequest) (sandboxes.Machine, error) {
	place := req.Place
	snapshot, err := s.fetch(ctx, life, req)
	if err != nil {
		return nil, err
	}
	defer snapshot.Release()
	if err := inheritEnv(place, snapshot); err != nil {
		return nil, err
	}
	done, err := s.makeRoomFor(ctx, place)
	if err != nil {
		return nil, err
	}
	defer done()

	purpose := instance.ForUser
	if place.PausedEpoch != 0 {
		purpose = instance.ForResume
	}
	in, err := s.Pool.RestoreSaved(ctx, snapshot.Snapshot, purpose)
	if err != nil {
		s.distrust(ctx, place.From)
		return nil, err
	}
	continueLog(in, req, snapshot)
	return in, nil
}

// inheritEnv adds a snapshot's variables to those of the place, which win.
func inheritEnv(place *nodepb.Place, snapshot *cache.Pinned) error {
	env := map[string]string{}
	maps.Copy(env, snapshot.Env)
	maps.Copy(env, place.Env)
	place.Env = env
	if proto.Size(place) > guestpb.MaxIdentityBytes {
		return errors.New("envVars and those of the snapshot are too large together")
	}
	return nil
}

// distrust is for a snapshot that could not be restored. The next try reads the store, and checks it.
func (s *Starter) distrust(ctx context.Context, from *nodepb.Saved) {
	if ctx.Err() == nil && !s.IsFork(from.Id) {
		s.Archive.Drop(from.Id)
	}
}

// continueLog gives a restored instance the sandbox's egress log so far.
func continueLog(in sandboxes.Instance, req sandboxes.StartRequest, snapshot *cache.Pinned) {
	if isResume := req.Place.PausedEpoch != 0; isResume {
		in.Egress().ContinueLog(snapshot.EgressLog)
	} else {
		in.Egress().ContinueLog(req.ReplacedLog())
	}
}

// fetch returns the snapshot that a copy starts from, whose large layers may still be on their way.
func (s *Starter) fetch(ctx, life context.Context, req sandboxes.StartRequest) (*cache.Pinned, error) {
	ref := &nodepb.StoredRef{Tenant: req.Place.Tenant, Id: req.Place.From.Id}
	// A rollback must not give up a running copy for a snapshot that may prove to be damaged.
	// A reboot reads all of the disk at once.
	if req.Place.ReplacesEpoch != 0 || req.Place.Reboot {
		return s.Archive.Get(ctx, ref)
	}
	snapshot, fills, err := s.Archive.GetOnDemand(ctx, ref)
	failIfLost(life, fills, req.Fail)
	return snapshot, err
}

// failIfLost ends a copy if one of its layers never arrives. It would wait for ever.
func failIfLost(life context.Context, fills []*arrival.Fill, fail func(reason string)) {
	for _, fill := range fills {
		go func() {
			if err := fill.Wait(life); err != nil && life.Err() == nil {
				fail(layerLost + err.Error())
			}
		}()
	}
}

// makeRoomFor waits until a suspended sandbox fits again. Call done once it has been restored.
func (s *Starter) makeRoomFor(ctx context.Context, place *nodepb.Place) (done func(), err error) {
	if !place.Displaced {
		return func() {}, nil
	}
	stopWanting := s.Want(place.From.MemoryMb)
	defer stopWanting()
	ctx, cancel := context.WithTimeout(ctx, roomWait)
	defer cancel()
	return s.Memory.Claim(ctx, hostmem.Claim{MB: place.From.MemoryMb, Keep: hostmem.Reading.StallMB})
}

// reboot replaces an instance with a new kernel on its disk.
func (s *Starter) reboot(ctx context.Context, old sandboxes.Machine) (sandboxes.Machine, error) {
	id := ids.Random()
	defer s.Archive.Drop(id)
	opts := instance.SaveOptions{SnapshotOptions: machine.SnapshotOptions{DiskOnly: true, Freeze: true}}
	disk, err := s.Archive.Capture(ctx, id, old, opts, nil)
	old.Destroy()
	if err != nil {
		return nil, err
	}
	defer disk.Release()
	in, err := s.Pool.RestoreSaved(ctx, disk.Snapshot, instance.ForUser)
	if err != nil {
		return nil, err
	}
	in.Egress().ContinueLog(disk.EgressLog)
	return in, nil
}

// Survivor prepares what an earlier agent has left for the table.
func (s *Starter) Survivor(found instance.Survivor) sandboxes.Survivor {
	survivor := sandboxes.Survivor{Claim: found.Claim, Cause: found.Cause, EgressConfig: found.EgressConfig}
	if found.Instance == nil {
		return survivor
	}
	survivor.Instance = found.Instance
	survivor.FollowLayers = func(life context.Context, fail func(reason string)) {
		fills, err := s.Archive.FillsIn(found.Instance.LayersDir())
		if err != nil {
			fail(layerLost + err.Error())
		}
		failIfLost(life, fills, fail)
	}
	return survivor
}

// WarmPool is a pool as a sandboxes.Pool.
type WarmPool struct{ *pool.Pool }

// Take implements sandboxes.Pool.
func (p WarmPool) Take(poolKey string) sandboxes.Machine {
	if in := p.Pool.Take(poolKey); in != nil {
		return in
	}
	return nil
}
