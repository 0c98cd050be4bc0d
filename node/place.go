package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	// queuePerCPU bounds the wait for a restore to some tens of seconds.
	queuePerCPU = 64
	// maxSandboxes leaves network slots for the pool, the frozen and teardowns.
	maxSandboxes = network.MaxSlots / 2
)

// place returns the sandbox, new or from an earlier delivery, or else a refusal.
func (a *agent) place(place *nodepb.Place, term uint64) (*sandbox, *nodepb.Reply) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s := a.sandboxes[idOf(place)]; s != nil && term < s.term {
		return nil, stale()
	} else if s != nil {
		s.term = term
		return s, nil
	}
	costMB, refusal := a.judge(place)
	if refusal != nil {
		return nil, refusal
	}
	var ready *instance.Instance
	if place.From != nil {
		ready = a.takeFrozen(place)
	} else if !place.BypassPool {
		ready = a.pool.Take(place.PoolKey())
	}
	if ready == nil && int(a.starting) >= queuePerCPU*runtime.NumCPU() {
		return nil, outcome(nodepb.Outcome_OUTCOME_BUSY, "busy: %d sandboxes are waiting to start", a.starting)
	}
	s := a.admit(place, term, costMB)
	s.fromPool = ready != nil
	a.work.Go(func() { a.start(s, term, ready) })
	return s, nil
}

// judge returns what a new sandbox would count for, or a refusal. The caller holds mu.
func (a *agent) judge(place *nodepb.Place) (costMB int64, refusal *nodepb.Reply) {
	stock := a.pool.Stock()[place.PoolKey()]
	if from := place.From; from != nil {
		stock = &nodepb.Stock{CostMb: nodepb.CostMB(from.MemoryMb, from.Spec, a.cfg.ReserveMB)}
	} else if stock == nil && place.Built != nil {
		stock = &nodepb.Stock{CostMb: nodepb.CostMB(0, place.Built.Template.GetSpec(), a.cfg.ReserveMB)}
	}
	freeMB := a.freeMB()
	if place.Displaced {
		freeMB = a.freeForSuspendedMB()
	}
	switch barred := a.barred(place); {
	case barred != nil:
		return 0, barred
	case a.turnsAway(place.From.GetId()):
		return 0, shuttingDown()
	case a.capacity.pressure != "" && place.PausedEpoch == 0 && !place.Displaced:
		return 0, outcome(nodepb.Outcome_OUTCOME_FULL, "%s", a.capacity.pressure)
	case stock == nil:
		return 0, outcome(nodepb.Outcome_OUTCOME_FAILED, "template %s is not ready", place.TemplateId)
	case stock.CostMb > freeMB:
		return 0, outcome(nodepb.Outcome_OUTCOME_FULL, "full: %d MB are needed and %d are free", stock.CostMb, freeMB)
	case len(a.sandboxes) >= maxSandboxes:
		return 0, outcome(nodepb.Outcome_OUTCOME_FULL, "full: it has %d sandboxes", len(a.sandboxes))
	}
	return stock.CostMb, nil
}

// obtain returns a new sandbox's instance. ready is a warm one, the paused sandbox
// itself, or nil.
func (a *agent) obtain(s *sandbox, ready *instance.Instance) (in *instance.Instance, err error) {
	if s.place.From == nil && ready != nil {
		return ready, nil
	}
	if s.place.From == nil {
		return a.restoreTemplate(s.ctx, s.place)
	}

	ctx, cancel := context.WithTimeout(s.ctx, jobTimeout)
	defer cancel()
	in = ready
	if in != nil {
		if err := in.Resume(ctx); err != nil {
			a.cfg.Logger.Warn("thawing a sandbox; it is restored instead", "sandbox", s.place.SandboxId, "error", err)
			in.Destroy()
			in, s.fromPool = nil, false
		}
	}
	if in == nil {
		in, err = a.restoreStored(ctx, s)
	}
	if err == nil && s.place.Reboot && !s.place.From.DiskOnly {
		s.fromPool = false
		return a.reboot(ctx, in)
	}
	return in, err
}

func (a *agent) restoreTemplate(ctx context.Context, place *nodepb.Place) (*instance.Instance, error) {
	if place.Built != nil {
		if err := a.pool.Prepare(ctx, place.Built, io.Discard); err != nil {
			return nil, fmt.Errorf("preparing the template: %w", err)
		}
	}
	return a.pool.Restore(ctx, place.PoolKey())
}

// restoreStored also gives the sandbox's place the snapshot's variables.
func (a *agent) restoreStored(ctx context.Context, s *sandbox) (*instance.Instance, error) {
	place := s.place
	held, err := a.getStored(ctx, s)
	if err != nil {
		return nil, err
	}
	defer held.Release()
	env := map[string]string{}
	maps.Copy(env, held.Env)
	maps.Copy(env, place.Env)
	place.Env = env
	if proto.Size(place) > guestpb.MaxIdentityBytes {
		return nil, errors.New("envVars and those of the snapshot are too large together")
	}
	done, err := a.makeRoomFor(ctx, place)
	if err != nil {
		return nil, err
	}
	defer done()
	purpose := instance.ForUser
	if place.PausedEpoch != 0 {
		purpose = instance.ForResume
	}
	in, err := a.pool.RestoreSaved(ctx, held.Snapshot, purpose)
	if err != nil && ctx.Err() == nil && !a.isFork(place.From.Id) {
		a.archive.Drop(place.From.Id) // the next try reads the store, and checks it
	} else if err == nil && place.PausedEpoch != 0 {
		in.Outlet().Journal.Continue(held.EgressLog)
	} else if err == nil {
		in.Outlet().Journal.Continue(a.logOfReplaced(place))
	}
	return in, err
}

// reboot replaces an instance with a new kernel on its disk.
func (a *agent) reboot(ctx context.Context, in *instance.Instance) (*instance.Instance, error) {
	id := ids.Random()
	defer a.archive.Drop(id)
	disk, err := a.archive.Capture(ctx, id, in, instance.SaveOptions{SnapshotOptions: machine.SnapshotOptions{DiskOnly: true, Freeze: true}}, nil)
	in.Destroy()
	if err != nil {
		return nil, err
	}
	defer disk.Release()
	if in, err = a.pool.RestoreSaved(ctx, disk.Snapshot, instance.ForUser); err == nil {
		in.Outlet().Journal.Continue(disk.EgressLog)
	}
	return in, err
}

// barred returns a refusal if the placement has already ended here. The caller holds mu.
func (a *agent) barred(place *nodepb.Place) *nodepb.Reply {
	switch end, ok := a.ended.Peek(idOf(place)); {
	case !ok:
		return nil
	case end.reason != "":
		return failed(errors.New(end.reason))
	default:
		return stale()
	}
}

func (a *agent) awaitStart(s *sandbox) *nodepb.Reply {
	timer := time.NewTimer(nodepb.PlaceWait)
	defer timer.Stop()
	select {
	case <-timer.C:
		return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_STARTING}
	case <-s.running:
	case <-s.ctx.Done():
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if refusal := a.barred(s.place); a.ctx.Err() != nil && s.instance == nil {
		return shuttingDown()
	} else if refusal != nil {
		return refusal
	}
	return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, FromPool: s.fromPool}
}
