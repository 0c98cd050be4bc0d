// Package isolate makes an isolate a sandbox like any other. It joins an isolate's state, files, cells and
// way out, and shows them to the rest of the node as an instance with a guest.
//
// An isolate is a folder and a few structs. It has no process, cgroup, address, open file or goroutine
// until it is called, and its code runs only in a worker. Its subpackages are:
//
//	state    the folder: a map that outlasts a kill of the agent
//	files    the file system in that, and its routes
//	cells    the contexts in that, and the routes and the events that run them
//	fetch    the requests that they make
//	workers  the machines in which engines take their turns
//	booking  what the agent may hold in its memory for them
package isolate

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/isolate/files"
	"skerry.dev/skerry/node/isolate/portable"
	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
)

// Images are the workers' images that a node has. *kept.Set is one.
type Images interface {
	RootFor(*directorypb.MachineSpec) (string, error)
	KeepImages(*nodepb.Images) error
	PinImage(name string) bool
}

// Egress is an isolate's way out. *instance.StoredEgress is the real one, and describes the methods.
type Egress interface {
	instance.Egress
	http.RoundTripper
	Recover(*nodepb.Place) *networkpb.EgressConfig
}

// Config describes a Host.
type Config struct {
	// Dir has a folder for each isolate. Nothing in it is synced, so it must not outlast the host's boot.
	Dir     string
	Images  Images
	Workers *workers.Pool
	// Egress returns a new way out, which keeps its files in dir.
	Egress func(dir string) Egress
	Logger *slog.Logger
}

// A Host makes a node's isolates. It is safe for concurrent use.
type Host struct {
	cfg       Config
	routes    http.Handler
	installed atomic.Pointer[string] // the name of the installed image, once that is kept
	teardowns sync.WaitGroup
}

// NewHost returns a Host. Call Recover next.
func NewHost(cfg Config) *Host { return &Host{cfg: cfg, routes: newRoutes()} }

// Close waits for teardowns. The isolates that were not destroyed stay, for the next agent.
func (h *Host) Close() { h.teardowns.Wait() }

// New returns a fresh isolate of the place's template.
func (h *Host) New(place *nodepb.Place) (*Instance, error) {
	image, err := h.installedImage()
	if err != nil {
		return nil, err
	}
	in, err := h.allocate(place.Spec(), image)
	if err != nil {
		return nil, err
	}
	in.attach(state.New(in.dir))
	in.startCells(place)
	return in, nil
}

// installedImage returns the one for new isolates. A machine holds its image open, and an isolate does not,
// so the node has to have a copy of its own before an upgrade comes.
func (h *Host) installedImage() (string, error) {
	if name := h.installed.Load(); name != nil {
		return *name, nil
	}
	name, err := h.cfg.Images.RootFor(&directorypb.MachineSpec{ExtraImage: directorypb.IsolatesImage})
	if err != nil {
		return "", err
	}
	if err := h.cfg.Images.KeepImages(&nodepb.Images{Root: name}); err != nil {
		return "", err
	}
	h.installed.Store(&name)
	return name, nil
}

func (h *Host) allocate(spec *directorypb.MachineSpec, image string) (*Instance, error) {
	in := h.newInstance(ids.Random(), spec, image)
	return in, os.Mkdir(in.dir, 0o700)
}

// Restore returns a copy of a snapshot, whose files must have arrived whole. The place has its variables.
func (h *Host) Restore(place *nodepb.Place, snapshot *instance.Snapshot) (*Instance, error) {
	// Without contexts, nothing in it depends on an engine.
	onlyFiles := snapshot.DiskOnly || place.Reboot
	image, err := h.imageFor(snapshot, onlyFiles)
	if err != nil {
		return nil, err
	}
	in, err := h.allocate(snapshot.Spec, image)
	if err != nil {
		return nil, err
	}
	if err := in.restore(place, snapshot, onlyFiles); err != nil {
		return nil, errors.Join(err, os.RemoveAll(in.dir))
	}
	return in, nil
}

