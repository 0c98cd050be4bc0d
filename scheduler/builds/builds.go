// Package builds sees the builds of tenants' templates through, and tells nodes of their results.
// A build's state is in the directory, and its recipe and its log are on its node, so any leader
// of that node's region can carry on with it.
package builds

import (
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
	maxBuilds = 256
	// maxSilence is how long a build's node may be out of reach.
	maxSilence = 30 * time.Second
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

// Run runs the region's builds until the term ends.
func (r *Runner) Run() {
	workers := r.term.NewWorkers(maxBuilds)
	for {
		changed := r.term.Directory.Changed()
		templates := r.term.Directory.Templates()
		for t, b := range templates.Builds(directorypb.Build_STATE_BUILDING) {
			if b.Region == r.term.Region {
				workers.Try(b.Id, func() { r.build(t, b) })
			}
		}
		for t, b := range templates.Builds(directorypb.Build_STATE_WAITING) {
			if b.Region == r.term.Region && time.Since(time.UnixMilli(b.CreatedUnixMs)) > recipeWait {
				workers.Try(b.Id, func() { r.finish(t, b, &directorypb.Outcome{Failure: "the build was never started"}) })
			}
		}
		if !r.term.SleepUntil(changed, time.Second) {
			return
		}
	}
}

func (r *Runner) build(t *directorypb.OwnTemplate, b *directorypb.Build) {
	if outcome := r.awaitOutcome(t, b); outcome != nil {
		r.finish(t, b, outcome)
	}
}

// awaitOutcome returns nil if the build has been cancelled, or the term is over.
func (r *Runner) awaitOutcome(t *directorypb.OwnTemplate, b *directorypb.Build) *directorypb.Outcome {
	ctx := r.term.Context()
	for heard := time.Now(); time.Since(heard) < maxSilence; {
		current := r.term.Directory.Templates().Get(t.Tenant, t.Name).Build(b.Id)
		isCancelled := current.GetState() != directorypb.Build_STATE_BUILDING
		run := &nodepb.RunBuild{Built: r.describe(t, b), Base: b.Base, Cancel: isCancelled}
		if err := r.images.Await(ctx, b.Base); err != nil && !r.term.IsOver() && !isCancelled {
			return &directorypb.Outcome{Failure: fmt.Sprintf("the template that it starts from: %v", err), FailedStep: "base"}
		}
		command := &nodepb.Command{Kind: &nodepb.Command_RunBuild{RunBuild: run}}
		reply, err := r.nodes.Send(ctx, b.Node, command, nodes.SlowTimeout)
		switch {
		case isCancelled, errors.Is(err, raftlog.ErrNotLeader):
			return nil
		case err != nil:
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
	change := &directorypb.TemplateChange{
		Tenant:    t.Tenant,
		Name:      t.Name,
		BuildId:   b.Id,
		NowUnixMs: time.Now().UnixMilli(),
		Kind:      &directorypb.TemplateChange_Finish{Finish: outcome},
	}
	_ = r.term.Directory.Apply(r.term.Context(), &directorypb.Change{Kind: &directorypb.Change_Template{Template: change}})
}
