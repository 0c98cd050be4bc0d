package scheduler

import (
	"context"
	"errors"
	"fmt"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/consensus/raftlog"
)

// A build's state is in the directory, and its recipe and its log are on its node.
// The leader of that node's region sees it through, so any leader can carry on.

const (
	maxBuilds = 256
	// buildSilence is how long a build's node may be out of reach.
	buildSilence = 30 * time.Second
	// recipeWait allows for uploading a build's files.
	recipeWait = 6 * time.Hour
)

// built returns nil if the tenant's ceiling is not known.
func (l *leader) built(t *directorypb.OwnTemplate, b *directorypb.Build) *nodepb.Built {
	permit := l.permit(t.Tenant, nil)
	if permit == nil {
		return nil
	}
	return &nodepb.Built{Template: &directorypb.Template{Id: b.Id, Spec: b.Spec}, Tenant: t.Tenant, EgressConfig: permit}
}

// useTemplate tells a place of its template, and returns the shape. That is nil if the
// directory lacks it. buildID is empty for one of the operator's.
func (l *leader) useTemplate(place *nodepb.Place, buildID string) *directorypb.MachineSpec {
	directory := l.directory.Current()
	if buildID == "" {
		return directory.Templates[place.TemplateId].GetSpec()
	}
	t := directory.OwnTemplate(place.Tenant, place.TemplateId)
	if b := t.Tagged(buildID); b != nil {
		place.Built = l.built(t, b)
	}
	return place.Built.GetTemplate().GetSpec()
}

// pooled returns the builds that a node is to keep warm copies of.
func (l *leader) pooled(directory *directorypb.Directory, node *nodepb.Report) (pooled []*nodepb.Built) {
	for _, t := range directory.OwnTemplates {
		b, tenant := t.Tagged(directorypb.DefaultTag), directory.Tenants[t.Tenant]
		if b.GetPoolSize() == 0 || !directory.Allows(t.Tenant, nil, l.cfg.Region.Name) ||
			tenant.GetMicrovmOnly() && node.GetPlatform().GetRuntime() != nodepb.Firecracker {
			continue
		}
		if built := l.built(t, b); built != nil {
			built.Template.PoolSize, pooled = b.PoolSize, append(pooled, built)
		}
	}
	return pooled
}

// watchBuilds runs the builds of this region.
func (l *leader) watchBuilds() {
	running := l.newChores(maxBuilds)
	defer running.finish()
	for l.ctx.Err() == nil {
		changed, directory := l.directory.Changed(), l.directory.Current()
		for t, b := range directory.Builds(directorypb.Build_STATE_BUILDING) {
			if b.Region == l.cfg.Region.Name {
				running.try(b.Id, func() { l.finishBuild(t, b, l.runBuild(t, b)) })
			}
		}
		for t, b := range directory.Builds(directorypb.Build_STATE_WAITING) {
			if b.Region == l.cfg.Region.Name && time.Since(time.UnixMilli(b.CreatedUnixMs)) > recipeWait {
				running.try(b.Id, func() { l.finishBuild(t, b, &directorypb.Outcome{Failure: "the build was never started"}) })
			}
		}
		select {
		case <-l.ctx.Done():
		case <-changed:
		case <-time.After(time.Second):
		}
	}
}

// runBuild returns nil if it is no longer this leader's concern.
func (l *leader) runBuild(t *directorypb.OwnTemplate, b *directorypb.Build) *directorypb.Outcome {
	for heard := time.Now(); time.Since(heard) < buildSilence; {
		state := l.directory.Current().OwnTemplate(t.Tenant, t.Name).Build(b.Id).GetState()
		run := &nodepb.RunBuild{Built: l.built(t, b), Base: b.Base, Cancel: state != directorypb.Build_STATE_BUILDING}
		err := l.awaitImage(l.ctx, b.Base)
		if err != nil && l.ctx.Err() == nil && !run.Cancel {
			return &directorypb.Outcome{Failure: fmt.Sprintf("the template that it starts from: %v", err), FailedStep: "base"}
		}
		reply, err := l.send(b.Node, &nodepb.Command{Kind: &nodepb.Command_RunBuild{RunBuild: run}}, startingTimeout)
		switch {
		case run.Cancel || errors.Is(err, raftlog.ErrNotLeader):
			return nil
		case err != nil:
			l.sleep(tick)
		case reply.Outcome == nodepb.Outcome_OUTCOME_STARTING:
			heard = time.Now()
		case reply.Build != nil:
			return reply.Build
		default:
			return &directorypb.Outcome{Failure: fmt.Sprintf("node %s: %s", b.Node, reply.Detail)}
		}
	}
	return &directorypb.Outcome{Failure: fmt.Sprintf("node %s, which ran the build, has become unreachable; build again", b.Node)}
}

// finishBuild is repeated by watchBuilds if it fails. The node remembers the outcome.
func (l *leader) finishBuild(t *directorypb.OwnTemplate, b *directorypb.Build, outcome *directorypb.Outcome) {
	if outcome != nil {
		change := &directorypb.TemplateChange{
			Tenant: t.Tenant, Name: t.Name, BuildId: b.Id, NowUnixMs: time.Now().UnixMilli(), Kind: &directorypb.TemplateChange_Finish{Finish: outcome},
		}
		_ = l.change(l.ctx, &directorypb.Change{Kind: &directorypb.Change_Template{Template: change}})
	}
}

// change is not made during a drill that cuts the region off.
func (l *leader) change(ctx context.Context, change *directorypb.Change) error {
	if l.fault.IsCut() {
		return errors.New("the region is cut off")
	}
	return l.directory.Apply(ctx, change)
}
