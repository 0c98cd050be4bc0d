package router_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/gateway/router/routertest"
	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
)

var (
	nearSJC = geo.Point{}
	nearSIN = geo.Point{Lon: 19}
)

func create(
	ctx context.Context, w *routertest.World, from geo.Point, req *schedulerpb.CreateRequest,
) (router.Created, error) {
	req.Tenant = tenant
	candidates, err := w.Router.Candidates(tenant, req.Metadata, from)
	if err != nil {
		return router.Created{}, err
	}
	return w.Router.Create(ctx, req, candidates)
}

// createIn creates a sandbox near sjc, checks where it has gone, and returns its ID.
func createIn(t *testing.T, w *routertest.World, region string, req *schedulerpb.CreateRequest) string {
	t.Helper()
	made, err := create(t.Context(), w, nearSJC, req)
	if err != nil {
		t.Fatal(err)
	}
	id := made.Reply.Sandbox.Id
	if born, _ := ids.BirthRegion(id); made.Region.Name() != region || born != region {
		t.Fatalf("got %s in %s, want one in %s", id, made.Region.Name(), region)
	}
	return id
}

func TestCandidates(t *testing.T) {
	limitTenant := func(d *directorypb.Directory) {
		d.Tenants = map[string]*directorypb.Tenant{tenant: {Id: tenant, Regions: []string{"fra", "sin"}}}
	}
	reserveFRA := func(tenants, leaving []string) func(*directorypb.Directory) {
		return func(d *directorypb.Directory) {
			d.Regions["fra"].Tenants = tenants
			d.Regions["fra"].Leaving = leaving
		}
	}
	us := []string{tenant}
	others := []string{"other"}
	for name, c := range map[string]struct {
		from   geo.Point
		edit   func(*directorypb.Directory)
		listed string // in the sandbox's metadata
		want   string // or "" for a refusal
	}{
		"the nearest first":            {from: nearSJC, want: "sjc fra sin"},
		"from elsewhere":               {from: nearSIN, want: "sin fra sjc"},
		"the sandbox's list":           {listed: "sin,fra", want: "fra sin"},
		"the tenant's list":            {edit: limitTenant, want: "fra sin"},
		"both lists":                   {edit: limitTenant, listed: "sjc,sin", want: "sin"},
		"lists that share nothing":     {edit: limitTenant, listed: "sjc"},
		"reserved for it":              {edit: reserveFRA(us, nil), want: "sjc fra sin"},
		"reserved for another":         {edit: reserveFRA(others, nil), want: "sjc sin"},
		"one that it is leaving":       {edit: reserveFRA(others, us), want: "sjc sin"},
		"only one that is not its own": {edit: reserveFRA(others, nil), listed: "fra"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *routertest.World) {
				if c.edit != nil {
					w.Change(c.edit)
				}
				metadata := map[string]string{}
				if c.listed != "" {
					metadata[api.MetadataRegions] = c.listed
				}
				candidates, err := w.Router.Candidates(tenant, metadata, c.from)
				var names []string
				for _, region := range candidates {
					names = append(names, region.Name())
				}
				if got := strings.Join(names, " "); got != c.want || (err != nil) != (c.want == "") {
					t.Errorf("got %q and %v, want %q", got, err, c.want)
				}
			})
		})
	}
}

func TestATenantIsNotToldOfAnothersRegion(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		reserve(w, "fra", "other")
		_, err := w.Router.FindRegion(tenant, "region", "fra")
		wantRefusal(t, err, http.StatusBadRequest, "is not a region; the regions are sin, sjc")
		if _, err := w.Router.FindRegion("", "region", "fra"); err != nil {
			t.Errorf("the operator: %v", err)
		}
	})
}

func TestACreateIsConfirmedAndItsRouteKept(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		id := createIn(t, w, "sjc", &schedulerpb.CreateRequest{})
		if got := w.SJC.Calls("Confirm"); !slices.Equal(got, []string{id}) {
			t.Errorf("confirmed %v, want %s", got, id)
		}
		route, _ := w.Router.FindRoute(t.Context(), id)
		if route.GetRegion() != "sjc" || len(w.SJC.Calls("Route")) > 0 {
			t.Errorf("got the route %v, after asking for %v", route, w.SJC.Calls("Route"))
		}
	})
}

