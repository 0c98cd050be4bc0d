// Package drill rehearses a failure: it puts canary sandboxes under load, applies a
// fault, heals it, and reports what they and their clients went through.
package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/ops/dev"
)

// Names are those of the drills.
var Names = []string{
	api.FaultRegionLoss,
	api.FaultRegionPartition,
	api.FaultLeaderLoss,
	api.FaultNodeLoss,
	api.FaultGatewayLoss,
	api.FaultEvacuate,
	RollingRestart,
}

const (
	// lull is how long the load runs before the checkpoint, before the fault, and after the heal.
	lull = 1500 * time.Millisecond
	// returnTimeout is how long a deployment has to be healthy again after the heal.
	returnTimeout  = time.Minute
	cleanUpTimeout = 40 * time.Second
	pollInterval   = 100 * time.Millisecond
)

// Config describes a drill.
type Config struct {
	Name string
	// Client has an API key, and Admin the operator's. The fault goes through Admin's gateway.
	Client *skerry.Client
	Admin  *skerry.Admin
	// Spare, if not nil, has Client's key at another gateway, for when Client's gateway does not answer.
	Spare *skerry.Client
	// Region is the nearest if empty, and Node the one there with the most sandboxes.
	Region, Node string
	// Canaries is how many durable sandboxes take the load. One ordinary sandbox runs beside them.
	Canaries int
	// Interval is their checkpoint interval.
	Interval time.Duration
	// Limit is when the fault undoes itself. Within is the longest time to recover that passes the drill.
	Limit, Within time.Duration
	// Live uses the admin API even under `skerry dev`.
	Live bool
	// Progress is told of the timeline as it happens.
	Progress io.Writer
}

// A Plan is what a drill will do.
type Plan struct {
	Drill  string `json:"drill"`
	Region string `json:"region"`
	Node   string `json:"node,omitempty"`
	// Fault describes the fault for a person.
	Fault        string  `json:"fault"`
	LimitSeconds float64 `json:"limitSeconds"`
	api.FaultPlan
	// Live says that the fault goes through the admin API.
	Live bool `json:"live"`

	position, leader string
}

// Prepare checks that a drill can run, and says what it would do. It changes nothing.
func Prepare(ctx context.Context, cfg Config) (Plan, error) {
	switch {
	case !slices.Contains(Names, cfg.Name):
		return Plan{}, fmt.Errorf("there is no drill %.80q; the drills are %v", cfg.Name, Names)
	case cfg.Canaries < 1 || cfg.Canaries > 100:
		return Plan{}, errors.New("--canaries must be from 1 to 100")
	case cfg.Interval < api.MinCheckpointInterval || cfg.Interval > api.MaxCheckpointInterval:
		return Plan{}, errors.New("--interval must be from 1s to 24h")
	}
	regions, err := cfg.Admin.Status(ctx)
	if err != nil {
		return Plan{}, err
	}
	i := slices.IndexFunc(regions, func(r api.RegionStatus) bool {
		return cfg.Region == "" || r.Name == api.RegionName(cfg.Region)
	})
	if i < 0 {
		return Plan{}, fmt.Errorf("there is no region %.80q; `skerry status` lists them", cfg.Region)
	}
	region := regions[i]
	// A second fault beside a real one could take the federation's majority.
	for _, r := range regions {
		targetIsDown := r.Name == region.Name && !r.Healthy
		if r.Leader == "" || !r.Leased || targetIsDown {
			return Plan{}, fmt.Errorf("region %s is not well, so this is no time for a drill; see `skerry status`", r.Name)
		}
	}
	plan := Plan{
		Drill:        cfg.Name,
		Region:       region.Name,
		LimitSeconds: cfg.Limit.Seconds(),
		position:     region.Position,
		leader:       region.Leader,
	}
	switch cfg.Name {
	case api.FaultNodeLoss:
		plan.Node = cmp.Or(cfg.Node, busiest(region.Nodes))
	case RollingRestart:
		err := plan.planRestarts(ctx, cfg)
		return plan, err
	}
	if plan.FaultPlan, err = cfg.Admin.InjectFault(ctx, plan.fault(true)); err != nil {
		return Plan{}, err
	}
	plan.Live = cfg.Live || plan.DevDir == "" || !dev.Runs(plan.DevDir)
	plan.Fault = plan.describe()
	return plan, nil
}

func busiest(nodes []api.NodeStatus) (name string) {
	var most uint32
	for _, node := range nodes {
		if !node.Reachable || node.Draining {
			continue
		}
		if name == "" || node.Assigned > most {
			name, most = node.Name, node.Assigned
		}
	}
	return name
}

