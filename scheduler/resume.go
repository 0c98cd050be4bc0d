package scheduler

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/labels"
	"skerry.dev/skerry/scheduler/state"
)

// minOwnTimeout is the least time that a sandbox gets when it comes back and no
// timeout is named.
const minOwnTimeout = 5 * time.Minute

func ownTimeoutMs(sandbox *state.Sandbox) int64 {
	return max(sandbox.Lifecycle.GetTimeoutMs(), minOwnTimeout.Milliseconds())
}

func (s *scheduler) Resume(ctx context.Context, req *schedulerpb.ResumeRequest) (*schedulerpb.ResumeResponse, error) {
	if req.ForTraffic && req.Ref != nil { // the gateway has checked that the caller may reach it
		req.Ref.Tenant = s.record.Get(req.Ref.Id).GetTenant()
	}
	l, sandbox, err := s.owned(req.Ref)
	if err != nil {
		return nil, err
	}
	reply, err := l.resume(ctx, sandbox, req)
	return l.acknowledgeRun(ctx, reply, err)
}

// acknowledgeRun is acknowledge, for an answer that has a route.
func (l *leader) acknowledgeRun(ctx context.Context, reply *schedulerpb.ResumeResponse, err error) (*schedulerpb.ResumeResponse, error) {
	sandbox, err := l.acknowledge(ctx, reply.GetSandbox(), err)
	if err != nil {
		return nil, err
	}
	reply.Sandbox, reply.Route = sandbox, l.routeTo(sandbox)
	return reply, nil
}

func (l *leader) resume(ctx context.Context, sandbox *state.Sandbox, req *schedulerpb.ResumeRequest) (*schedulerpb.ResumeResponse, error) {
	extend := func() (*schedulerpb.ResumeResponse, error) {
		sandbox, err := l.setTimeout(req.Ref.Id, req.TimeoutMs, true)
		return &schedulerpb.ResumeResponse{Sandbox: sandbox}, err
	}
	if sandbox.Running() { // need not wait behind a snapshot
		if reply, err := extend(); !errors.Is(err, state.ErrPaused) {
			return reply, err
		}
	}
	sandbox, err := l.acquire(ctx, sandbox.Id)
	if err != nil {
		return nil, err
	}
	defer l.busy.unlock(sandbox.Id)
	timeoutMs := req.TimeoutMs
	switch {
	case sandbox.Running():
		return extend()
	case sandbox.Suspended: // to its user it runs, so neither its memory nor its timeout is given up
		if _, err := l.wake(ctx, sandbox); err != nil {
			return nil, err
		}
		return extend()
	case req.ForTraffic && !sandbox.WakesOnTraffic():
		return nil, state.ErrPaused
	case req.ForTraffic:
		timeoutMs = ownTimeoutMs(sandbox)
	}
	place := &nodepb.Place{From: sandbox.Saved, PausedEpoch: sandbox.Epoch, Reboot: req.Reboot, BypassPool: req.BypassPool}
	return l.replace(ctx, sandbox, place, timeoutMs)
}

// Rollback leaves the sandbox as it is until its replacement has started.
func (s *scheduler) Rollback(ctx context.Context, req *schedulerpb.RollbackRequest) (*schedulerpb.ResumeResponse, error) {
	l, _, err := s.owned(req.Ref)
	if err != nil {
		return nil, err
	}
	sandbox, err := l.acquire(ctx, req.Ref.Id)
	if err != nil {
		return nil, rpcError(err)
	}
	defer l.busy.unlock(sandbox.Id)
	snapshot := s.record.GetSnapshot(sandbox.Tenant, req.SnapshotId)
	unpin, ok := l.pinStored(snapshot.GetSaved())
	if !ok {
		return nil, conflict("snapshot %s is not in the sandbox's region, %s", req.SnapshotId, s.cfg.Region.Name)
	}
	defer unpin()
	switch {
	case snapshot.Regions != "" && snapshot.Regions != sandbox.Metadata[api.MetadataRegions]:
		return nil, conflict("the snapshot has %s %q, and can replace only a sandbox that has the same", api.MetadataRegions, snapshot.Regions)
	case sandbox.Running() && l.isUnreachable(sandbox.Node): // it could not be stopped
		return nil, errUnreachable(sandbox)
	}
	if err := checkRollbackPolicy(sandbox, snapshot); err != nil {
		return nil, err
	}
	place := &nodepb.Place{From: snapshot.Saved, ReplacesEpoch: sandbox.Epoch, Volumes: l.mountsFor(nil, snapshot.Mounted)}
	reply, err := l.replace(ctx, sandbox, place, ownTimeoutMs(sandbox))
	return l.acknowledgeRun(ctx, reply, err)
}

