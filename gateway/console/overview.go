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

// regionsInView returns those that a tenant may use, or for "" all.
func (h *Handlers) regionsInView(tenant string) []*router.Region {
	allowed, _ := h.Router.AllowedRegions(tenant, nil) // it fails if there are none
	return allowed
}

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
	inView := h.regionsInView(tenant)
	ask := func(ctx context.Context, region *router.Region) (api.RegionOverview, error) {
		overview := censusOf(ctx, region, tenant)
		maps.DeleteFunc(overview.Standbys, func(name string, _ uint32) bool { return !isAmong(inView, name) })
		return overview, nil
	}
	overviews, _ := router.AskEach(ctx, inView, ask)
	return overviews
}

func isAmong(all []*router.Region, name string) bool {
	return slices.ContainsFunc(all, func(r *router.Region) bool { return r.Name() == name })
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
	o.Running = census.Running
	o.Paused = census.Paused
	o.Durable = census.Durable
	o.Standbys = census.Standbys
	o.Losses = describe.Losses(census.Status)
	switch status := census.Status; {
	case status.GetOperatorState().GetDraining():
		o.Problem = "it is draining"
	case status.GetReadyNodes() == 0:
		o.Problem = "no node is ready"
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
		if node.Reachable {
			o.MemoryMB += shown.MemoryMB
			o.UsedMemoryMB += shown.UsedMemoryMB
		}
	}
	return o
}

func describeNode(node *schedulerpb.NodeStatus, state *schedulerpb.OperatorState) api.NodeOverview {
	r := node.Report
	o := api.NodeOverview{
		Name:         r.Node,
		Runtime:      r.Platform.GetRuntime(),
		Sandboxes:    r.Sandboxes,
		MemoryMB:     r.MemoryMb,
		UsedMemoryMB: max(0, r.MemoryMb-r.FreeMemoryMb),
	}
	for _, stock := range r.Templates {
		o.Warm += stock.Warm
	}
	switch {
	case !node.Reachable:
		o.Problem = "it is unreachable"
	case r.StoreProblem != "":
		o.Problem = r.StoreProblem
	case slices.Contains(state.GetDrainingNodes(), r.Node):
		o.Problem = "it is draining"
	case r.Pressure != "":
		o.Problem = r.Pressure
	case len(r.Problems) > 0:
		template := slices.Min(slices.Collect(maps.Keys(r.Problems)))
		o.Problem = "template " + template + ": " + r.Problems[template]
	}
	return o
}
