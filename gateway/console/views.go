package console

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/console/trends"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
)

// maxViews bounds the tenants whose history is kept, since each costs the regions a census.
const maxViews = 32

// views has the whole deployment's history, and that of each tenant who has lately looked.
type views struct {
	whole trends.History

	mu      sync.Mutex
	tenants map[string]*view
}

type view struct {
	trends.History
	watched time.Time
	// occupied says of each region whether the tenant had sandboxes there when it last answered.
	occupied map[string]bool
}

func (v *view) noteSandboxes(regions []api.RegionOverview) {
	for _, region := range regions {
		if region.Answered {
			v.occupied[region.Name] = hasSandboxes(region)
		}
	}
}

// watch keeps a tenant's history going, or starts it with how the regions are now.
func (vs *views) watch(tenant string, now time.Time, regions []api.RegionOverview) {
	if tenant == "" {
		return
	}
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if vs.tenants == nil {
		vs.tenants = map[string]*view{}
	}
	if vs.tenants[tenant] == nil {
		if len(vs.tenants) == maxViews {
			delete(vs.tenants, slices.MinFunc(slices.Collect(maps.Keys(vs.tenants)), func(a, b string) int {
				return vs.tenants[a].watched.Compare(vs.tenants[b].watched)
			}))
		}
		vs.tenants[tenant] = &view{occupied: map[string]bool{}}
		vs.tenants[tenant].noteSandboxes(regions)
		vs.tenants[tenant].Sample(now, regions)
	}
	vs.tenants[tenant].watched = now
}

// noteSandboxes does nothing for a tenant who has not looked.
func (vs *views) noteSandboxes(tenant string, regions []api.RegionOverview) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if v := vs.tenants[tenant]; v != nil {
		v.noteSandboxes(regions)
	}
}

func (vs *views) hadSandboxes(tenant, region string) bool {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	v := vs.tenants[tenant]
	return v != nil && v.occupied[region]
}

// of takes "" for the whole. It returns nil for a tenant who has not looked.
func (vs *views) of(tenant string) *trends.History {
	if tenant == "" {
		return &vs.whole
	}
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if v := vs.tenants[tenant]; v != nil {
		return &v.History
	}
	return nil
}

// current drops the histories that nobody has looked at for their whole span, and returns the rest.
func (vs *views) current(now time.Time) map[string]*trends.History {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	maps.DeleteFunc(vs.tenants, func(_ string, v *view) bool { return now.Sub(v.watched) > trends.Span })
	histories := map[string]*trends.History{"": &vs.whole}
	for tenant, v := range vs.tenants {
		histories[tenant] = &v.History
	}
	return histories
}

func (h *Handlers) sampleRegions(ctx context.Context) {
	ticker := time.NewTicker(trends.Step)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			var asking sync.WaitGroup
			for tenant, history := range h.views.current(now) {
				asking.Go(func() { history.Sample(now, h.takeCensus(ctx, tenant)) })
			}
			asking.Wait()
		}
	}
}

// timeCreates notes how long each create that succeeds has taken.
func (h *Handlers) timeCreates(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		if c.Request().Method != http.MethodPost || strings.TrimPrefix(c.Path(), "/v2") != "/sandboxes" {
			return next(c)
		}
		began := time.Now()
		err := next(c)
		if c.Response().Status == http.StatusCreated {
			region := c.Response().Header().Get(api.HeaderRegion)
			took := time.Since(began)
			for _, history := range []*trends.History{h.views.of(""), h.views.of(auth.TenantOf(c))} {
				if history != nil {
					history.Created(region, took)
				}
			}
		}
		return err
	}
}

func (h *Handlers) trends(c echo.Context) error {
	most := int64(trends.Span.Minutes())
	minutes, err := httpx.QueryInt(c, "minutes", "minutes", most, most)
	if err != nil {
		return err
	}
	history := h.views.of(auth.TenantOf(c))
	if history == nil {
		history = &trends.History{}
	}
	return c.JSON(http.StatusOK, history.Read(time.Now(), time.Duration(minutes)*time.Minute))
}
