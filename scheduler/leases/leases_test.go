package leases

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/state/statetest"
	"skerry.dev/skerry/scheduler/term"
)

// A world is one leader with a durable sandbox on each of some nodes. It stands in for the log,
// the federation, the standbys and the nodes.
type world struct {
	region  *Region
	granter *Granter
	term    *term.Term
	start   time.Time

	mu             sync.Mutex
	barriers       int
	deposed        bool
	federationDown bool
	generation     uint64
	takenOver      bool
	silent         map[string]bool
	leasedUntil    map[string]time.Time // by node, if it names the node's copy
	lapsed         map[string]time.Time // when that was first reported
}

func newWorld(t *testing.T, nodeCount int) *world {
	w := &world{
		start: time.Now(), generation: 1,
		silent: map[string]bool{}, leasedUntil: map[string]time.Time{}, lapsed: map[string]time.Time{},
	}
	record := state.New()
	for i := range nodeCount {
		const format = `create {sandbox {id: "s%d" node: "n%[1]d" durability {} ownership {generation: 1 standby: "fra"}}}`
		statetest.Apply(t, record, fmt.Sprintf(format, i))
	}
	leading := term.Begin(t.Context(), 1, term.Config{Record: record, Log: w})
	w.term = leading
	t.Cleanup(leading.Wait)
	w.region = NewRegion(leading, w, w, func() lease.Time { return lease.Time(time.Hour + time.Since(w.start)) })
	w.granter = NewGranter(leading, w.region, w)
	leading.Go(w.region.Run)
	leading.Go(func() {
		w.granter.Run(func(node string) { w.do(func() { w.lapsed[node] = cmp.Or(w.lapsed[node], time.Now()) }) })
	})
	return w
}

func (w *world) do(fn func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fn()
}

func (w *world) Apply(proto.Message) (any, error) { return nil, errors.ErrUnsupported }
func (w *world) Verify() error                    { return errors.ErrUnsupported }

func (w *world) Prove() (err error) {
	w.term.Sleep(5 * time.Millisecond)
	w.do(func() {
		w.barriers++
		if w.deposed {
			err = raftlog.ErrNotLeader
		}
	})
	return err
}

func (w *world) Renew(context.Context) (generation uint64, err error) {
	w.term.Sleep(50 * time.Millisecond)
	w.do(func() {
		generation = w.generation
		if w.federationDown {
			err = errors.New("down")
		}
	})
	return generation, err
}

func (w *world) MayHaveTakenOver(string, time.Time) (may bool) {
	w.do(func() { may = w.takenOver })
	return may
}

// Send answers after a delay that differs from node to node.
func (w *world) Send(_ context.Context, node string, c *nodepb.Command, timeout time.Duration) (*nodepb.Reply, error) {
	var isSilent bool
	w.do(func() { isSilent = w.silent[node] })
	if isSilent {
		w.term.Sleep(timeout)
		return nil, context.DeadlineExceeded
	}
	reply := &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, ClockMs: time.Since(w.start).Milliseconds()}
	if granted := c.GetLease(); len(granted.Copies) > 0 {
		w.do(func() { w.leasedUntil[node] = w.start.Add(time.Duration(granted.UntilMs) * time.Millisecond) })
	}
	w.term.Sleep(time.Duration(node[len(node)-1]-'0') * 20 * time.Millisecond)
	return reply, nil
}

// leased counts the nodes whose copy may act now.
func (w *world) leased() (count int) {
	w.do(func() {
		for _, until := range w.leasedUntil {
			if until.After(time.Now()) {
				count++
			}
		}
	})
	return count
}

func TestARoundTakesOneBarrierHoweverManyNodesThereAre(t *testing.T) {
	for _, nodeCount := range []int{0, 1, 200} {
		synctest.Test(t, func(t *testing.T) {
			const rounds = 20
			w := newWorld(t, nodeCount)
			for range rounds {
				time.Sleep(lease.RenewEvery)
				if w.leased() != nodeCount {
					t.Fatalf("%d of %d nodes have a lease", w.leased(), nodeCount)
				}
			}
			w.do(func() {
				if w.barriers > min(nodeCount, 1)*(rounds+1) {
					t.Errorf("%d nodes took %d barriers in %d rounds", nodeCount, w.barriers, rounds)
				}
			})
		})
	}
}

func TestNodesLeasesEndWithinATermOfTheRightToGrantThem(t *testing.T) {
	for name, lose := range map[string]func(*world){
		"the leader is deposed":          func(w *world) { w.deposed = true },
		"the federation is out of reach": func(w *world) { w.federationDown = true },
		"the generation has risen":       func(w *world) { w.generation++ },
		"the standby may have forced":    func(w *world) { w.takenOver = true },
	} {
		// The loss comes at each point of a round.
		for offset := time.Duration(0); offset < lease.RenewEvery; offset += 70 * time.Millisecond {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, 10)
				time.Sleep(3*lease.RenewEvery + offset)
				w.do(func() { lose(w) })
				before := w.leased()
				time.Sleep(lease.Term)
				if before != 10 || w.leased() != 0 {
					t.Errorf("%s at %s: %d nodes had a lease, and %d still do", name, offset, before, w.leased())
				}
			})
		}
	}
}

func TestASilentNodeIsGivenUpOnlyAfterItsLeaseAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 3)
		time.Sleep(10 * time.Second)
		w.do(func() { w.silent["n1"] = true })
		time.Sleep(2 * lease.Term)
		if w.leased() != 2 {
			t.Errorf("%d of the other 2 nodes have a lease", w.leased())
		}
		w.do(func() {
			margin := w.lapsed["n1"].Sub(w.leasedUntil["n1"])
			if len(w.lapsed) != 1 || margin < lease.Wait-lease.Term {
				t.Errorf("gave up on %v, %s after the end of its lease", w.lapsed, margin)
			}
		})
	})
}
