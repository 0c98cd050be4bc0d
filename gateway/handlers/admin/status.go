package admin

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
)

func (h *Handlers) status(c echo.Context) error {
	from, err := h.Locator.Locate(c.Request())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), router.CallTimeout)
	defer cancel()
	ranked := geo.Rank(from, h.Router.Regions())
	statuses := make([]api.RegionStatus, len(ranked))
	var wg sync.WaitGroup
	for i, region := range ranked {
		wg.Go(func() {
			statuses[i] = regionStatus(ctx, region, from)
			statuses[i].Schedulers = h.describeSchedulers(region)
			statuses[i].ReservedFor = h.Directory.Current().Regions[region.Name()].GetTenants()
		})
	}
	wg.Wait()
	for i := range statuses {
		if statuses[i].Problem == "" && h.Directory.Current().Quarantined {
			statuses[i].Problem = api.ProblemHeld
		}
	}
	return c.JSON(http.StatusOK, statuses)
}

// describeSchedulers goes by the latest probes, so a silent scheduler delays no status.
func (h *Handlers) describeSchedulers(region *router.Region) (all []api.SchedulerStatus) {
	voters := h.Directory.Current().Voters
	leader := region.Leader()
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
		s := api.SchedulerStatus{
			Name:    probe.Name,
			Address: probe.Address,
			State:   state(probe.Name == leader),
			Release: probe.Status.GetRelease(),
		}
		if directorypb.Find(voters, probe.Name).GetRegion() == region.Name() {
			s.Federation = state(probe.Status.GetLeadsFederation())
		}
		all = append(all, s)
	}
	return all
}

func regionStatus(ctx context.Context, region *router.Region, from geo.Point) api.RegionStatus {
	req := &schedulerpb.StatusRequest{WithNodes: true}
	reply, err := router.CallQuickly(ctx, region, req, schedulerpb.SchedulerClient.Status)
	status := api.RegionStatus{
		Region:   describe.Region(region, from),
		Position: region.Position().String(),
		Nodes:    []api.NodeStatus{},
	}
	switch {
	case err != nil:
		status.Problem = failure.Message(err)
	case !reply.Leading:
		status.Problem = "it has no leader"
	case reply.OperatorState.GetQuarantined():
		status.Problem = describe.Quarantine(reply.OperatorState)
	case reply.OperatorState.GetDraining():
		status.Problem = "it is draining"
	case reply.ReadyNodes == 0:
		status.Problem = "no node is ready"
	}
	state := reply.GetOperatorState()
	status.Leased = reply.GetLeased()
	status.Draining = state.GetDraining()
	status.Forced = state.GetForced()
	status.Stuck = reply.GetStuck()
	status.Sandboxes = reply.GetSandboxes()
	status.Durable = reply.GetDurable()
	status.Replicas = reply.GetReplicas()
	status.ImagesLeft = reply.GetImagesLeft()
	status.Losses = describe.Losses(reply)
	status.Problems = reply.GetProblems()
	for _, node := range reply.GetNodes() {
		r := node.Report
		warm := map[string]uint32{}
		for template, stock := range r.Templates {
			warm[template] = stock.Warm
		}
		status.Nodes = append(status.Nodes, api.NodeStatus{
			Name:         r.Node,
			Reachable:    node.Reachable,
			Runtime:      r.Platform.GetRuntime(),
			Sandboxes:    r.Sandboxes,
			Warm:         warm,
			Problems:     r.Problems,
			Refused:      r.StoreProblem,
			Frozen:       r.Frozen,
			AgentPeakMB:  r.AgentPeakMb,
			Release:      r.Release,
			DiskMB:       r.DiskMb,
			FreeDiskMB:   r.FreeDiskMb,
			Draining:     slices.Contains(state.GetDrainingNodes(), r.Node),
			Assigned:     node.Assigned,
			Pressure:     r.Pressure,
			MemoryMB:     r.MemoryMb,
			FreeMemoryMB: r.FreeMemoryMb,
			CPUs:         float64(r.CpuMillis) / 1000,
			FreeCPUs:     float64(r.FreeCpuMillis) / 1000,
			GPUs:         describeGPUs(r.Gpus),
		})
	}
	return status
}

func describeGPUs(g *nodepb.GPUs) *api.NodeGPUs {
	if g == nil {
		return nil
	}
	return &api.NodeGPUs{
		Driver: g.Driver, Models: g.Models, Total: g.Total, Usable: g.Usable, Free: g.Free, Problem: g.Problem,
	}
}