// A run is a drill under way.
type run struct {
	Config
	plan  Plan
	began time.Time

	canaries []*canary // the durable ones come first
	// These are seconds since began.
	faultAt, healAt float64

	mu       sync.Mutex
	calls    []Call
	timeline []Moment
}

func (r *run) now() float64 { return time.Since(r.began).Round(time.Millisecond).Seconds() }

// note adds an entry to the timeline, and returns its time.
func (r *run) note(format string, args ...any) float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := Moment{Seconds: r.now(), What: fmt.Sprintf(format, args...)}
	r.timeline = append(r.timeline, m)
	fmt.Fprintf(r.Progress, "%6.1f s  %s\n", m.Seconds, m.What)
	return m.Seconds
}

// Run carries out a plan. It returns an error only if it could not; the report says whether the drill passed.
func Run(ctx context.Context, cfg Config, plan Plan) (Report, error) {
	r := &run{Config: cfg, plan: plan, began: time.Now()}
	defer r.killCanaries(ctx)
	if err := r.startCanaries(ctx); err != nil {
		return Report{}, fmt.Errorf("starting the canaries: %w", err)
	}
	stopLoad := r.startLoad(ctx)
	defer stopLoad()
	sleep(ctx, lull)
	if err := r.checkpoint(ctx); err != nil {
		return Report{}, fmt.Errorf("checkpointing the canaries: %w", err)
	}
	sleep(ctx, lull)
	if err := r.injectAndHeal(ctx); err != nil {
		return Report{}, err
	}
	whole := r.await(ctx, returnTimeout, func() bool { return r.isWhole(ctx) })
	if whole {
		r.note("the deployment is whole again")
	}
	sleep(ctx, lull)
	stopLoad()
	return r.report(ctx, whole), ctx.Err()
}

// injectAndHeal applies the fault, waits for the canaries to recover, and heals the fault.
func (r *run) injectAndHeal(ctx context.Context) error {
	if r.Name == RollingRestart {
		return r.restartEach(ctx)
	}
	if err := r.inject(ctx); err != nil {
		return errors.Join(fmt.Errorf("applying the fault: %w", err), r.heal(ctx))
	}
	r.faultAt = r.note("fault: %s", r.plan.Fault)
	recovered := r.await(ctx, r.Limit, func() bool { return r.hasRecovered(ctx) })
	if recovered && r.hasGateway() {
		r.note("every durable canary answers")
	}
	if r.plan.Live && r.Name != api.FaultEvacuate { // a live fault cannot be healed, and ends at its limit
		sleep(ctx, r.Limit-time.Duration((r.now()-r.faultAt)*float64(time.Second)))
	}
	r.healAt = r.note("healing the fault")
	return errors.Join(r.heal(ctx), ctx.Err())
}

// hasGateway reports whether any gateway answers during the fault.
func (r *run) hasGateway() bool { return r.Name != api.FaultGatewayLoss || r.Spare != nil }

// region returns the status of the drill's region, or an empty one.
func (r *run) region(ctx context.Context) (status api.RegionStatus) {
	regions, _ := r.Admin.Status(ctx) // the fault may be the gateway's
	if i := slices.IndexFunc(regions, func(s api.RegionStatus) bool { return s.Name == r.plan.Region }); i >= 0 {
		return regions[i]
	}
	return status
}

func (r *run) hasRecovered(ctx context.Context) bool {
	switch r.Name {
	case api.FaultGatewayLoss:
		if r.Spare == nil { // nothing can answer until it is back
			return r.now() > r.faultAt+lull.Seconds()
		}
	case api.FaultLeaderLoss:
		if leader := r.region(ctx).Leader; leader == "" || leader == r.plan.leader {
			return false
		}
	case api.FaultEvacuate:
		status := r.region(ctx)
		stillMoving := len(status.Stuck) < min(int(status.Sandboxes), api.MaxStuck)
		if !status.Draining || stillMoving {
			return false
		}
	}
	return haveAnswered(r.durableCanaries(), r.faultAt+lull.Seconds())
}

func (r *run) isWhole(ctx context.Context) bool {
	status := r.region(ctx)
	isBack := func(n api.NodeStatus) bool { return n.Name == r.plan.Node && n.Reachable }
	nodeIsBack := r.plan.Node == "" || slices.ContainsFunc(status.Nodes, isBack)
	return status.Healthy && status.Leased && nodeIsBack && haveAnswered(r.canaries, r.healAt)
}

func (r *run) await(ctx context.Context, limit time.Duration, ok func() bool) bool {
	deadline := time.Now().Add(limit)
	for !ok() {
		if time.Now().After(deadline) || ctx.Err() != nil {
			return false
		}
		sleep(ctx, pollInterval)
	}
	return true
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