// newEpoch returns one that no leader has used, not even for a placement that failed.
func (l *leader) newEpoch(above uint64) uint64 {
	if epoch := l.term<<32 | uint64(l.epochs.Add(1)); epoch > above {
		return epoch
	}
	return above + 1 + rand.Uint64N(1<<28) // it has come from a region that has had more terms
}

// replace starts a new copy of a sandbox, makes that the sandbox, and stops the
// old one. timeoutMs counts if it was paused. The caller holds it in busy.
func (l *leader) replace(ctx context.Context, old *state.Sandbox, place *nodepb.Place, timeoutMs int64) (*schedulerpb.ResumeResponse, error) {
	place.Tenant, place.TemplateId, place.Durable = old.Tenant, old.TemplateId, old.Durable()
	place.Volumes = l.mountsFor(old.Mounts, place.Volumes != nil)
	o := l.newOffer(place)
	o.label = labels.OfSandbox(old, time.Now().UnixMilli())
	if old.InTransit || old.Suspended { // it was running, and must not be lost to a limit or a drain
		o.tenant = withoutQuotas(o.tenant)
		if l.findNode(old.Tenant, place.From) == "" {
			o.draining = nil
		}
	}
	if err := o.checkTenant(old.Id, place.From.GetSpec()); err != nil {
		return nil, err
	}
	for range maxPlacements {
		reservation, err := o.reserve(ctx)
		if err != nil {
			return nil, err
		}
		run := &statepb.Run{
			Id: old.Id, OldEpoch: old.Epoch, Epoch: l.newEpoch(old.Epoch), Node: reservation.Node, Runtime: reservation.Runtime,
			From: place.From, MaxSandboxes: o.tenant.GetMaxSandboxes(), MaxCpus: o.tenant.GetMaxCpus(), MaxMemoryMb: o.tenant.GetMaxMemoryMb(),
		}
		reply, err := o.ask(ctx, run.Id, run.Epoch, run.Node, reservation)
		if l.record.Get(old.Id) == nil && reply == nil {
			return nil, state.ErrNotFound
		}
		if err != nil {
			return nil, err
		}
		if reply == nil {
			continue
		}

		run.EndUnixMs = time.Now().UnixMilli() + timeoutMs
		sandbox, err := l.switchCopies(old, run, reply.FromPool)
		if err != nil {
			return nil, l.explainQuota(old.Tenant, err)
		}
		return &schedulerpb.ResumeResponse{Sandbox: sandbox, Resumed: old.Paused() && !old.Suspended, Thawed: reply.FromPool}, nil
	}
	return nil, o.gaveUp()
}

// switchCopies names a copy that has started. That gets its network once the old one has ended.
func (l *leader) switchCopies(old *state.Sandbox, run *statepb.Run, thawed bool) (*state.Sandbox, error) {
	if l.busy.lock(l.ctx, openingKey(run.Id)) != nil {
		return nil, raftlog.ErrNotLeader
	}
	defer l.busy.unlock(openingKey(run.Id))
	// The old copy's lease would overlap the new one's. If we fail after this, the
	// sandbox comes back from its checkpoint.
	if old.Durable() && old.Running() && l.stop(old.Node, stopOf(old)) != nodepb.Outcome_OUTCOME_DONE {
		l.stop(run.Node, &nodepb.Stop{SandboxId: run.Id, Epoch: run.Epoch})
		return nil, unavailable("the sandbox's node, %s, did not answer; try again", old.Node)
	}
	sandbox, err := l.update(&statepb.Entry{Kind: &statepb.Entry_Run{Run: run}})
	switch {
	case errors.Is(err, state.ErrQuota), errors.Is(err, state.ErrNotFound), errors.Is(err, state.ErrMoving):
		l.stop(run.Node, &nodepb.Stop{SandboxId: run.Id, Epoch: run.Epoch})
		return nil, err
	case err != nil: // it may have been committed
		return nil, err
	case old.Running():
		l.stop(old.Node, stopOf(old))
	case !thawed && old.Node != "": // this only frees memory, if it is still frozen there
		go l.stop(old.Node, stopOf(old))
	}
	if old.Saved != nil && old.Saved.Id != run.From.GetId() {
		l.garbage.notice()
	}
	l.grantSoon(run.Id)
	if sandbox.Durable() {
		l.lendNow(sandbox.Node)
	}
	return sandbox, nil
}
