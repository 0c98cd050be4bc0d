// Package builds sees the builds of tenants' templates through, and tells nodes of their results.
// A build's state is in the directory, and its recipe and its log are on its node, so any leader
// of that node's region can carry on with it. A node marks a build as queued if it is busy, and the
// leader gives the queued builds their turns (queue.go).
package builds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// maxSilence is how long a running build's node may be out of reach.
	maxSilence = 30 * time.Second
	// maxAbsence is the same for a queued build, which outlasts a reboot.
	maxAbsence = 10 * time.Minute
	// recipeWait allows for uploading a build's files.
	recipeWait = 6 * time.Hour
)

// Egress gives builds their network.
type Egress interface {
	// Config returns nil if the tenant is not known.
	Config(tenant string, network *networkpb.Network) *networkpb.EgressConfig
}

// Images brings the image that a build starts from.
type Images interface {
	// Await returns nil once the region's store has an image, which may be nil.
	Await(ctx context.Context, image *directorypb.Image) error
}

// A Runner is one term's. It is safe for concurrent use.
type Runner struct {
	term   *term.Term
	nodes  *nodes.Client
	egress Egress
	images Images
}

// NewRunner returns a Runner.
func NewRunner(t *term.Term, client *nodes.Client, network Egress, images Images) *Runner {
	return &Runner{term: t, nodes: client, egress: network, images: images}
}

// describe returns a build as a node needs it, or nil if its tenant is not known.
func (r *Runner) describe(t *directorypb.OwnTemplate, b *directorypb.Build) *nodepb.Built {
	config := r.egress.Config(t.Tenant, nil)
	if config == nil {
		return nil
	}
	return &nodepb.Built{Template: &directorypb.Template{Id: b.Id, Spec: b.Spec}, Tenant: t.Tenant, EgressConfig: config}
}

// Find returns a build of a tenant's template as a node needs it, or nil if the directory lacks it.
func (r *Runner) Find(tenant, template, buildID string) *nodepb.Built {
	t := r.term.Directory.Templates().Get(tenant, template)
	b := t.Tagged(buildID)
	if b == nil {
		return nil
	}
	return r.describe(t, b)
}

// Pooled returns the builds that a node is to keep warm copies of.
func (r *Runner) Pooled(directory *directorypb.Directory, node *nodepb.Report) (pooled []*nodepb.Built) {
	isMicroVM := node.GetPlatform().GetRuntime() == nodepb.Firecracker
	for t := range r.term.Directory.Templates().Pooled() {
		b := t.Tagged(directorypb.DefaultTag)
		suitsNode := isMicroVM || !directory.Tenants[t.Tenant].GetMicrovmOnly()
		if b.GetPoolSize() == 0 || !suitsNode || !directory.Allows(t.Tenant, nil, r.term.Region) {
			continue
		}
		if built := r.describe(t, b); built != nil {
			built.Template.PoolSize = b.PoolSize
			pooled = append(pooled, built)
		}
	}
	return pooled
}

// A dispatcher is the state of Run.
type dispatcher struct {
	*Runner
	workers *term.Workers // the nodes' slots bound them
	turns   turns
	queued  map[string]task      // by the build's ID, as of the last pass
	absent  map[string]time.Time // since when each node that has builds has been out of reach
	swept   time.Time            // when dropUnused last looked
}

// Run runs the region's builds until the term ends.
func (r *Runner) Run() {
	d := &dispatcher{Runner: r, workers: r.term.NewWorkers(term.Unlimited), turns: turns{last: map[string]uint64{}}}
	for {
		changed := r.term.Directory.Changed()
		templates := r.term.Directory.Templates()
		d.dispatch(templates)
		d.dropAbandoned(templates)
		d.dropUnused(templates)
		if !r.term.SleepUntil(changed, time.Second) {
			return
		}
	}
}

func (d *dispatcher) dispatch(templates *directorypb.TemplateSet) {
	byNode := map[string][]task{}
	queued := map[string]task{}
	for t, b := range templates.Builds(directorypb.Build_STATE_BUILDING) {
		if b.Region != d.term.Region {
			continue
		}
		byNode[b.Node] = append(byNode[b.Node], task{t, b})
		if b.Queued {
			queued[b.Id] = task{t, b}
		} else {
			d.workers.Try(b.Id, func() { d.build(t, b) })
		}
	}
	for id, left := range d.queued {
		if _, stays := queued[id]; !stays { // its node has to hear if it was cancelled
			d.workers.Try(id, func() { d.build(left.template, left.build) })
		}
	}
	d.queued = queued

	var admitted []task
	absent := map[string]time.Time{}
	for name, tasks := range byNode {
		node := d.nodes.Fleet.Node(name)
		if node.Reachable && !node.Report.Stopping {
			admitted = append(admitted, d.turns.next(tasks, nodepb.BuildSlots(int(node.Report.CpuMillis/1000)))...)
		} else {
			absent[name] = cmp.Or(d.absent[name], time.Now())
		}
	}
	d.absent = absent
	// The next pass has to see these, or it would give the same slots away again.
	term.ForEach(admitted, func(_ int, t task) {
		d.apply(t.template, t.build, &directorypb.TemplateChange{Kind: &directorypb.TemplateChange_Dequeue{Dequeue: true}})
	})
}