func TestACreateFailsOver(t *testing.T) {
	refuse := func(reason failure.Reason) func(*routertest.Region) {
		return func(r *routertest.Region) { r.Fail("Create", failure.Errorf(reason, "not now")) }
	}
	for name, c := range map[string]struct {
		trouble func(*routertest.Region)
		within  time.Duration
	}{
		"dead":   {func(r *routertest.Region) { r.Set(routertest.Dead) }, 50 * time.Millisecond},
		"silent": {func(r *routertest.Region) { r.Set(routertest.Silent) }, time.Second},
		"full":   {refuse(failure.Unavailable), 50 * time.Millisecond},
		"busy":   {refuse(failure.Busy), 50 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *routertest.World) {
				c.trouble(w.SJC)
				began := time.Now()
				made, err := create(t.Context(), w, nearSJC, &schedulerpb.CreateRequest{})
				if err != nil || made.Region.Name() != "fra" || made.FirstChoice.Name() != "sjc" {
					t.Fatalf("got %+v and %v", made, err)
				}
				wantWithin(t, began, c.within)
				id := made.Reply.Sandbox.Id
				if slices.Contains(w.SJC.Calls("Create"), id) {
					t.Errorf("both regions were offered %s", id)
				}
				if len(w.SJC.Calls("Confirm")) > 0 || !slices.Equal(w.FRA.Calls("Confirm"), []string{id}) {
					t.Errorf("confirmed %v in sjc, and %v in fra", w.SJC.Calls("Confirm"), w.FRA.Calls("Confirm"))
				}
			})
		})
	}
}

func TestASlowRegionIsWaitedFor(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.Delay("Create", 20*time.Second)
		createIn(t, w, "sjc", &schedulerpb.CreateRequest{})
	})
}

func TestAnUnhealthyRegionIsTriedLast(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.Set(routertest.Dead)
		time.Sleep(5 * time.Second)
		w.SJC.Set(routertest.Up)
		createIn(t, w, "fra", &schedulerpb.CreateRequest{})

		w.FRA.Fail("Create", failure.Errorf(failure.Unavailable, "full"))
		w.SIN.Fail("Create", failure.Errorf(failure.Unavailable, "full"))
		req := &schedulerpb.CreateRequest{}
		createIn(t, w, "sjc", req)
		if !req.LastResort {
			t.Error("the last region was not told that it is")
		}
	})
}

func TestWhatTheClientHasToMendDoesNotFailOver(t *testing.T) {
	for reason, status := range map[failure.Reason]int{
		failure.Quota:    http.StatusTooManyRequests,
		failure.Conflict: http.StatusConflict,
	} {
		inWorld(t, func(t *testing.T, w *routertest.World) {
			w.SJC.Fail("Create", failure.Errorf(reason, "mend it"))
			_, err := create(t.Context(), w, nearSJC, &schedulerpb.CreateRequest{})
			wantRefusal(t, err, status, "mend it")
			if router.IsNoRoom(err) || len(w.FRA.Calls("Create")) > 0 {
				t.Errorf("%v was taken for a region's trouble", reason)
			}
		})
	}
}

func TestARefusalByAllRegionsNamesEach(t *testing.T) {
	for reason, status := range map[failure.Reason]int{
		failure.Unavailable: http.StatusServiceUnavailable,
		failure.Busy:        http.StatusTooManyRequests,
	} {
		inWorld(t, func(t *testing.T, w *routertest.World) {
			w.SJC.Set(routertest.Dead)
			w.FRA.Fail("Create", failure.Errorf(reason, "no room"))
			w.SIN.Set(routertest.Silent)
			_, err := create(t.Context(), w, nearSJC, &schedulerpb.CreateRequest{})
			wantRefusal(t, err, status, "sjc: ", "fra: no room", "sin: ")
			if router.IsNoRoom(err) != (reason == failure.Busy) {
				t.Errorf("after %v, IsNoRoom is %v", reason, router.IsNoRoom(err))
			}
		})
	}
}

