package history

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/nodeclient"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
)

// Metrics serves the samples of the sandbox in the path.
func (h *Handlers) Metrics(c echo.Context) error {
	const unit = "seconds since 1970"
	const latest = 1 << 36 // a time in milliseconds is beyond it
	start, err := httpx.QueryInt(c, "start", unit, 0, latest)
	if err != nil {
		return err
	}
	end, err := httpx.QueryInt(c, "end", unit, latest, latest)
	if err != nil {
		return err
	}
	if end < start {
		return httpx.BadRequest("end is before start")
	}
	metrics, err := readHistory[api.Metric](h, c, nodepb.MetricsPath)
	if err != nil {
		return err
	}
	isOutside := func(m api.Metric) bool { return m.TimestampUnix < start || m.TimestampUnix > end }
	return c.JSON(http.StatusOK, slices.DeleteFunc(metrics, isOutside))
}

// latestMetrics leaves out whatever does not run, is another's, or cannot be reached.
func (h *Handlers) latestMetrics(c echo.Context) error {
	asked := httpx.QueryList(c, "sandbox_ids")
	if len(asked) == 0 || len(asked) > api.MaxMetricsBatch {
		return httpx.BadRequest("sandbox_ids must list 1 to %d IDs, with commas between them", api.MaxMetricsBatch)
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), nodeclient.QuietWait)
	defer cancel()
	reply := api.LatestMetrics{Sandboxes: map[string]api.Metric{}}
	var mu sync.Mutex
	var asking sync.WaitGroup
	tenant := auth.TenantOf(c)
	for _, idOrName := range asked {
		asking.Go(func() {
			if metric, ok := h.latestMetric(ctx, tenant, idOrName); ok {
				mu.Lock()
				defer mu.Unlock()
				reply.Sandboxes[idOrName] = metric
			}
		})
	}
	asking.Wait()
	return c.JSON(http.StatusOK, reply)
}

func (h *Handlers) latestMetric(ctx context.Context, tenant, idOrName string) (api.Metric, bool) {
	id, err := h.Names.Resolve(ctx, tenant, idOrName)
	if err != nil || h.Router.BirthRegion(id) == nil {
		return api.Metric{}, false
	}
	ref := &schedulerpb.Ref{Tenant: tenant, Id: id}
	_, to, _ := router.Follow(ctx, h.Router, ref.Id, ref, schedulerpb.SchedulerClient.LastRoute)
	if to.GetEpoch() == 0 {
		return api.Metric{}, false
	}
	latest, err := askNode[api.Metric](ctx, h.Nodes, to, ref.Id, nodepb.LatestMetricPath)
	if err != nil || len(latest) == 0 {
		return api.Metric{}, false
	}
	return latest[0], true
}
