package gateway

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/regionclient"
)

const spreadTimeout = 4 * time.Second

// change commits a change to the directory.
func (g *gateway) change(c echo.Context, change *directorypb.Change) error {
	if err := change.Validate(); err != nil {
		return badRequest("%v", err)
	}
	err := g.directory.Apply(c.Request().Context(), change)
	switch {
	case errors.Is(err, directory.ErrUnreachable):
		return api.Errorf(http.StatusServiceUnavailable, "%v", err)
	case connect.CodeOf(err) == connect.CodeFailedPrecondition:
		return api.Errorf(http.StatusConflict, "%s", failure.Message(err))
	}
	return err
}

// spread waits a moment for every region to act on a change that concerns a tenant's
// sandboxes. One that does not answer acts on it when it is back.
func (g *gateway) spread(c echo.Context, tenant string) {
	req := &schedulerpb.CatchUpRequest{Tenant: tenant, DirectoryVersion: g.directory.Current().Version}
	_, _ = askAbout(g, c, tenant, func(ctx context.Context, region *regionclient.Region) (*schedulerpb.CatchUpResponse, error) {
		ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
		defer cancel()
		return regionclient.Call(ctx, region, regionclient.Hasty, req, schedulerpb.SchedulerClient.CatchUp)
	})
}

// listOf describes a map's values, in the order of its keys.
func listOf[V, D any](values map[string]V, describe func(V) D) []D {
	list := make([]D, 0, len(values))
	for _, key := range slices.Sorted(maps.Keys(values)) {
		list = append(list, describe(values[key]))
	}
	return list
}

func describeTemplate(t *directorypb.Template) api.Template {
	return api.Template{
		ID: t.Id, CPUCount: t.Spec.Cpus, MemoryMB: t.Spec.MemoryMb, DiskSizeMB: t.Spec.DiskMb,
		PreloadInterpreter: t.Spec.PreloadInterpreter, PoolSize: t.PoolSize,
	}
}

func (g *gateway) listTemplates(c echo.Context) error {
	return c.JSON(http.StatusOK, listOf(g.directory.Current().Templates, describeTemplate))
}

func (g *gateway) getTemplate(c echo.Context) error {
	template := g.directory.Current().Templates[c.Param("id")]
	if template == nil {
		return api.Errorf(http.StatusNotFound, "template %.80q was not found; `skerry templates list` shows them", c.Param("id"))
	}
	return c.JSON(http.StatusOK, describeTemplate(template))
}

func (g *gateway) putTemplate(c echo.Context) error {
	var body api.Template
	if err := readJSON(c, &body); err != nil {
		return err
	}
	template := &directorypb.Template{Id: c.Param("id"), PoolSize: body.PoolSize, Spec: &directorypb.MachineSpec{
		Cpus: body.CPUCount, MemoryMb: body.MemoryMB, DiskMb: body.DiskSizeMB, PreloadInterpreter: body.PreloadInterpreter,
	}}
	if err := g.change(c, &directorypb.Change{Kind: &directorypb.Change_PutTemplate{PutTemplate: template}}); err != nil {
		return err
	}
	return c.JSON(http.StatusOK, describeTemplate(template))
}

func (g *gateway) status(c echo.Context) error {
	from, err := g.locator.locate(c.Request())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), callTimeout)
	defer cancel()
	ranked := geo.Rank(from, g.regions.All())
	statuses := make([]api.RegionStatus, len(ranked))
	var wg sync.WaitGroup
	for i, region := range ranked {
		wg.Go(func() {
			statuses[i] = regionStatus(ctx, region, from)
			statuses[i].Schedulers, statuses[i].ReservedFor = g.describeSchedulers(region), g.directory.Current().Regions[region.Name()].GetTenants()
		})
	}
	wg.Wait()
	for i := range statuses {
		if statuses[i].Problem == "" && g.directory.Current().Quarantined {
			statuses[i].Problem = api.ProblemHeld
		}
	}
	return c.JSON(http.StatusOK, statuses)
}

// describeSchedulers goes by the latest probes, so a silent scheduler holds up no status.
func (g *gateway) describeSchedulers(region *regionclient.Region) (all []api.SchedulerStatus) {
	voters, leader := g.directory.Current().Voters, region.Leader()
	for _, probe := range region.Probes() {
		state := func(leads bool) string {
			if probe.Status == nil {
				return api.StateUnreachable
			}
			if leads {
				return api.StateLeader
			}
			return api.StateFollower
		}
		s := api.SchedulerStatus{Name: probe.Name, Address: probe.Address, State: state(probe.Name == leader), Release: probe.Status.GetRelease()}
		if directorypb.Find(voters, probe.Name).GetRegion() == region.Name() {
			s.Federation = state(probe.Status.GetLeadsFederation())
		}
		all = append(all, s)
	}
	return all
}

func regionStatus(ctx context.Context, region *regionclient.Region, from geo.Point) api.RegionStatus {
	reply, err := regionclient.Call(ctx, region, regionclient.Hasty, &schedulerpb.StatusRequest{WithNodes: true}, schedulerpb.SchedulerClient.Status)
	status := api.RegionStatus{Region: describeRegion(region, from), Position: region.Position().String(), Nodes: []api.NodeStatus{}}
	switch {
	case err != nil:
		status.Problem = failure.Message(err)
	case !reply.Leading:
		status.Problem = "it has no leader"
	case reply.OperatorState.GetQuarantined():
		status.Problem = describeHold(reply.OperatorState)
	case reply.OperatorState.GetDraining():
		status.Problem = "it is draining"
	case reply.ReadyNodes == 0:
		status.Problem = "no node is ready"
	}
	orders := reply.GetOperatorState()
	status.Leased, status.Draining, status.Forced, status.Stuck = reply.GetLeased(), orders.GetDraining(), orders.GetForced(), reply.GetStuck()
	status.Sandboxes, status.Durable, status.Replicas = reply.GetSandboxes(), reply.GetDurable(), reply.GetReplicas()
	status.Losses, status.Problems = describeLosses(reply), reply.GetProblems()
	for _, node := range reply.GetNodes() {
		r := node.Report
		warm := map[string]uint32{}
		for template, stock := range r.Templates {
			warm[template] = stock.Warm
		}
		status.Nodes = append(status.Nodes, api.NodeStatus{
			Name: r.Node, Reachable: node.Reachable, Runtime: r.Platform.GetRuntime(), Sandboxes: r.Sandboxes, Warm: warm, Problems: r.Problems,
			Refused: r.StoreProblem, Frozen: r.Frozen, AgentPeakMB: r.AgentPeakMb, Release: r.Release, DiskMB: r.DiskMb, FreeDiskMB: r.FreeDiskMb,
			Draining: slices.Contains(orders.GetDrainingNodes(), r.Node), Assigned: node.Assigned, Pressure: r.Pressure,
			MemoryMB: r.MemoryMb, FreeMemoryMB: r.FreeMemoryMb, CPUs: float64(r.CpuMillis) / 1000, FreeCPUs: float64(r.FreeCpuMillis) / 1000,
		})
	}
	return status
}
