package router_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/gateway/router/routertest"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
)

// box was born in sjc.
const box = "sjcabcdefghijklmnopqrst"

var aboutBox = router.Subject{Kind: router.KindSandbox, ID: box, Timeout: router.CallTimeout}

// get returns the name of the region that has answered for box.
func get(ctx context.Context, w *routertest.World, as string) (string, error) {
	ref := &schedulerpb.Ref{Tenant: as, Id: box}
	region, _, err := router.Call(ctx, w.Router, as, aboutBox, ref, schedulerpb.SchedulerClient.Get)
	if err != nil {
		return "", err
	}
	return region.Name(), nil
}

func wantIn(t *testing.T, w *routertest.World, region string) {
	t.Helper()
	if got, err := get(t.Context(), w, tenant); got != region {
		t.Errorf("got %q and %v, want an answer from %s", got, err, region)
	}
}

func kill(ctx context.Context, w *routertest.World) error {
	ref := &schedulerpb.Ref{Tenant: tenant, Id: box}
	remove := router.Once(failure.NotFound, schedulerpb.SchedulerClient.Delete)
	_, _, err := router.Call(ctx, w.Router, tenant, aboutBox, ref, remove)
	return err
}

// lookups counts them by sin, which is asked in each.
func lookups(w *routertest.World) int { return len(w.SIN.Calls("Locate")) }

func TestTheBirthRegionsWordIsFinal(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		_, err := get(t.Context(), w, tenant)
		wantRefusal(t, err, http.StatusNotFound, box)
		w.SJC.Put(box, &router.Route{})
		wantIn(t, w, "sjc")
		if lookups(w) > 0 {
			t.Errorf("it made %d lookups", lookups(w))
		}
	})
}

func TestAMovedSandboxIsFoundAndRemembered(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.Leave(box)
		w.FRA.Put(box, &router.Route{})
		wantIn(t, w, "fra")
		wantIn(t, w, "fra")
		if asked := len(w.SJC.Calls("Get")); asked != 1 {
			t.Errorf("its old region was asked %d times", asked)
		}

		// Only the birth region keeps a tombstone, so another's "not found" proves nothing.
		w.FRA.Forget(box)
		w.SIN.Put(box, &router.Route{})
		wantIn(t, w, "sin")
	})
}

func TestACallWaitsThroughAFailover(t *testing.T) {
	for _, condition := range []routertest.Condition{routertest.Dead, routertest.Silent} {
		inWorld(t, func(t *testing.T, w *routertest.World) {
			w.SJC.Set(condition)
			w.FRA.Expect(box)
			time.AfterFunc(restoreTime, func() { w.FRA.Put(box, &router.Route{}) })
			began := time.Now()
			wantIn(t, w, "fra")
			wantWithin(t, began, restoreTime+100*time.Millisecond)
		})
	}
}

func TestARegionThatIsKnownToBeDownIsNotWaitedFor(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.Set(routertest.Silent)
		w.FRA.Put(box, &router.Route{})
		time.Sleep(10 * time.Second)
		began := time.Now()
		wantIn(t, w, "fra")
		wantWithin(t, began, 0)
	})
}

func TestASandboxThatMayExistIsNeverNotFound(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*routertest.World)
		want    string
		within  time.Duration
	}{
		"its region is dead": {
			func(w *routertest.World) { w.SJC.Set(routertest.Dead) },
			"its region, sjc, is unavailable", time.Second,
		},
		"it has moved, and a region is silent": {
			func(w *routertest.World) { w.FRA.Set(routertest.Silent) },
			"may be in a region that is unavailable: fra", 3 * time.Second,
		},
		"its restore takes too long": {
			func(w *routertest.World) { w.FRA.Expect(box) },
			"fra: it is being restored", router.MoveWait + time.Second,
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *routertest.World) {
				w.SJC.Leave(box)
				c.arrange(w)
				began := time.Now()
				_, err := get(t.Context(), w, tenant)
				wantRefusal(t, err, http.StatusServiceUnavailable, c.want)
				wantWithin(t, began, c.within)
			})
		})
	}
}

