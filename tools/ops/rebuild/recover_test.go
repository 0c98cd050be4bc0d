package rebuild

import (
	"io"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/scheduler/state"
)

// loseTwoOfThree returns with the first recovered and serving. It has missed a key's revocation.
func loseTwoOfThree(t *testing.T) (w *world, survivor *host, dead []*host, sandbox string) {
	w, survivor = newWorld(t)
	dead = []*host{w.start(w.join("sjc")), w.start(w.join("sjc"))}
	w.awaitVoters(3)
	w.addNode(w.hosts...)
	sandbox = w.create("sjc", 0)
	w.addKey("leaked")
	recovery := Recovery{Dir: string(survivor.Host), Caches: []string{w.cacheFile}}
	_, err := recovery.Plan()
	w.fails(err, "stop the scheduler first")
	w.awaitMajorityWithout(survivor)
	_, err = recovery.Plan()
	w.fails(err, "nothing to recover")

	w.revokeKey("leaked")
	for _, h := range dead {
		h.stop()
	}
	plan := w.commit(recovery.Plan())
	if len(plan.Groups) != 2 || len(plan.Groups[0].Others) != 2 {
		t.Fatalf("got %+v", plan.Groups)
	}
	old := state.New()
	_, err = raftlog.Replay(plan.Groups[0].Kept, old)
	if err != nil || old.Get(sandbox) == nil || old.OperatorState().Quarantined {
		t.Fatalf("the log that was kept is not the old one: %v", err)
	}
	w.start(survivor)
	w.eventually("the gateway's cache follows", func() bool { return w.directory.Current().Quarantined })
	result := w.finish(api.FinishRestore{})
	if slices.ContainsFunc(result.Effects, api.Effect.Costs) || w.hasKey("leaked") {
		t.Fatalf("got %+v, and keys %v", result, w.directory.Current().Keys)
	}
	w.get("sjc", sandbox)
	return w, survivor, dead, sandbox
}

// awaitMajorityWithout stops a scheduler, once it has been seen that all three have votes.
func (w *world) awaitMajorityWithout(h *host) {
	for range 30 {
		h.stop()
		voting := 0
		for _, kind := range []scheduler.Group{scheduler.RegionGroup, scheduler.FederationGroup} {
			peers, err := raftlog.Replay(kind.Dir(h.Dir(identity.Scheduler)), ignorer{})
			w.check(err)
			voting += len(slices.DeleteFunc(peers, func(p raftlog.Peer) bool { return !p.Voting }))
		}
		if voting == 6 {
			return
		}
		w.start(h)
		time.Sleep(3 * time.Second)
	}
	w.Fatal("the newcomers have no votes")
}

// hasSetAside reports whether a scheduler has given up its logs of both groups.
func hasSetAside(h *host) bool {
	kept, _ := filepath.Glob(filepath.Join(h.Dir(identity.Scheduler), "*.before-*"))
	return len(kept) == 2
}

func TestTheDeadAreReplaced(t *testing.T) {
	w, survivor, dead, sandbox := loseTwoOfThree(t)
	for _, h := range dead {
		w.removeMember("scheduler", "sjc", h.Name)
	}
	w.eventually("the dead are locked out", func() bool { return len(w.directory.Current().LockedOut()) == 2 })

	// Together they are a majority of the old groups, and nobody else will talk to them.
	for _, h := range dead {
		w.start(h)
	}
	w.eventually("they have set their logs aside", func() bool {
		if slices.ContainsFunc(dead, w.leadsUnchecked) {
			t.Fatal("there is a second leader")
		}
		return hasSetAside(dead[0]) && hasSetAside(dead[1])
	})
	for _, h := range dead {
		h.stop()
	}

	w.start(w.join("sjc"))
	w.start(w.join("sjc"))
	w.awaitVoters(3)
	w.awaitMajorityWithout(survivor)
	w.addKey("later")
	w.get("sjc", sandbox)
}

// leadsUnchecked is leads, for one that the gateway has locked out.
func (w *world) leadsUnchecked(h *host) bool {
	unaware := *w
	unaware.gateway = w.issue(identity.ID{Role: identity.Gateway, Name: "unaware"})
	return unaware.leads(h)
}

func TestTheDeadComeBackAsFollowers(t *testing.T) {
	w, survivor, dead, sandbox := loseTwoOfThree(t)
	w.addKey("later")
	later := w.create("sjc", 0)
	for _, h := range dead {
		w.start(h)
	}
	w.eventually("they have set their logs aside", func() bool { return hasSetAside(dead[0]) && hasSetAside(dead[1]) })
	w.awaitVoters(3)
	w.awaitMajorityWithout(survivor)
	w.addKey("last")
	if !w.hasKey("later") {
		t.Error("a key from after the recovery is lost")
	}
	w.get("sjc", sandbox)
	w.get("sjc", later)
}

// An ignorer is a state machine, and its snapshot, for when only a log's voters count.
type ignorer struct{}

func (ignorer) Apply(*raft.Log) any                 { return nil }
func (ignorer) Snapshot() (raft.FSMSnapshot, error) { return ignorer{}, nil }
func (ignorer) Restore(io.ReadCloser) error         { return nil }
func (ignorer) Persist(raft.SnapshotSink) error     { return nil }
func (ignorer) Release()                            {}
