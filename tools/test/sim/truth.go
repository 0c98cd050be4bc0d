package sim

import (
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/schedulerpb"
)

// truth is what has really happened to sandboxes, which tells the clients' checks what they
// may expect. It is safe for concurrent use.
type truth struct {
	mu        sync.Mutex
	sandboxes map[string]facts
}

type facts struct {
	// lostMachine says that a copy has crashed, or has been lost with its host's power.
	lostMachine bool
	// confirmed says that the region has heard that a client was given it.
	confirmed bool
	// abandoned says that it has been stopped as unused before that.
	abandoned bool
	// outlivedAgent says that an agent has ended while it had a copy, and with it the knowledge of any use.
	outlivedAgent bool
	captures      []capture
}

type capture struct {
	taken  time.Time
	writes []int
}

func (t *truth) of(sandbox string) facts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sandboxes[sandbox]
}

func (t *truth) edit(sandbox string, change func(*facts)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.sandboxes[sandbox]
	change(&f)
	t.sandboxes[sandbox] = f
}

func (t *truth) noteLost(sandbox string) { t.edit(sandbox, func(f *facts) { f.lostMachine = true }) }

func (t *truth) noteAgentEnded(sandbox string) {
	t.edit(sandbox, func(f *facts) { f.outlivedAgent = true })
}

func (t *truth) noteStoppedAsUnused(sandbox string) {
	t.edit(sandbox, func(f *facts) { f.abandoned = f.abandoned || !f.confirmed })
}

func (t *truth) noteCapture(sandbox string, taken time.Time, writes []int) {
	t.edit(sandbox, func(f *facts) { f.captures = append(f.captures, capture{taken, writes}) })
}

// noteConfirmed takes the body of a Confirm that has succeeded.
func (t *truth) noteConfirmed(body []byte) {
	req := &schedulerpb.ConfirmRequest{}
	_ = proto.Unmarshal(body, req) // the scheduler has read it
	for _, id := range req.Ids {
		t.edit(id, func(f *facts) { f.confirmed = true })
	}
}

// copiesOf is called with the model lock, as are the checks below.
func (w *world) copiesOf(sandbox string) (copies []*machine) {
	for _, n := range w.nodes {
		for id, m := range n.machines {
			if id.sandbox == sandbox {
				copies = append(copies, m)
			}
		}
	}
	return copies
}

func (w *world) checkOneCopyActs(sandbox string) {
	acting := slices.DeleteFunc(w.copiesOf(sandbox), func(m *machine) bool { return !m.canAct() })
	if len(acting) > 1 {
		w.history.broke(OneCopyActs, sandbox, "has two copies that can act: %s and %s", acting[0], acting[1])
	}
}

func (w *world) checkRegion(sandbox string, data image, in *region) {
	if data.regions != "" && !slices.Contains(strings.Split(data.regions, ","), in.name) {
		w.history.broke(StaysInItsRegions, sandbox, "of %s is in %s, outside %s", data.owner, in.name, data.regions)
	}
}