func TestOneLookupThatMissesIsNotEnough(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.Leave(box)
		time.AfterFunc(10*time.Millisecond, func() { w.FRA.Put(box, &router.Route{}) })
		wantIn(t, w, "fra")

		w.FRA.Forget(box)
		_, err := get(t.Context(), w, tenant)
		wantRefusal(t, err, http.StatusNotFound)
	})
}

func TestASearchThatIsCutShortDoesNotSayNotFound(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.Leave(box)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_, err := get(ctx, w, tenant)
		wantRefusal(t, err, http.StatusServiceUnavailable)
	})
}

func TestAStandbyThatGoesSilentIsWaitedForAMoment(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.Set(routertest.Dead)
		w.FRA.Expect(box)
		time.AfterFunc(time.Second, func() { w.FRA.Set(routertest.Dead) })
		time.AfterFunc(3*time.Second, func() {
			w.FRA.Put(box, &router.Route{})
			w.FRA.Set(routertest.Up)
		})
		wantIn(t, w, "fra")
	})
}

func TestASandboxOutlivesItsBirthRegion(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SIN.Put(box, &router.Route{})
		w.Change(func(d *directorypb.Directory) {
			removal := &directorypb.Removal{Region: "sjc"}
			d.Removals = map[string]*directorypb.Removal{removal.Key(): removal}
			delete(d.Regions, "sjc")
		})
		wantIn(t, w, "sin")
	})
}

func TestACallInDoubtIsRepeatedWhereTheSandboxEndsUp(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.Fail("Delete", failure.Errorf(failure.InDoubt, "a failover could undo it"))
		w.FRA.Expect(box)
		time.AfterFunc(5*time.Second, func() { w.FRA.Put(box, &router.Route{}) })
		if err := kill(t.Context(), w); err != nil || len(w.FRA.Calls("Delete")) != 1 {
			t.Errorf("got %v, after %d kills at the standby", err, len(w.FRA.Calls("Delete")))
		}
	})
}

func TestARepeatThatFindsItsWorkDoneSucceeds(t *testing.T) {
	for first, wantDone := range map[failure.Reason]bool{failure.InDoubt: true, failure.Elsewhere: false} {
		inWorld(t, func(t *testing.T, w *routertest.World) {
			w.SJC.Fail("Delete", failure.Errorf(first, "ask again"))
			w.FRA.Put(box, &router.Route{})
			w.FRA.Fail("Delete", failure.New(failure.NotFound, nil))
			if err := kill(t.Context(), w); (err == nil) != wantDone {
				t.Errorf("after %v and then \"not found\", got %v", first, err)
			}
		})
	}
}

func TestACallFollowsOnlySoManyMoves(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.Put(box, &router.Route{})
		w.SJC.Fail("Get", failure.Errorf(failure.Elsewhere, "it has just left"))
		_, err := get(t.Context(), w, tenant)
		wantRefusal(t, err, http.StatusServiceUnavailable, "keeps moving")
		if asked := len(w.SJC.Calls("Get")); asked != router.MaxMoves+1 {
			t.Errorf("it asked %d times", asked)
		}
	})
}

func TestAReservedRegionIsAskedOnlyAboutItsOwn(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		reserve(w, "fra", tenant)
		w.SJC.Leave(box)
		w.FRA.Put(box, &router.Route{})
		_, err := get(t.Context(), w, tenant)
		wantRefusal(t, err, http.StatusNotFound)
		if told := w.FRA.Calls("Locate"); len(told) > 0 {
			t.Errorf("it has learnt of %v", told)
		}
		w.SetOwner(box, "fra")
		wantIn(t, w, "fra")
	})
}

func TestAReservedRegionIsBelievedOnlyAboutItsOwn(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		reserve(w, "fra", tenant)
		const own = "fraabcdefghijklmnopqrst"
		w.FRA.Put(own, &router.Route{})
		answerForBox := func(schedulerpb.SchedulerClient, context.Context, *schedulerpb.Ref) (*schedulerpb.Sandbox, error) {
			return &schedulerpb.Sandbox{Id: box}, nil
		}
		about := router.Subject{Kind: router.KindSandbox, ID: own, Timeout: router.CallTimeout}
		_, _, err := router.Call(t.Context(), w.Router, tenant, about, &schedulerpb.Ref{}, answerForBox)
		wantRefusal(t, err, http.StatusServiceUnavailable, "not known to be its own")
	})
}