// imageFor returns the snapshot's own image. For its files alone, it prefers the installed one.
func (h *Host) imageFor(snapshot *instance.Snapshot, onlyFiles bool) (string, error) {
	if onlyFiles {
		if name, err := h.installedImage(); err == nil {
			return name, nil
		}
	}
	name := snapshot.Images.GetRoot()
	if !h.cfg.Images.PinImage(name) {
		return "", fmt.Errorf("this node lacks the image %s, which has the snapshot's engine", name)
	}
	return name, h.cfg.Images.KeepImages(snapshot.Images)
}

func (in *Instance) restore(place *nodepb.Place, snapshot *instance.Snapshot, onlyFiles bool) error {
	restored, err := state.Restore(snapshot.Dir, in.dir)
	if err != nil {
		return err
	}
	if onlyFiles {
		if err := dropContexts(restored); err != nil {
			return err
		}
	}
	in.attach(restored)
	if isResume := place.PausedEpoch != 0; !isResume && snapshot.Mark != "" {
		if err := in.files.StartFrom(snapshot.Mark); err != nil {
			return err
		}
	}
	return in.openCells(place)
}

func dropContexts(s *state.State) error {
	isFile := func(key string) bool { return strings.HasPrefix(key, files.KeyPrefix) }
	var deletes []state.Change
	for _, key := range slices.DeleteFunc(s.Keys(""), isFile) {
		deletes = append(deletes, state.Delete(key))
	}
	return s.Commit(deletes...)
}

// A Survivor is an isolate that an earlier agent left.
type Survivor struct {
	Claim *nodepb.Claim
	// Instance is nil if it cannot go on, and Cause then says why.
	Instance *Instance
	Cause    string
	// EgressConfig is the last that it had, or nil. Its egress is shut all the same.
	EgressConfig *networkpb.EgressConfig
}

// Recover adopts the isolates of an earlier agent, and removes those that it was starting or tearing down.
func (h *Host) Recover() ([]Survivor, error) {
	entries, err := os.ReadDir(h.cfg.Dir)
	if err != nil {
		return nil, err
	}
	var survivors []Survivor
	for _, entry := range entries {
		dir := filepath.Join(h.cfg.Dir, entry.Name())
		claim, err := instance.ReadClaim(dir)
		if errors.Is(err, instance.ErrNoClaim) {
			h.teardowns.Go(func() { h.remove(dir) })
			continue
		}
		if err != nil {
			return nil, err
		}
		in := h.newInstance(entry.Name(), claim.Spec, claim.Images.GetRoot())
		switch err := in.adopt(claim.Place); {
		case errors.Is(err, stored.ErrLater):
			return nil, fmt.Errorf("adopting sandbox %s: %w", claim.Place.GetSandboxId(), err)
		case err != nil:
			h.teardowns.Go(func() { h.remove(dir) })
			cause := "it could not go on after its node's agent restarted: " + err.Error()
			survivors = append(survivors, Survivor{Claim: claim, Cause: cause})
		default:
			survivors = append(survivors, Survivor{Claim: claim, Instance: in, EgressConfig: in.egress.Recover(claim.Place)})
		}
	}
	return survivors, nil
}

func (in *Instance) adopt(place *nodepb.Place) error {
	found, err := state.Open(in.dir)
	if err != nil {
		return err
	}
	if !in.host.cfg.Images.PinImage(in.image) {
		return fmt.Errorf("the image %s, which has its engine, is gone", in.image)
	}
	_ = portable.RemoveScratch(in.dir) // or the next export does
	in.attach(found)
	return in.openCells(place)
}

func (h *Host) remove(dir string) {
	if err := os.RemoveAll(dir); err != nil {
		h.cfg.Logger.Error("removing an isolate; the next start tries again", "error", err)
	}
}
