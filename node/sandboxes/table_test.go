package sandboxes_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/node/sandboxes/sandboxestest"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	done  = nodepb.Outcome_OUTCOME_DONE
	stale = nodepb.Outcome_OUTCOME_STALE
	full  = nodepb.Outcome_OUTCOME_FULL
)

// withNode runs a test on virtual time.
func withNode(t *testing.T, test func(*testing.T, *sandboxestest.Node)) {
	synctest.Test(t, func(t *testing.T) { test(t, sandboxestest.NewNode(t)) })
}

func placeOf(id string, epoch uint64) *nodepb.Place {
	return &nodepb.Place{SandboxId: id, Epoch: epoch, TemplateId: sandboxestest.Template}
}

// resumeOf is the placement that follows the pause of epoch 1.
func resumeOf(id string) *nodepb.Place {
	place := placeOf(id, 2)
	place.PausedEpoch = 1
	place.From = &nodepb.Saved{Id: "pause", Spec: &directorypb.MachineSpec{MemoryMb: 512}}
	return place
}

func stopOf(id string, epoch uint64) *nodepb.Stop { return &nodepb.Stop{SandboxId: id, Epoch: epoch} }

func idOf(id string, epoch uint64) sandboxes.ID { return sandboxes.ID{Sandbox: id, Epoch: epoch} }

func wantOutcome(t *testing.T, got *nodepb.Reply, want nodepb.Outcome) {
	t.Helper()
	if got.Outcome != want {
		t.Fatalf("the answer is %v, want %v", got, want)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantEmpty(t *testing.T, n *sandboxestest.Node) {
	t.Helper()
	s := n.Status()
	if s.Copies != 0 || s.Starting != 0 || s.Fingerprint != 0 || s.FreeMB != 10*sandboxestest.CostMB {
		t.Fatalf("the table is not empty: %+v", s)
	}
}

func TestARepeatedPlaceStartsOneCopy(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		n.StartTime = nodepb.PlaceWait * 3 / 2
		wantOutcome(t, n.Run(placeOf("a", 1), 1), nodepb.Outcome_OUTCOME_STARTING)
		wantOutcome(t, n.Run(placeOf("a", 1), 1), done)
		wantOutcome(t, n.Run(placeOf("a", 1), 2), done)
		want(t, "instances", len(n.Instances()), 1)
		want(t, "claimed", n.Instances()[0].Claimed.Load(), true)
		want(t, "free memory", n.Status().FreeMB, 9*sandboxestest.CostMB)
		want(t, "fingerprint", n.Status().Fingerprint, nodepb.Fingerprint("a", 1))
	})
}

func TestAnEarlierLeaderCannotTouchACopy(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		wantOutcome(t, n.Run(placeOf("a", 1), 4), done)
		wantOutcome(t, n.Run(placeOf("a", 1), 5), done) // a new leader takes it over
		wantOutcome(t, n.Run(placeOf("a", 1), 4), stale)
		wantOutcome(t, n.Stop(stopOf("a", 1), 4), stale)
		want(t, "destroyed", n.Instances()[0].Destroyed.Load(), false)

		wantOutcome(t, n.Stop(stopOf("a", 1), 5), done)
		want(t, "destroyed", n.Instances()[0].Destroyed.Load(), true)
		wantEmpty(t, n)
	})
}

func TestAStopBarsOnlyItsOwnEpoch(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		wantOutcome(t, n.Stop(stopOf("a", 1), 1), done) // it has overtaken its place
		wantOutcome(t, n.Run(placeOf("a", 1), 2), stale)
		want(t, "instances", len(n.Instances()), 0)

		wantOutcome(t, n.Run(placeOf("a", 2), 2), done)
		wantOutcome(t, n.Stop(stopOf("a", 1), 2), done)
		want(t, "copies", n.Status().Copies, 1)
		wantOutcome(t, n.Stop(stopOf("a", 2), 2), done)
		wantOutcome(t, n.Run(placeOf("a", 2), 3), stale)
		wantEmpty(t, n)
	})
}

func TestAStopDuringAStartLeavesNothing(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		n.StartTime = time.Second
		place := placeOf("a", 1)
		place.EgressConfig = &networkpb.EgressConfig{Digest: 1}
		c, _ := n.Place(place, 1)
		want(t, "starting", n.Status().Starting, 1)
		wantOutcome(t, n.Stop(stopOf("a", 1), 1), done)
		wantOutcome(t, n.AwaitStart(c), stale)

		time.Sleep(2 * n.StartTime)
		want(t, "destroyed", n.Instances()[0].Destroyed.Load(), true)
		want(t, "egress config", n.Instances()[0].Network.InForce.Load(), nil)
		wantEmpty(t, n)
	})
}

