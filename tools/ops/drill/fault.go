package drill

import (
	"context"
	"fmt"
	"math"
	"strings"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/fault"
	"skerry.dev/skerry/tools/ops/dev"
)

func (p Plan) fault(dryRun bool) api.Fault {
	seconds := int(math.Ceil(p.LimitSeconds))
	return api.Fault{Kind: p.Drill, Region: p.Region, Node: p.Node, Seconds: seconds, DryRun: dryRun}
}

func (p Plan) describe() string {
	processes := strings.Join(p.Processes, ", ")
	switch {
	case p.Drill == api.FaultEvacuate:
		return fmt.Sprintf("drain region %s, whose sandboxes do not move back", p.Region)
	case p.Drill == api.FaultRegionPartition && p.Live:
		return "have " + processes + " neither call nor answer beyond their region"
	case p.Drill == api.FaultRegionPartition:
		return "drop every packet to and from region " + p.Region
	case p.Live:
		return "stop " + processes
	default:
		return "kill " + processes
	}
}

// retarget chooses the fault's victim again, since the canaries or an election may have changed the right choice.
func (r *run) retarget(ctx context.Context) {
	status := r.region(ctx)
	switch {
	case r.Name == api.FaultLeaderLoss && status.Leader != "":
		r.plan.leader = status.Leader
		r.plan.Processes = []string{status.Leader}
	case r.Name == api.FaultNodeLoss && r.Node == "" && !r.plan.Live:
		r.plan.Node = busiest(status.Nodes)
		r.plan.Processes = []string{r.plan.Node}
	}
	r.plan.Fault = r.plan.describe()
}

// inject returns once the fault is in force.
func (r *run) inject(ctx context.Context) error {
	r.retarget(ctx)
	switch {
	case r.plan.Live || r.Name == api.FaultEvacuate:
		_, err := r.Admin.InjectFault(ctx, r.plan.fault(false))
		if err == nil && r.Name != api.FaultEvacuate {
			sleep(ctx, fault.Delay)
		}
		return err
	case r.Name == api.FaultRegionPartition:
		return dev.Partition(ctx, r.plan.DevDir, r.plan.Region, dev.CutAll, r.Limit)
	default:
		return dev.Kill(ctx, r.plan.DevDir, r.plan.Processes, r.Limit)
	}
}

// heal also works once ctx has ended.
func (r *run) heal(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	switch {
	case r.Name == api.FaultEvacuate:
		return r.Admin.DrainRegion(ctx, r.plan.Region, false)
	case r.plan.Live:
		return nil
	default:
		return dev.Heal(ctx, r.plan.DevDir)
	}
}
