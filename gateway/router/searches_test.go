package router_test

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/gateway/router/routertest"
)

const restoreTime = 5 * time.Second

// beginMove takes box out of sjc, and has it arrive in fra after restoreTime.
func beginMove(w *routertest.World) {
	w.SJC.Leave(box)
	w.FRA.Expect(box)
	w.FRA.Delay("Locate", 250*time.Millisecond) // as a scheduler does, for a sandbox that is coming
	time.AfterFunc(restoreTime, func() { w.FRA.Put(box, &router.Route{}) })
}

func TestWaitingCallsCostOneSearch(t *testing.T) {
	cost := func(calls int) (made int) {
		inWorld(t, func(t *testing.T, w *routertest.World) {
			beginMove(w)
			var waiting sync.WaitGroup
			for range calls {
				waiting.Go(func() { wantIn(t, w, "fra") })
				time.Sleep(7 * time.Millisecond)
			}
			waiting.Wait()
			made = lookups(w)
		})
		return made
	}
	if one, many := cost(1), cost(500); many > one+1 {
		t.Errorf("one call cost %d lookups, and 500 cost %d", one, many)
	}
}

func TestACallThatGivesUpLeavesTheSearchToTheOthers(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		beginMove(w)
		began := time.Now()
		var first sync.WaitGroup
		defer first.Wait()
		first.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if _, err := get(ctx, w, tenant); err == nil {
				t.Error("the first call has succeeded")
			}
			wantWithin(t, began, time.Second)
		})
		time.Sleep(100 * time.Millisecond)
		wantIn(t, w, "fra")
	})
}

func TestASearchEndsWhenNobodyWaits(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		beginMove(w)
		ctx, cancel := context.WithTimeout(t.Context(), 900*time.Millisecond)
		defer cancel()
		_, err := get(ctx, w, tenant)
		wantRefusal(t, err, http.StatusServiceUnavailable, "fra: it is being restored")
		made := lookups(w)
		time.Sleep(time.Minute)
		if later := lookups(w); later != made {
			t.Errorf("%d lookups were made for nobody", later-made)
		}
		wantIn(t, w, "fra")
	})
}

// A lookup is under way in which fra has said that it lacks the sandbox. Then the sandbox gets
// there, and only after that does a call need to know where it is.
func TestACallIsNotShownALookupFromBeforeIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.Set(routertest.Dead)
		time.Sleep(10 * time.Second)
		w.SIN.Delay("Locate", time.Second)
		refresh := func() (*router.Route, error) {
			return w.Router.RefreshRoute(t.Context(), box, &router.Route{Region: "sjc"}, true)
		}
		var early sync.WaitGroup
		defer early.Wait()
		early.Go(func() {
			if route, err := refresh(); !router.IsDown(err) {
				t.Errorf("the early call got %v and %v", route, err)
			}
		})
		time.Sleep(500 * time.Millisecond)
		w.FRA.Put(box, &router.Route{})
		if route, err := refresh(); route.GetRegion() != "fra" {
			t.Errorf("the late call got %v and %v", route, err)
		}
	})
}

func TestEachCallWaitsForItsOwnTime(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.Leave(box)
		w.FRA.Expect(box)
		time.AfterFunc(router.MoveWait+5*time.Second, func() { w.FRA.Put(box, &router.Route{}) })
		var first sync.WaitGroup
		defer first.Wait()
		first.Go(func() {
			if _, err := get(t.Context(), w, tenant); err == nil {
				t.Error("the first call has waited beyond its time")
			}
		})
		time.Sleep(10 * time.Second)
		wantIn(t, w, "fra")
	})
}

func TestASharedSearchGivesAnotherTenantNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		beginMove(w)
		var owner sync.WaitGroup
		defer owner.Wait()
		owner.Go(func() { wantIn(t, w, "fra") })
		_, err := get(t.Context(), w, "other")
		wantRefusal(t, err, http.StatusNotFound, "it is gone, or never existed")
	})
}

func TestCloseEndsAWait(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		beginMove(w)
		time.AfterFunc(time.Second, w.Router.Close)
		began := time.Now()
		_, err := get(t.Context(), w, tenant)
		wantRefusal(t, err, http.StatusServiceUnavailable)
		_, err = get(t.Context(), w, tenant)
		wantRefusal(t, err, http.StatusServiceUnavailable, "the gateway is stopping")
		wantWithin(t, began, time.Second)
	})
}
