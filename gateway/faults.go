package gateway

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"
	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
)

// injectFault passes a drill's fault to the processes that are to suffer it. Each of
// them keeps its time limit itself.
func (g *gateway) injectFault(c echo.Context) error {
	var body api.Fault
	if err := readJSON(c, &body); err != nil {
		return err
	}
	if body.Seconds < 1 || body.Seconds > api.MaxFaultSeconds {
		return badRequest("seconds must be from 1 to %d: after that long, the fault undoes itself", api.MaxFaultSeconds)
	}
	ctx, fault := c.Request().Context(), &nodepb.Fault{DurationMs: int64(body.Seconds) * 1000}
	auditOf(c).Target = body.Kind
	if body.Kind == api.FaultGatewayLoss {
		if !body.DryRun {
			if err := g.fault.Inject(fault, g.cfg.Logger); err != nil {
				return err
			}
		}
		return c.JSON(http.StatusOK, api.FaultPlan{Processes: []string{g.cfg.Credentials.Name}, DevDir: g.cfg.DevDir})
	}
	region, err := g.findRegion("region", body.Region)
	if err != nil {
		return err
	}
	status, err := order(ctx, region, &schedulerpb.StatusRequest{WithNodes: true}, schedulerpb.SchedulerClient.Status)
	if err != nil {
		return err
	}
	plan := api.FaultPlan{Sandboxes: status.Sandboxes, Durable: status.Durable, DevDir: g.cfg.DevDir}
	var schedulers, nodes []string
	for _, node := range status.Nodes {
		if node.Reachable && (body.Kind != api.FaultNodeLoss || node.Report.Node == body.Node) {
			nodes = append(nodes, node.Report.Node)
			if body.Kind == api.FaultNodeLoss {
				plan.Sandboxes = node.Assigned
			}
		}
	}
	switch body.Kind {
	case api.FaultRegionPartition:
		fault.Kind = nodepb.Fault_KIND_CUT
		fallthrough
	case api.FaultRegionLoss:
		schedulers = slices.Sorted(maps.Keys(region.Schedulers()))
	case api.FaultLeaderLoss:
		schedulers, nodes = []string{region.Leader()}, nil
		if schedulers[0] == "" {
			return api.Errorf(http.StatusServiceUnavailable, "region %s has no leader just now; try again", region.Name())
		}
	case api.FaultNodeLoss:
		if len(nodes) == 0 {
			return badRequest("region %s has no reachable node %.80q", region.Name(), body.Node)
		}
	case api.FaultEvacuate:
		nodes = nil
	default:
		return badRequest("%.80q is not a kind of fault", body.Kind)
	}
	plan.Processes = append(append([]string{}, schedulers...), nodes...)
	switch {
	case body.DryRun:
	case body.Kind == api.FaultEvacuate:
		_, err = order(ctx, region, &schedulerpb.SetDrainRequest{Drain: true, DurationMs: fault.DurationMs}, schedulerpb.SchedulerClient.SetDrain)
	default:
		err = spreadFault(ctx, region, fault, schedulers, nodes)
	}
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, plan)
}

func spreadFault(ctx context.Context, region *regionclient.Region, fault *nodepb.Fault, schedulers, nodes []string) error {
	ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
	defer cancel()
	var orders errgroup.Group
	orders.Go(func() error {
		_, err := order(ctx, region, &schedulerpb.InjectFaultRequest{Fault: fault, Nodes: nodes}, schedulerpb.SchedulerClient.InjectFault)
		return err
	})
	for _, name := range schedulers {
		orders.Go(func() error {
			if _, err := region.Schedulers()[name].InjectFault(ctx, &schedulerpb.InjectFaultRequest{Fault: fault, Self: true}); err != nil {
				return api.Errorf(http.StatusServiceUnavailable, "scheduler %s did not take the fault, though others may have: %s", name, failure.Message(err))
			}
			return nil
		})
	}
	return orders.Wait()
}
