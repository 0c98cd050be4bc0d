package scheduler

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
)

// A move copies a sandbox while it runs, pauses it, and copies the little that has
// changed. Whatever fails from then on, the record has it in transit, and carryOn runs
// it again in the region that has its title.

const (
	// moveTimeout is as long as a node gives a job, and less than a gateway waits.
	moveTimeout = 20 * time.Minute
	// While a copy ahead takes longer than quickCopy, what has changed meanwhile is copied
	// ahead too, up to maxCatchUps times.
	quickCopy   = time.Second
	maxCatchUps = 2
)

func (s *scheduler) Migrate(ctx context.Context, req *schedulerpb.MigrateRequest) (*schedulerpb.ResumeResponse, error) {
	l, sandbox, err := s.owned(req.Ref)
	switch {
	case err != nil:
		return nil, err
	case req.Region == s.cfg.Region.Name: // perhaps by an earlier attempt of this call
		return l.acknowledgeRun(ctx, &schedulerpb.ResumeResponse{Sandbox: sandbox}, s.log.Verify())
	case len(sandbox.Mounts) > 0:
		return nil, conflict("the sandbox cannot migrate: %v", errVolumesStay)
	case !l.allows(sandbox, req.Region):
		return nil, conflict("the sandbox may not be in region %s: see its skerry.regions, and its tenant's regions", req.Region)
	case !l.mayAskFederation():
		return nil, errNoTitles
	}
	if sandbox, err = l.acquire(ctx, sandbox.Id); err != nil {
		return nil, rpcError(err)
	}
	defer l.busy.unlock(sandbox.Id)
	reply, err := l.moveFor(ctx, sandbox, []string{req.Region}, false)
	return reply, rpcError(err)
}

// A leg is where a move leads: to another region, or else to a node of this one.
type leg struct {
	region string
	node   string
	// base is what was copied ahead, as it is known there.
	base *nodepb.Saved
}

// move takes a sandbox to the first of some regions that has it, where "" stands for
// another node of this one. It does not stop halfway for a caller who has left. The
// caller holds the sandbox in busy.
func (l *leader) move(s *state.Sandbox, regions []string, ignoreQuota bool) (*schedulerpb.ResumeResponse, error) {
	return l.moveFor(l.ctx, s, regions, ignoreQuota)
}