// dropAbandoned ends the builds that have waited too long for their recipe, their turn or their node.
func (d *dispatcher) dropAbandoned(templates *directorypb.TemplateSet) {
	fail := func(t *directorypb.OwnTemplate, b *directorypb.Build, format string, args ...any) {
		d.workers.Try(b.Id, func() { d.finish(t, b, &directorypb.Outcome{Failure: fmt.Sprintf(format, args...)}) })
	}
	for _, queued := range d.queued {
		t, b := queued.template, queued.build
		switch since, isAbsent := d.absent[b.Node]; {
		case isAbsent && time.Since(since) > maxAbsence:
			fail(t, b, "node %s, where the build was queued, has become unreachable; build again", b.Node)
		case time.Since(time.UnixMilli(b.CreatedUnixMs)) > nodepb.MaxQueued:
			fail(t, b, "the build has not had its turn within %s; build again, or add nodes", nodepb.MaxQueued)
		}
	}
	for t, b := range templates.Builds(directorypb.Build_STATE_WAITING) {
		switch {
		case b.Region != d.term.Region || time.Since(time.UnixMilli(b.CreatedUnixMs)) < recipeWait:
		case b.KeepMs == 0: // a voter of release 33eca20 may be left, and could not read a withdrawal
			fail(t, b, "the build was never started")
		default:
			withdraw := &directorypb.TemplateChange{Kind: &directorypb.TemplateChange_Withdraw{Withdraw: true}}
			d.workers.Try(b.Id, func() { d.apply(t, b, withdraw) })
		}
	}
}

func (r *Runner) build(t *directorypb.OwnTemplate, b *directorypb.Build) {
	if outcome := r.awaitOutcome(t, b); outcome != nil {
		r.finish(t, b, outcome)
	}
}

// awaitInputs returns once the store has the images that a build reads.
func (r *Runner) awaitInputs(b *directorypb.Build) error {
	for _, image := range b.Inputs() {
		if err := r.images.Await(r.term.Context(), image); err != nil {
			return err
		}
	}
	return nil
}

// awaitOutcome returns nil if the build has been cancelled, or the term is over.
func (r *Runner) awaitOutcome(t *directorypb.OwnTemplate, b *directorypb.Build) *directorypb.Outcome {
	ctx := r.term.Context()
	for heard := time.Now(); time.Since(heard) < maxSilence; {
		current := r.term.Directory.Templates().Get(t.Tenant, t.Name).Build(b.Id)
		isCancelled := current.GetState() != directorypb.Build_STATE_BUILDING
		run := &nodepb.RunBuild{Built: r.describe(t, b), Base: b.Base, Cancel: isCancelled}
		command := &nodepb.Command{Kind: &nodepb.Command_RunBuild{RunBuild: run}}
		if isCancelled {
			// If this is lost, the node gives the build up when nobody asks about it.
			_, _ = r.nodes.Send(ctx, b.Node, command, nodes.SlowTimeout)
			return nil
		}
		// Only nodes read the store. Until the build's has reported, an image may only seem to be missing.
		hasReported := r.nodes.HasStore(r.nodes.Fleet.Node(b.Node))
		switch err := r.awaitInputs(b); {
		case err == nil || r.term.IsOver():
		case hasReported:
			return &directorypb.Outcome{Failure: fmt.Sprintf("a template that it reads: %v", err), FailedStep: "base"}
		default:
			r.term.Sleep(term.Tick)
			continue
		}
		reply, err := r.nodes.Send(ctx, b.Node, command, nodes.SlowTimeout)
		switch {
		case errors.Is(err, raftlog.ErrNotLeader):
			return nil
		case err != nil, reply.Outcome == nodepb.Outcome_OUTCOME_BUSY:
			r.term.Sleep(term.Tick)
		case reply.Outcome == nodepb.Outcome_OUTCOME_STARTING:
			heard = time.Now()
		case reply.Build != nil:
			return reply.Build
		default:
			return &directorypb.Outcome{Failure: fmt.Sprintf("node %s: %s", b.Node, reply.Detail)}
		}
	}
	lost := fmt.Sprintf("node %s, which ran the build, has become unreachable; build again", b.Node)
	return &directorypb.Outcome{Failure: lost}
}

// finish records an outcome. If that fails, Run asks the node again, which remembers it.
func (r *Runner) finish(t *directorypb.OwnTemplate, b *directorypb.Build, outcome *directorypb.Outcome) {
	r.apply(t, b, &directorypb.TemplateChange{Kind: &directorypb.TemplateChange_Finish{Finish: outcome}})
}

// apply asks for a change to a template, or to a build of it. If that fails,
// the directory still shows Run that it is needed.
func (r *Runner) apply(t *directorypb.OwnTemplate, b *directorypb.Build, change *directorypb.TemplateChange) {
	change.Tenant = t.Tenant
	change.Name = t.Name
	change.BuildId = b.GetId()
	change.NowUnixMs = time.Now().UnixMilli()
	_ = r.term.Directory.Apply(r.term.Context(), &directorypb.Change{Kind: &directorypb.Change_Template{Template: change}})
}
