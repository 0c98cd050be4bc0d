package lifecycle

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/expiry"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/timelines"
)

// Resume extends a running sandbox's life, and brings a paused one back.
func (p *Pauser) Resume(ctx context.Context, req *schedulerpb.ResumeRequest) (*schedulerpb.ResumeResponse, error) {
	if req.ForTraffic && req.Ref != nil { // the gateway has checked that the caller may reach it
		req.Ref.Tenant = p.term.Record.Get(req.Ref.Id).GetTenant()
	}
	s, err := p.lease.FindAvailable(req.Ref)
	if err != nil {
		return nil, err
	}
	reply, err := p.resume(ctx, s, req)
	if err != nil {
		return nil, err
	}
	return p.acknowledge(ctx, reply)
}

func (p *Pauser) resume(
	ctx context.Context, s *state.Sandbox, req *schedulerpb.ResumeRequest,
) (*schedulerpb.ResumeResponse, error) {
	extend := func() (*schedulerpb.ResumeResponse, error) {
		extended, err := p.term.Update(extension(req.Ref.Id, req.TimeoutMs))
		return &schedulerpb.ResumeResponse{Sandbox: extended}, err
	}
	if s.Running() { // it need not wait behind a snapshot
		if reply, err := extend(); !errors.Is(err, state.ErrPaused) {
			return reply, err
		}
	}
	s, unlock, err := p.saver.Acquire(ctx, s.Id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if state.PhaseOf(s) != state.Paused { // to its user it runs, so it keeps its memory and its timeout
		if _, err := p.wakeIfSuspended(ctx, s); err != nil {
			return nil, err
		}
		return extend()
	}
	timeoutMs := req.TimeoutMs
	if req.ForTraffic {
		if !s.WakesOnTraffic() {
			return nil, state.ErrPaused
		}
		timeoutMs = expiry.OwnTimeoutMs(s)
	}
	place := &nodepb.Place{From: s.Saved, PausedEpoch: s.Epoch, Reboot: req.Reboot, BypassPool: req.BypassPool}
	return p.replacer.Replace(ctx, s, place, timeoutMs)
}

// Rollback replaces a sandbox's state with a snapshot's. The sandbox stays as it is until its new
// copy has started.
func (p *Pauser) Rollback(ctx context.Context, req *schedulerpb.RollbackRequest) (*schedulerpb.ResumeResponse, error) {
	s, err := p.lease.FindAvailable(req.Ref)
	if err != nil {
		return nil, err
	}
	if err := copies.CheckNoGPUs(s, "be rolled back"); err != nil {
		return nil, err
	}
	s, unlock, err := p.saver.Acquire(ctx, s.Id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	snapshot := p.term.Record.GetSnapshot(s.Tenant, req.SnapshotId)
	pin, ok := p.store.Pins.PinStored(snapshot.GetSaved())
	if !ok {
		return nil, failure.Errorf(failure.Conflict,
			"snapshot %s is not in the sandbox's region, %s", req.SnapshotId, p.term.Region)
	}
	defer pin.Release()
	if err := p.checkRollback(s, snapshot); err != nil {
		return nil, err
	}
	from := snapshot.Saved
	if snapshot.SandboxId != s.Id { // its position is in another timeline
		from = proto.CloneOf(from)
		from.Position = nil
	}
	p.timelines.Conclude(ctx, s)
	return p.goBack(ctx, s, from, snapshot.Mounted)
}

// Rewind is Rollback, to the checkpoint of a step in the sandbox's own timeline.
func (p *Pauser) Rewind(ctx context.Context, req *schedulerpb.RewindRequest) (*schedulerpb.ResumeResponse, error) {
	s, err := p.lease.FindAvailable(req.Ref)
	if err != nil {
		return nil, p.timelines.ExplainEnded(req.Ref, err)
	}
	if err := timelines.CheckOn(s); err != nil {
		return nil, err
	}
	s, unlock, err := p.saver.Acquire(ctx, s.Id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if s.Running() && p.nodes.IsUnreachable(s.Node) { // its copy could not be stopped
		return nil, errUnreachable(s)
	}
	checkpoint, err := p.timelines.Checkpoint(ctx, s, req.Step, true)
	if err != nil {
		return nil, err
	}
	defer checkpoint.Pin.Release()
	return p.goBack(ctx, s, checkpoint.Saved, false)
}

// goBack replaces a sandbox's copy with one of an earlier state. The caller holds the Sandbox lock.
func (p *Pauser) goBack(
	ctx context.Context, s *state.Sandbox, from *nodepb.Saved, hadMounts bool,
) (*schedulerpb.ResumeResponse, error) {
	place := &nodepb.Place{From: from, ReplacesEpoch: s.Epoch, Volumes: p.volumes.Resolve(nil, hadMounts)}
	reply, err := p.replacer.Replace(ctx, s, place, expiry.OwnTimeoutMs(s))
	if err != nil {
		return nil, err
	}
	return p.acknowledge(ctx, reply)
}

func (p *Pauser) checkRollback(s *state.Sandbox, snapshot *state.Snapshot) error {
	if snapshot.Saved.GetSpec().IsIsolate() != api.IsIsolate(s.Runtime) {
		return failure.Errorf(failure.Conflict,
			"an isolate and a Linux sandbox cannot take each other's snapshots; create a sandbox from the snapshot")
	}
	if snapshot.Regions != "" && snapshot.Regions != s.Metadata[api.MetadataRegions] {
		return failure.Errorf(failure.Conflict,
			"the snapshot has %s %q, and can replace only a sandbox that has the same", api.MetadataRegions, snapshot.Regions)
	}
	if s.Running() && p.nodes.IsUnreachable(s.Node) { // its copy could not be stopped
		return errUnreachable(s)
	}
	// Another sandbox's data must not come into one that may reach more.
	if snapshot.SandboxId != s.Id && !s.Network.GetEgress().IsWithin(snapshot.Network.GetEgress()) {
		return failure.Errorf(failure.Conflict,
			"the snapshot is of a sandbox whose network was restricted, and this one may reach more; "+
				"give it the same policy first, or create a sandbox from the snapshot")
	}
	return nil
}

func (p *Pauser) acknowledge(
	ctx context.Context, reply *schedulerpb.ResumeResponse,
) (*schedulerpb.ResumeResponse, error) {
	s, err := p.durability.Acknowledge(ctx, reply.Sandbox)
	if err != nil {
		return nil, err
	}
	reply.Sandbox = s
	return reply, nil
}
