package drills

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"
	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
)

// injectFault passes a drill's fault to the processes that are to suffer it. Each of
// them keeps its time limit itself.
func (h *Handlers) injectFault(c echo.Context) error {
	var body api.Fault
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	if body.Seconds < 1 || body.Seconds > api.MaxFaultSeconds {
		return httpx.BadRequest("seconds must be from 1 to %d: after that long, the fault undoes itself", api.MaxFaultSeconds)
	}
	auth.AuditOf(c).Target = body.Kind
	injected := &nodepb.Fault{DurationMs: int64(body.Seconds) * 1000}
	if body.Kind == api.FaultRegionPartition {
		injected.Kind = nodepb.Fault_KIND_CUT
	}
	if body.Kind != api.FaultGatewayLoss {
		return h.injectInRegion(c, body, injected)
	}
	if !body.DryRun {
		if err := h.fault.Inject(injected, h.Logger); err != nil {
			return err
		}
	}
	return c.JSON(http.StatusOK, api.FaultPlan{Processes: []string{h.Name}, DevDir: h.DevDir})
}

func (h *Handlers) injectInRegion(c echo.Context, body api.Fault, injected *nodepb.Fault) error {
	ctx := c.Request().Context()
	region, err := h.Router.FindRegion("", "region", body.Region)
	if err != nil {
		return err
	}
	req := &schedulerpb.StatusRequest{WithNodes: true}
	status, err := router.CallForOperator(ctx, region, req, schedulerpb.SchedulerClient.Status)
	if err != nil {
		return err
	}
	hit, err := findVictims(body, region, status)
	if err != nil {
		return err
	}
	switch {
	case body.DryRun:
	case body.Kind == api.FaultEvacuate:
		req := &schedulerpb.SetDrainRequest{Drain: true, DurationMs: injected.DurationMs}
		_, err = router.CallForOperator(ctx, region, req, schedulerpb.SchedulerClient.SetDrain)
	default:
		err = spreadFault(ctx, region, injected, hit)
	}
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, api.FaultPlan{
		Processes: append(append([]string{}, hit.schedulers...), hit.nodes...),
		Sandboxes: hit.sandboxes,
		Durable:   status.Durable,
		DevDir:    h.DevDir,
	})
}

// victims are what a fault hits in one region.
type victims struct {
	schedulers, nodes []string
	sandboxes         uint32
}

func findVictims(body api.Fault, region *router.Region, status *schedulerpb.StatusResponse) (victims, error) {
	hit := victims{sandboxes: status.Sandboxes}
	switch body.Kind {
	case api.FaultRegionPartition, api.FaultRegionLoss:
		hit.schedulers = slices.Sorted(maps.Keys(region.Schedulers()))
		for _, node := range status.Nodes {
			if node.Reachable {
				hit.nodes = append(hit.nodes, node.Report.Node)
			}
		}
	case api.FaultLeaderLoss:
		leader := region.Leader()
		if leader == "" {
			return hit, api.Errorf(http.StatusServiceUnavailable, "region %s has no leader just now; try again", region.Name())
		}
		hit.schedulers = []string{leader}
	case api.FaultNodeLoss:
		i := slices.IndexFunc(status.Nodes, func(node *schedulerpb.NodeStatus) bool {
			return node.Reachable && node.Report.Node == body.Node
		})
		if i < 0 {
			return hit, httpx.BadRequest("region %s has no reachable node %.80q", region.Name(), body.Node)
		}
		hit.nodes = []string{body.Node}
		hit.sandboxes = status.Nodes[i].Assigned
	case api.FaultEvacuate: // no process suffers it
	default:
		return hit, httpx.BadRequest("%.80q is not a kind of fault", body.Kind)
	}
	return hit, nil
}

// spreadFault has the leader pass a fault to nodes, and gives it to each scheduler itself.
func spreadFault(ctx context.Context, region *router.Region, injected *nodepb.Fault, hit victims) error {
	ctx, cancel := context.WithTimeout(ctx, router.AskTimeout)
	defer cancel()
	var sending errgroup.Group
	sending.Go(func() error {
		req := &schedulerpb.InjectFaultRequest{Fault: injected, Nodes: hit.nodes}
		_, err := router.CallForOperator(ctx, region, req, schedulerpb.SchedulerClient.InjectFault)
		return err
	})
	for _, name := range hit.schedulers {
		sending.Go(func() error {
			req := &schedulerpb.InjectFaultRequest{Fault: injected, Self: true}
			if _, err := region.Schedulers()[name].InjectFault(ctx, req); err != nil {
				return api.Errorf(http.StatusServiceUnavailable, "scheduler %s did not take the fault, though others may have: %s",
					name, failure.Message(err))
			}
			return nil
		})
	}
	return sending.Wait()
}