func TestAnUnconfirmedCopyIsKeptOnceAClientHasUsedIt(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		wantOutcome(t, n.Run(placeOf("used", 1), 1), done)
		wantOutcome(t, n.Run(placeOf("seen", 1), 1), done)
		n.Use(idOf("used", 1))
		n.Find(idOf("seen", 1))
		stop := &nodepb.Stop{SandboxId: "used", Epoch: 1, OnlyIfUnused: true}
		wantOutcome(t, n.Stop(stop, 1), nodepb.Outcome_OUTCOME_IN_USE)
		stop.SandboxId = "seen"
		wantOutcome(t, n.Stop(stop, 1), done)
	})
}

func TestARollbacksCopyEndsTheOldOneBeforeItActs(t *testing.T) {
	apply := &nodepb.ApplyEgress{SandboxId: "a", Epoch: 2, EgressConfig: &networkpb.EgressConfig{Digest: 1}}
	for name, act := range map[string]func(*sandboxestest.Node){
		"a client's call": func(n *sandboxestest.Node) { n.Use(idOf("a", 2)) },
		"a network":       func(n *sandboxestest.Node) { n.ApplyEgress(apply) },
	} {
		withNode(t, func(t *testing.T, n *sandboxestest.Node) {
			rollback := placeOf("a", 2)
			rollback.ReplacesEpoch = 1
			for _, place := range []*nodepb.Place{placeOf("a", 1), placeOf("other", 1), rollback} {
				wantOutcome(t, n.Run(place, 1), done)
			}
			n.Use(idOf("a", 1))
			want(t, "copies before "+name, n.Status().Copies, 3)

			act(n)
			want(t, "the old copy is destroyed by "+name, n.Instances()[0].Destroyed.Load(), true)
			want(t, "copies after "+name, n.Status().Copies, 2)
		})
	}
}

func TestACrashIsRememberedWithItsCause(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		wantOutcome(t, n.Run(placeOf("a", 1), 1), done)
		n.Instances()[0].Crash()
		synctest.Wait()
		wantEmpty(t, n)

		wantOutcome(t, n.Stop(stopOf("a", 1), 1), done) // which must not erase the cause
		again := n.Run(placeOf("a", 1), 1)
		wantOutcome(t, again, nodepb.Outcome_OUTCOME_FAILED)
		want(t, "detail", again.Detail, "it crashed")
		want(t, "reason", n.Inventory().Crashes[0].CrashReason, "it crashed")
	})
}

func TestPlacesAtOnceNeverTakeMoreThanThereIs(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		var places sync.WaitGroup
		var admitted, refused atomic.Int32
		for i := range 50 {
			places.Go(func() {
				switch n.Run(placeOf(strconv.Itoa(i), 1), 1).Outcome {
				case done:
					admitted.Add(1)
				case full:
					refused.Add(1)
				}
			})
		}
		places.Wait()
		want(t, "admitted", admitted.Load(), 10)
		want(t, "refused", refused.Load(), 40)

		wantOutcome(t, n.Stop(stopOf(n.All()[0].Place.SandboxId, 1), 1), done)
		wantOutcome(t, n.Run(placeOf("next", 1), 1), done)
	})
}

func TestACopyCountsForItsRealUseOnceThatIsLarger(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		wantOutcome(t, n.Run(placeOf("a", 1), 1), done)
		c := n.Find(idOf("a", 1))
		measure := func(usedMB int64) {
			n.SetCapacity(sandboxes.Capacity{UsableMB: 1000}, map[*sandboxes.Copy]int64{c: usedMB})
		}
		measure(1)
		want(t, "free memory", n.Status().FreeMB, 900)
		measure(950)
		wantOutcome(t, n.Run(placeOf("b", 1), 1), full)

		wantOutcome(t, n.Stop(stopOf("a", 1), 1), done)
		measure(990) // from before the stop
		wantEmpty(t, n)
	})
}

