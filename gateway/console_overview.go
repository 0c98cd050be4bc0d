package gateway

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
)

// censusTimeout keeps a silent region from holding up the news of the others.
const censusTimeout = 2 * time.Second

// regionsInView returns those that a tenant may use, or for "" all.
func (g *gateway) regionsInView(tenant string) []*regionclient.Region {
	allowed, _ := g.allowedRegions(tenant, nil) // it fails if there are none
	return allowed
}

func (g *gateway) overview(c echo.Context) error {
	who := callerOf(c)
	reply := api.Overview{Scope: who.scope, Tenant: who.tenant, Regions: g.takeCensus(c.Request().Context(), who.tenant), Now: time.Now().UTC()}
	if who.scope == api.ScopeAdmin {
		for i := range reply.Regions {
			reply.Regions[i].MemoryMB = int64(g.directory.Current().Tenants[who.tenant].GetMaxMemoryMb())
		}
	}
	g.console.views.watch(who.tenant, reply.Now, reply.Regions)
	return c.JSON(http.StatusOK, reply)
}

// takeCensus describes the regions to a tenant, or for "" to the operator.
func (g *gateway) takeCensus(ctx context.Context, tenant string) []api.RegionOverview {
	ctx, cancel := context.WithTimeout(ctx, censusTimeout)
	defer cancel()
	inView := g.regionsInView(tenant)
	overviews, _ := askEach(ctx, inView, func(ctx context.Context, region *regionclient.Region) (api.RegionOverview, error) {
		overview := censusOf(ctx, region, tenant)
		maps.DeleteFunc(overview.Standbys, func(name string, _ uint32) bool { return !isAmong(inView, name) })
		return overview, nil
	})
	return overviews
}

func isAmong(all []*regionclient.Region, name string) bool {
	return slices.ContainsFunc(all, func(r *regionclient.Region) bool { return r.Name() == name })
}

// censusOf asks the leader once. regions.Call would wait for an election, and count a
// failure against the region's health, which looking must not change.
func censusOf(ctx context.Context, region *regionclient.Region, tenant string) api.RegionOverview {
	position, leader := region.Position(), region.Leader()
	o := api.RegionOverview{Name: region.Name(), Latitude: position.Lat, Longitude: position.Lon, Healthy: region.Healthy()}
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
		o.Problem = describeHold(status.OperatorState)
		return o
	}
	census, err := client.Census(ctx, &schedulerpb.CensusRequest{Tenant: tenant})
	if errors.Join(pingErr, err) != nil {
		o.Problem = "its leader did not answer"
		return o
	}
	o.Answered, o.RoundTripMs = true, float64(roundTrip.Microseconds())/1000
	o.Running, o.Paused, o.Durable, o.Standbys = census.Running, census.Paused, census.Durable, census.Standbys
	o.Losses = describeLosses(census.Status)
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
	o.Leader, o.Problems = leader, census.Status.GetProblems()
	for _, node := range census.Status.GetNodes() {
		shown := describeNode(node, census.Status.OperatorState)
		o.Nodes = append(o.Nodes, shown)
		if node.Reachable {
			o.MemoryMB, o.UsedMemoryMB = o.MemoryMB+shown.MemoryMB, o.UsedMemoryMB+shown.UsedMemoryMB
		}
	}
	return o
}

func describeNode(node *schedulerpb.NodeStatus, orders *schedulerpb.OperatorState) api.NodeOverview {
	r := node.Report
	o := api.NodeOverview{
		Name: r.Node, Runtime: r.Platform.GetRuntime(), Sandboxes: r.Sandboxes, MemoryMB: r.MemoryMb, UsedMemoryMB: max(0, r.MemoryMb-r.FreeMemoryMb),
	}
	for _, stock := range r.Templates {
		o.Warm += stock.Warm
	}
	switch {
	case !node.Reachable:
		o.Problem = "it is unreachable"
	case r.StoreProblem != "":
		o.Problem = r.StoreProblem
	case slices.Contains(orders.GetDrainingNodes(), r.Node):
		o.Problem = "it is draining"
	case r.Pressure != "":
		o.Problem = r.Pressure
	case len(r.Problems) > 0:
		template := slices.Min(slices.Collect(maps.Keys(r.Problems)))
		o.Problem = "template " + template + ": " + r.Problems[template]
	}
	return o
}