func TestACreateWhoseClientHasLeftIsNotConfirmed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.Delay("Create", 2*time.Second)
		ctx, leave := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, leave)
		_, err := create(ctx, w, nearSJC, &schedulerpb.CreateRequest{})
		time.Sleep(time.Minute)
		if !errors.Is(err, context.Canceled) || len(w.SJC.Calls("Confirm"))+len(w.FRA.Calls("Create")) > 0 {
			t.Errorf("got %v, confirmed %v, and offered fra %v", err, w.SJC.Calls("Confirm"), w.FRA.Calls("Create"))
		}
	})
}

func TestARepeatGetsTheSandboxThatAClientWasGiven(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		keyed := func() *schedulerpb.CreateRequest {
			return &schedulerpb.CreateRequest{Idempotency: &schedulerpb.Idempotency{Key: "k"}}
		}
		// sjc goes silent just after it has been asked for the key, and makes a sandbox that nobody gets.
		w.SIN.Delay("FindByKey", 100*time.Millisecond)
		time.AfterFunc(50*time.Millisecond, func() { w.SJC.Set(routertest.Silent) })
		first := createIn(t, w, "fra", keyed())
		if len(w.SJC.Calls("Create")) == 0 {
			t.Fatal("sjc was not offered the sandbox")
		}

		w.SJC.Set(routertest.Up)
		time.Sleep(time.Minute)
		if again := createIn(t, w, "fra", keyed()); again != first {
			t.Errorf("got %s, and then %s", first, again)
		}
	})
}

func TestARepeatGetsTheSandboxWhoseConfirmationArrivesMeanwhile(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		keyed := func() *schedulerpb.CreateRequest {
			return &schedulerpb.CreateRequest{Idempotency: &schedulerpb.Idempotency{Key: "k"}}
		}
		w.SIN.Delay("FindByKey", 100*time.Millisecond)
		w.FRA.DelayRequest("Confirm", 20*time.Second)
		time.AfterFunc(50*time.Millisecond, func() { w.SJC.Set(routertest.Silent) })
		first := createIn(t, w, "fra", keyed())

		// The confirmation arrives after fra has answered for the key, and before sin has.
		w.SJC.Set(routertest.Up)
		time.Sleep(20*time.Second - 70*time.Millisecond)
		w.FRA.DelayRequest("Confirm", 0)
		if again := createIn(t, w, "fra", keyed()); again != first {
			t.Errorf("got %s, and then %s", first, again)
		}
	})
}

func TestADurableSandboxOfASilentRegionIsKilledAtItsStandby(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.Set(routertest.Silent)
		createIn(t, w, "fra", &schedulerpb.CreateRequest{CheckpointIntervalMs: 1000})
		orphan := w.SJC.Calls("Create")[0]
		w.SIN.Expect(orphan)
		time.Sleep(10 * time.Second)
		w.SIN.Put(orphan, &router.Route{})
		time.Sleep(time.Second)
		if got := w.SIN.Calls("Delete"); !slices.Equal(got, []string{orphan}) {
			t.Errorf("the standby was told to kill %v, want %s", got, orphan)
		}
	})
}

func TestCloseEndsWhatACreateHasLeftRunning(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.Set(routertest.Silent)
		createIn(t, w, "fra", &schedulerpb.CreateRequest{CheckpointIntervalMs: 1000})
		w.SIN.Expect(w.SJC.Calls("Create")[0])
		time.Sleep(5 * time.Second)

		began := time.Now()
		w.Router.Close()
		wantWithin(t, began, 100*time.Millisecond)
		asked := len(w.SIN.Calls("Locate"))
		time.Sleep(time.Minute)
		if later := len(w.SIN.Calls("Locate")); asked == 0 || later != asked {
			t.Errorf("%d lookups before Close, and %d after", asked, later-asked)
		}
	})
}

func TestOnlyTheNearestRegionFetchesAnImage(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		w.SJC.LackImage()
		w.FRA.LackImage()
		createIn(t, w, "sin", &schedulerpb.CreateRequest{}) // which has it

		w.SIN.LackImage()
		createIn(t, w, "sjc", &schedulerpb.CreateRequest{}) // which has been waited for

		w.SJC.Fail("Create", failure.Errorf(failure.Unavailable, "it is draining"))
		createIn(t, w, "fra", &schedulerpb.CreateRequest{})
	})
}
