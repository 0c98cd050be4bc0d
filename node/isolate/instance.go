package isolate

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"skerry.dev/skerry/node/egress/inject"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/isolate/cells"
	"skerry.dev/skerry/node/isolate/fetch"
	"skerry.dev/skerry/node/isolate/files"
	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
)

// errCut ends the calls of an isolate that has been destroyed, or left for the next agent.
var errCut = errors.New("the isolate has left this agent")

// An Instance is one copy of an isolate. It is safe for concurrent use.
type Instance struct {
	host  *Host
	dir   string
	spec  *directorypb.MachineSpec
	image string

	// life ends with Detach or Destroy, and every call with it.
	life context.Context
	end  context.CancelCauseFunc

	state  *state.State
	files  *files.FS
	cells  *cells.Service
	egress Egress
	// answers is closed during a pause.
	answers   gate
	exporting chan struct{} // see portable.Isolate

	acting  sync.Once
	destroy sync.Once
}

func (h *Host) newInstance(id string, spec *directorypb.MachineSpec, image string) *Instance {
	in := &Instance{host: h, dir: filepath.Join(h.cfg.Dir, id), spec: spec, image: image}
	in.exporting = make(chan struct{}, 1)
	in.life, in.end = context.WithCancelCause(context.Background())
	in.egress = h.cfg.Egress(in.dir)
	return in
}

func (in *Instance) attach(s *state.State) {
	in.state = s
	in.files = files.New(s, int64(in.spec.DiskMb)<<20)
}

func (in *Instance) startCells(place *nodepb.Place) {
	in.cells = cells.New(in.cellsConfig(place))
	in.host.cfg.Workers.Warm(in.image)
}

func (in *Instance) openCells(place *nodepb.Place) (err error) {
	in.cells, err = cells.Open(in.cellsConfig(place))
	in.files.Unload() // opening the state has read all its keys
	in.host.cfg.Workers.Warm(in.image)
	return err
}

func (in *Instance) cellsConfig(place *nodepb.Place) cells.Config {
	env := map[string]string{}
	maps.Copy(env, place.Env)
	maps.Copy(env, guestpb.SandboxEnv(place.SandboxId, place.TemplateId))
	return cells.Config{
		State: in.state,
		Files: in.files,
		Fetch: fetch.NewClient(in.egress).Do,
		NewRunner: func(engine isolatepb.Engine) cells.Runner {
			return in.host.cfg.Workers.NewContext(workers.Spec{Tenant: place.Tenant, Image: in.image, Engine: engine})
		},
		Language:    in.spec.Isolate,
		MemoryBytes: int64(in.spec.MemoryMb) << 20,
		Env:         env,
	}
}

// Claim makes the isolate a user's sandbox, which a later agent will adopt.
func (in *Instance) Claim(place *nodepb.Place, term uint64) error {
	return instance.WriteClaim(in.dir, &nodepb.Claim{
		Format: nodepb.Format, Place: place, Term: term, Spec: in.spec, Images: &nodepb.Images{Root: in.image},
	})
}

// Disclaim undoes Claim, so that a later agent will remove the isolate.
func (in *Instance) Disclaim() error { return instance.RemoveClaim(in.dir) }

// Detach cuts the isolate's calls and ends its turns, and leaves its folder as it is.
func (in *Instance) Detach() {
	in.stop()
	in.state.Close()
	in.files.Close()
}

// Destroy ends the isolate. Its folder is removed in the background.
func (in *Instance) Destroy() {
	in.destroy.Do(func() {
		in.stop()
		// This does not wait, or an agent that was killed just now would bring the isolate back.
		if err := in.Disclaim(); err != nil && !errors.Is(err, os.ErrNotExist) {
			in.host.cfg.Logger.Error("ending an isolate", "error", err)
		}
		in.host.teardowns.Go(func() {
			in.state.Close()
			in.files.Close()
			in.host.remove(in.dir)
		})
	})
}

func (in *Instance) stop() {
	in.end(errCut)
	in.egress.Shut()
	in.cells.Close()
}

// Egress returns the isolate's way out, which is shut at first.
func (in *Instance) Egress() instance.Egress { return startingEgress{in.egress, in} }

// A startingEgress lets a restored isolate's timers run once it has a config. That comes when the record
// names this copy, so one that is given up has run nothing.
type startingEgress struct {
	instance.Egress
	in *Instance
}

func (e startingEgress) Apply(subject inject.Subject, config *networkpb.EgressConfig) error {
	defer e.in.acting.Do(e.in.cells.Start)
	return e.Egress.Apply(subject, config)
}

// Spec returns the isolate's limits.
func (in *Instance) Spec() *directorypb.MachineSpec { return in.spec }

// CPUTime returns how long this copy's turns have run.
func (in *Instance) CPUTime() time.Duration { return in.cells.CPUTime() }

// Activity returns a count of nanoseconds that changes whenever users' code runs.
func (in *Instance) Activity(context.Context) (uint64, error) { return uint64(in.CPUTime()), nil }

// Usage returns the size of its contexts with its files' names, and that of its files.
func (in *Instance) Usage() guestpb.Usage {
	memory := in.cells.MemoryBytes() + in.files.MemoryBytes()
	return guestpb.Usage{Memory: memory, Disk: in.state.StoredBytes(files.KeyPrefix)}
}

// Stalled is false. If a host is short of memory, it is the worker that stands still.
func (in *Instance) Stalled() bool { return false }