// moveFor is move, as a part of the request that caller belongs to.
func (l *leader) moveFor(caller context.Context, s *state.Sandbox, regions []string, ignoreQuota bool) (*schedulerpb.ResumeResponse, error) {
	ctx, cancel := context.WithTimeout(telemetry.Carry(l.ctx, caller), moveTimeout)
	defer cancel()
	began := time.Now()
	ahead, err := l.saveHeld(ctx, s, &nodepb.Capture{Purpose: nodepb.Capture_PURPOSE_CHECKPOINT})
	if err != nil {
		return nil, err
	}
	defer ahead.unpin()
	var to leg
	for _, region := range regions {
		to = leg{region: region}
		if to.base, err = l.sendAhead(ctx, s, ahead.Saved, &to, ignoreQuota); err == nil {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	if s.Paused() {
		return l.handOver(ctx, s, to.region, to.base)
	}
	if to.region != "" && s.Ownership == nil {
		if err := l.withTitle(ctx, s.Id, func(s *state.Sandbox) error { return l.claim(ctx, s) }); err != nil {
			return nil, err
		}
	}

	for i := 0; i < maxCatchUps && time.Since(began) > quickCopy; i++ {
		began = time.Now()
		unpin, err := l.catchUp(ctx, s, &to)
		if err != nil {
			return nil, err
		}
		defer unpin()
	}

	id := s.Id
	defer l.carryOn(id) // unless it has left
	s, err = l.beginPause(s, &nodepb.Capture{Moving: true, TrustChunks: true}, 0)
	if err != nil {
		return nil, err
	}
	if s, err = l.finishPause(ctx, s); err != nil {
		return nil, err
	}
	there, err := l.sendAhead(ctx, s, s.Saved, &to, true)
	if err != nil {
		return nil, err
	}
	if to.region == "" {
		return l.runAgain(ctx, s, to.node)
	}
	return l.handOver(ctx, s, to.region, there)
}

// catchUp sends another checkpoint ahead, which becomes the leg's base. Call unpin after the move.
func (l *leader) catchUp(ctx context.Context, s *state.Sandbox, to *leg) (unpin func(), _ error) {
	ahead, err := l.saveHeld(ctx, s, &nodepb.Capture{Purpose: nodepb.Capture_PURPOSE_CHECKPOINT, TrustChunks: true})
	if err != nil {
		return nil, err
	}
	to.base, err = l.sendAhead(ctx, s, ahead.Saved, to, true)
	if err != nil {
		ahead.unpin()
		return nil, err
	}
	return ahead.unpin, nil
}

// sendAhead makes a snapshot ready to restore where a leg leads.
func (l *leader) sendAhead(ctx context.Context, s *state.Sandbox, saved *nodepb.Saved, to *leg, ignoreQuota bool) (*nodepb.Saved, error) {
	if to.region != "" {
		return l.copyTo(ctx, to.region, &schedulerpb.ReceiveRequest{
			Sandbox: s, Saved: saved, ToRun: !s.Asleep(), Base: to.base, TrustChunks: to.base != nil, IgnoreQuota: ignoreQuota,
		})
	}
	to.node = cmp.Or(to.node, l.findNode(s.Tenant, saved))
	if to.node == "" {
		return nil, unavailable("no other node of region %s can take it", l.cfg.Region.Name)
	}
	if err := l.parts().equip(ctx, to.node, saved); err != nil {
		return nil, err
	}
	return saved, l.unpack(ctx, to.node, &nodepb.StoredRef{Tenant: s.Tenant, Id: saved.Id}, to.base.GetId())
}

// handOver gives a paused sandbox to a region. there is its pause in that region's
// store. If that is nil, the region is the standby, and goes on from its checkpoint.
func (l *leader) handOver(ctx context.Context, paused *state.Sandbox, region string, there *nodepb.Saved) (*schedulerpb.ResumeResponse, error) {
	left := false
	err := l.withTitle(ctx, paused.Id, func(s *state.Sandbox) (err error) {
		if s.Ownership == nil {
			if s, err = l.changeTitle(ctx, s, l.cfg.Region.Name, ""); err != nil {
				return err
			}
		}
		if s, err = l.markCustody(s, func(c *schedulerpb.OwnershipState) { c.Leaving = true }); err != nil {
			return err
		}
		if _, err = callPeer(ctx, l, region, l.partingReplica(s, there), schedulerpb.SchedulerClient.Hold); err == nil {
			_, err = l.changeTitle(ctx, s, region, "")
			left = errors.Is(err, state.ErrNotFound) && l.record.Tombstone(s.Id).GetLeft()
			if left {
				l.notify(s.Ownership.Standby, s.Id)
				return nil
			}
		}
		if now := l.record.Get(s.Id); now.GetOwnership().GetLeaving() {
			_ = l.claim(ctx, now) // or tend does
		}
		return cmp.Or(err, state.ErrConflict)
	})
	if !left {
		return nil, err
	}
	reply, err := callPeer(ctx, l, region, &schedulerpb.RouteRequest{Id: paused.Id}, schedulerpb.SchedulerClient.Review)
	if err != nil || reply.Sandbox == nil {
		return nil, elsewhere("it has left, and its arrival is not confirmed")
	}
	return reply, nil
}

func (l *leader) partingReplica(s *state.Sandbox, there *nodepb.Saved) *state.Replica {
	if there != nil {
		checkpoint := &schedulerpb.Checkpoint{Id: s.Saved.GetId(), TakenUnixMs: s.PausedUnixMs}
		checkpoint = cmp.Or(s.Durability.GetLast(), checkpoint).Bare()
		checkpoint.Saved = there
		return l.replicaOf(s, checkpoint)
	}
	safe, replica := s.Durability.Safe, l.replicaOf(s, nil)
	replica.Sandbox.Epoch = safe.GetEpoch()
	if len(s.Events) > 0 && safe.GetId() != s.Durability.Last.GetId() {
		replica.Sandbox.Events[len(s.Events)-1].Checkpoint = safe
	}
	return replica
}

// runAgain starts a sandbox that is in transit, on a node that has it unpacked if there is one.
func (l *leader) runAgain(ctx context.Context, s *state.Sandbox, node string) (*schedulerpb.ResumeResponse, error) {
	from := proto.CloneOf(s.Saved)
	from.Node = cmp.Or(node, from.Node)
	return l.replace(ctx, s, &nodepb.Place{From: from, PausedEpoch: s.Epoch}, 0)
}

// carryOn runs a sandbox that is in transit, here if it can. The caller holds it in busy.
func (l *leader) carryOn(id string) {
	s := l.record.Get(id)
	if !s.Paused() || !s.InTransit || l.checkHeld(s) != nil {
		return
	}
	ctx, cancel := context.WithTimeout(l.ctx, moveTimeout)
	defer cancel()
	// A scheduler that has just started may only not have heard its nodes yet.
	if l.findNode(s.Tenant, s.Saved) == "" && time.Since(l.began) > placement.QuietAfter && l.mayAskFederation() {
		l.sendAway(ctx, s)
	}
	var err error
	s = l.record.Get(id)
	if s.Paused() && l.checkHeld(s) == nil {
		_, err = l.runAgain(ctx, s, "")
	}
	if err != nil && l.ctx.Err() == nil {
		l.cfg.Logger.Warn("starting a sandbox that is in transit; it is tried again", "sandbox", id, "error", err)
	}
	l.cares.edit(id, func(c *care) { c.moving = setbackOf(err) })
}

// sendAway hands over a sandbox in transit that no node here can run.
func (l *leader) sendAway(ctx context.Context, s *state.Sandbox) {
	if len(l.members()) == 0 { // so nothing can be read from the store
		if l.standbyCanRun(s) && len(s.Events) > 0 && s.Events[len(s.Events)-1].Checkpoint.GetId() == s.Durability.Last.GetId() {
			_, _ = l.handOver(ctx, s, s.Ownership.Standby, nil)
		}
		return
	}
	unpin, ok := l.pinStored(s.Saved)
	if !ok {
		return
	}
	defer unpin()
	for _, region := range l.destinations(s) {
		if there, err := l.sendAhead(ctx, s, s.Saved, &leg{region: region}, true); err == nil {
			_, _ = l.handOver(ctx, s, region, there)
			return
		}
	}
}
