package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/tools/ops/dev"
)

// RollingRestart is the drill that restarts a region's processes and the gateway, one at
// a time, as an upgrade does.
const RollingRestart = "rolling-restart"

// planRestarts lists the processes in the order of an upgrade.
func (p *Plan) planRestarts(ctx context.Context, cfg Config) error {
	// Any dry run tells whether this is `skerry dev`.
	dryRun := api.Fault{Kind: api.FaultGatewayLoss, Region: p.Region, Seconds: 1, DryRun: true}
	about, err := cfg.Admin.InjectFault(ctx, dryRun)
	if err != nil {
		return err
	}
	if cfg.Live || about.DevDir == "" || !dev.Runs(about.DevDir) {
		return errors.New("this drill runs only under `skerry dev`, since no process can start itself again; " +
			"elsewhere, restart each one and then run `skerry wait`")
	}
	processes, err := dev.Processes(about.DevDir)
	if err != nil {
		return err
	}
	rank := func(process dev.Process) int {
		if process.Name == p.leader { // after the other schedulers, so that there is only one election
			return 1
		}
		return map[identity.Role]int{identity.Scheduler: 0, identity.Node: 2, identity.Gateway: 3}[process.Role]
	}
	slices.SortStableFunc(processes, func(a, b dev.Process) int { return cmp.Compare(rank(a), rank(b)) })
	for _, process := range processes {
		if process.Region == p.Region || process.Role == identity.Gateway {
			p.Processes = append(p.Processes, process.Name)
		}
	}
	p.DevDir = about.DevDir
	p.Fault = "restart " + strings.Join(p.Processes, ", ") + ", one at a time"
	return nil
}

// restartEach is the fault of a RollingRestart. Each process has Limit to be back at work.
func (r *run) restartEach(ctx context.Context) error {
	r.faultAt = r.note("fault: %s", r.plan.Fault)
	for _, name := range r.plan.Processes {
		if err := dev.Restart(ctx, r.plan.DevDir, []string{name}); err != nil {
			return fmt.Errorf("restarting %s: %w", name, err)
		}
		settled, err := r.Admin.AwaitSettled(ctx, r.Limit)
		if err != nil {
			return err
		}
		if !settled.Settled {
			return fmt.Errorf("after the restart of %s: %s", name, strings.Join(settled.WaitingFor, "; "))
		}
		r.healAt = r.note("%s is back at work", name)
	}
	return nil
}
