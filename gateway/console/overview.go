package console

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

// censusTimeout keeps a silent region from delaying the news of the others.
const censusTimeout = 2 * time.Second

// mayUse reports whether a tenant may make sandboxes in a region. For "" it is true of all.
func (h *Handlers) mayUse(tenant, region string) bool {
	allowed, _ := h.Router.AllowedRegions(tenant, nil) // it fails if there are none
	return slices.ContainsFunc(allowed, func(r *router.Region) bool { return r.Name() == region })
}

// concerns reports whether a tenant may use a region, or had sandboxes there when that last answered.
func (h *Handlers) concerns(tenant, region string) bool {
	return h.mayUse(tenant, region) || h.views.hadSandboxes(tenant, region)
}

// isInView reports whether a tenant's overview has a region. Another gateway may have served that.
func (h *Handlers) isInView(ctx context.Context, tenant string, region *router.Region) bool {
	ctx, cancel := context.WithTimeout(ctx, censusTimeout)
	defer cancel()
	return h.concerns(tenant, region.Name()) || hasSandboxes(censusOf(ctx, region, tenant))
}

func hasSandboxes(r api.RegionOverview) bool { return r.Running+r.Unreachable+r.Paused > 0 }

func (h *Handlers) overview(c echo.Context) error {
	who := auth.CallerOf(c)
	reply := api.Overview{
		Scope:   who.Scope,
		Tenant:  who.Tenant,
		Regions: h.takeCensus(c.Request().Context(), who.Tenant),
		Now:     time.Now().UTC(),
	}
	if who.Scope == api.ScopeAdmin {
		for i := range reply.Regions {
			reply.Regions[i].MemoryMB = int64(h.Directory.Current().Tenants[who.Tenant].GetMaxMemoryMb())
		}
	}
	h.views.watch(who.Tenant, reply.Now, reply.Regions)
	return c.JSON(http.StatusOK, reply)
}

// takeCensus describes the regions to a tenant, or for "" to the operator.
func (h *Handlers) takeCensus(ctx context.Context, tenant string) []api.RegionOverview {
	ctx, cancel := context.WithTimeout(ctx, censusTimeout)
	defer cancel()
	ask := func(ctx context.Context, region *router.Region) (api.RegionOverview, error) {
		overview := censusOf(ctx, region, tenant)
		overview.Barred = !h.mayUse(tenant, region.Name())
		return overview, nil
	}
	overviews, _ := router.AskEach(ctx, h.Router.RegionsOf(tenant), ask)
	if tenant == "" {
		h.nodes.complete(overviews, h.Directory.Current(), time.Now())
		return overviews
	}

	h.views.noteSandboxes(tenant, overviews)
	overviews = slices.DeleteFunc(overviews, func(r api.RegionOverview) bool {
		return !hasSandboxes(r) && !h.concerns(tenant, r.Name)
	})
	for _, overview := range overviews {
		maps.DeleteFunc(overview.Standbys, func(name string, _ uint32) bool { return !h.concerns(tenant, name) })
	}
	return overviews
}

// censusOf asks the leader once. The router's calls would wait for an election, and count a
// failure against the region's health, which looking must not change.
func censusOf(ctx context.Context, region *router.Region, tenant string) api.RegionOverview {
	position := region.Position()
	leader := region.Leader()
	o := api.RegionOverview{
		Name:      region.Name(),
		Latitude:  position.Lat,
		Longitude: position.Lon,
		Healthy:   region.Healthy(),
	}
	client := region.Schedulers()[leader]
	if client == nil {
		o.Problem = "no leader can be reached"
		return o
	}
	// A census takes longer in a fuller region, so it is no measure of the way there.
	began := time.Now()
	status, pingErr := client.Status(ctx, &schedulerpb.StatusRequest{})
	roundTrip := time.Since(began)
	if status.GetOperatorState().GetQuarantined() {
		o.Problem = describe.Quarantine(status.OperatorState)
		return o
	}
	census, err := client.Census(ctx, &schedulerpb.CensusRequest{Tenant: tenant})
	if errors.Join(pingErr, err) != nil {
		o.Problem = "its leader did not answer"
		return o
	}
	o.Answered = true
	o.RoundTripMs = float64(roundTrip.Microseconds()) / 1000
	o.Running = census.Running - census.Unreachable
	o.Unreachable = census.Unreachable
	o.Paused = census.Paused
	o.Durable = census.Durable
	o.Standbys = census.Standbys
	o.Losses = describe.Losses(census.Status)
	switch status := census.Status; {
	case status.GetOperatorState().GetDraining():
		o.Problem = "it is draining"
	case status.GetReadyNodes() == 0:
		o.Problem = "no node is ready"
	case census.Unreachable > 0:
		o.Problem = "a node that has sandboxes is unreachable"
	case census.Durable > 0 && !status.GetLeased():
		o.Problem = "it has no lease, so its durable sandboxes are frozen"
	case !o.Healthy:
		o.Problem = "it has only just come back"
	}
	if tenant != "" {
		o.UsedMemoryMB = int64(census.MemoryMb)
		return o
	}
	o.Leader = leader
	o.Problems = census.Status.GetProblems()
	for _, node := range census.Status.GetNodes() {
		shown := describeNode(node, census.Status.OperatorState)
		o.Nodes = append(o.Nodes, shown)
		o.MemoryMB += shown.MemoryMB
		o.UsedMemoryMB += shown.UsedMemoryMB
	}
	return o
}