func TestWhatANodeRefuses(t *testing.T) {
	suspended := resumeOf("a")
	suspended.Displaced = true
	ample := sandboxes.Capacity{UsableMB: 1000}
	pressed := sandboxes.Capacity{UsableMB: 1000, Pressure: "short"}
	onlyIdle := sandboxes.Capacity{ForSuspendedMB: 1000}
	for name, c := range map[string]struct {
		room     sandboxes.Capacity
		stopping bool
		place    *nodepb.Place
		want     nodepb.Outcome
	}{
		"a create under pressure":         {room: pressed, place: placeOf("a", 1), want: full},
		"a resume under pressure":         {room: pressed, place: resumeOf("a"), want: done},
		"a resume into idle memory":       {room: onlyIdle, place: resumeOf("a"), want: full},
		"a suspended one into the same":   {room: onlyIdle, place: suspended, want: done},
		"a create while the agent stops":  {ample, true, placeOf("a", 1), nodepb.Outcome_OUTCOME_BUSY},
		"a template that is not prepared": {ample, false, &nodepb.Place{TemplateId: "x"}, nodepb.Outcome_OUTCOME_FAILED},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, func(t *testing.T, n *sandboxestest.Node) {
				n.SetCapacity(c.room, nil)
				n.Stopping.Store(c.stopping)
				wantOutcome(t, n.Run(c.place, 1), c.want)
			})
		})
	}
}

func runAndPause(t *testing.T, n *sandboxestest.Node, id string) {
	t.Helper()
	place := placeOf(id, 1)
	place.Env = map[string]string{"NAME": id}
	wantOutcome(t, n.Run(place, 1), done)
	want(t, "the pause's error", n.FinishPause(n.Find(idOf(id, 1)), true), nil)
}

func TestAResumeTakesTheFrozenSandbox(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		runAndPause(t, n, "a")
		wantEmpty(t, n)
		want(t, "paused", n.Tombstone(idOf("a", 1)).Paused, true)
		want(t, "reused", n.Run(resumeOf("a"), 1).FromPool, true)
		want(t, "variable", n.Find(idOf("a", 2)).Place.Env["NAME"], "a")

		wantOutcome(t, n.Stop(stopOf("a", 1), 1), done)
		time.Sleep(2 * sandboxestest.FrozenFor)
		want(t, "destroyed", n.Instances()[0].Destroyed.Load(), false)
	})
}

func TestTheFrozenGiveWayOldestFirst(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		runAndPause(t, n, "old")
		time.Sleep(time.Second)
		runAndPause(t, n, "new")
		n.SetCapacity(sandboxes.Capacity{UsableMB: 2 * sandboxestest.CostMB}, nil)
		wantOutcome(t, n.Run(placeOf("running", 1), 1), done)
		want(t, "the older is destroyed", n.Instances()[0].Destroyed.Load(), true)
		want(t, "the newer is destroyed", n.Instances()[1].Destroyed.Load(), false)

		time.Sleep(sandboxestest.FrozenFor + time.Second)
		want(t, "frozen", n.Status().Frozen, 0)
	})
}

func TestAStopOvertakesAPause(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		wantOutcome(t, n.Run(placeOf("a", 1), 1), done)
		c := n.Find(idOf("a", 1))
		wantOutcome(t, n.Stop(stopOf("a", 1), 1), done)
		want(t, "the pause fails", n.FinishPause(c, true) != nil, true)
		want(t, "frozen", n.Status().Frozen, 0)
		wantEmpty(t, n)
	})
}

func TestAnAdoptedCopysNetworkWaitsForTheLeader(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		last := &networkpb.EgressConfig{Digest: 1, Network: &networkpb.Network{Version: 1}}
		next := &networkpb.EgressConfig{Digest: 2, Network: &networkpb.Network{Version: 2}}
		adopt := func(id string) *sandboxestest.Instance {
			in := n.NewInstance()
			in.Frozen.Store(true)
			n.Adopt(sandboxes.Survivor{
				Claim:        &nodepb.Claim{Place: placeOf(id, 1), Term: 3, Spec: in.Spec()},
				Instance:     in,
				EgressConfig: last,
				FollowLayers: func(context.Context, func(string)) {},
			})
			return in
		}
		told, forgotten := adopt("told"), adopt("forgotten")
		time.Sleep(time.Second)
		want(t, "frozen", told.Frozen.Load(), false)
		want(t, "config at first", forgotten.Network.InForce.Load(), nil)
		wantOutcome(t, n.Stop(stopOf("told", 1), 2), stale)
		wantOutcome(t, n.ApplyEgress(&nodepb.ApplyEgress{SandboxId: "told", Epoch: 1, EgressConfig: next}), done)
		wantOutcome(t, n.ApplyEgress(&nodepb.ApplyEgress{SandboxId: "told", Epoch: 1, EgressConfig: last}), done)

		time.Sleep(time.Minute)
		want(t, "config after the leader's word", told.Network.InForce.Load(), next)
		want(t, "config without it", forgotten.Network.InForce.Load(), last)
	})
}
