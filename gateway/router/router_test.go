package router_test

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/gateway/router/routertest"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
)

// These tests run on a simulated clock, so their times are exact, not measured.

const tenant = routertest.Tenant

func inWorld(t *testing.T, test func(*testing.T, *routertest.World)) {
	synctest.Test(t, func(t *testing.T) { test(t, routertest.New(t)) })
}

// wantRefusal checks that the user is shown a status, and a message that has all the parts.
func wantRefusal(t *testing.T, err error, status int, parts ...string) {
	t.Helper()
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok || refusal.Code != status {
		t.Fatalf("got %#v, want status %d", err, status)
	}
	for _, part := range parts {
		if !strings.Contains(refusal.Message, part) {
			t.Errorf("%q lacks %q", refusal.Message, part)
		}
	}
}

func wantWithin(t *testing.T, began time.Time, limit time.Duration) {
	t.Helper()
	if took := time.Since(began); took > limit {
		t.Errorf("it took %s, want at most %s", took, limit)
	}
}

func reserve(w *routertest.World, region, forTenant string) {
	w.Change(func(d *directorypb.Directory) { d.Regions[region].Tenants = []string{forTenant} })
}

func TestAListGoesOnWithoutTheRegionsThatAreDown(t *testing.T) {
	inWorld(t, func(t *testing.T, w *routertest.World) {
		ask := router.Ask(&schedulerpb.StatusRequest{}, schedulerpb.SchedulerClient.Status)
		reserve(w, "sin", "other")
		w.FRA.Set(routertest.Dead)
		answers, missing, err := router.AskAll(t.Context(), w.Router, tenant, ask)
		if err != nil || len(answers) != 1 || !slices.Equal(missing, []string{"fra"}) {
			t.Errorf("got %d answers, missing %v, and %v", len(answers), missing, err)
		}
		w.SJC.Set(routertest.Dead)
		_, _, err = router.AskAll(t.Context(), w.Router, tenant, ask)
		wantRefusal(t, err, http.StatusServiceUnavailable, "fra: ", "sjc: ")
	})
}
