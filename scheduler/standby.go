package scheduler

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/state"
)

// A region holds a replica before a title names it as the standby, and is told of each
// change before that is acknowledged. So a failover can undo nothing that was.

// An aim says when secure is done.
type aim int

const (
	// inBackground also looks for a nearer standby. Without any, it keeps one that is behind.
	inBackground aim = iota
	// forChange needs no more than that a failover could not undo the record. If no
	// standby can be told, the sandbox goes without one.
	forChange
	// forCheckpoint needs a standby with the last checkpoint, if the sandbox may have one.
	forCheckpoint
)

// copyKey is held in busy while a sandbox's checkpoint goes to a standby.
func copyKey(id string) string { return "copying " + id }

// acknowledge ends a call that has changed a sandbox, or failed with err.
func (l *leader) acknowledge(ctx context.Context, s *state.Sandbox, err error) (*state.Sandbox, error) {
	if err != nil || !s.Durable() {
		return s, rpcError(err)
	}
	switch err := l.secure(ctx, s.Id, forChange); {
	case errors.Is(err, errNoTitles):
		return nil, connect.NewError(schedulerpb.CodeInDoubt, errors.New("the change is on record, but a failover could still undo it"))
	case err != nil:
		return nil, rpcError(err)
	}
	// As this call left it, with what the standby holds now.
	secured, now := proto.CloneOf(s), cmp.Or(l.record.Get(s.Id), s)
	secured.Ownership, secured.Durability = now.Ownership, now.Durability
	return l.present(secured), nil
}

// hasSafeCopy reports whether the standby's checkpoint may stand for the sandbox. One
// from before a pause, a resume or a rollback would undo that.
func hasSafeCopy(s *state.Sandbox) bool {
	d := s.Durability
	return d.Safe != nil && d.Safe.Epoch == s.Epoch && (!s.Paused() || d.Safe.Id == d.Last.GetId())
}

func isSecured(s *state.Sandbox, aim aim) bool {
	d := s.Durability
	return !s.Ownership.GetUnsettled() && hasSafeCopy(s) && d.ReplicatedRevision >= s.Revision && (aim == forChange || d.Safe.Id == d.Last.GetId())
}

func (l *leader) needsSecuring(s *state.Sandbox) bool {
	if !hasCheckpoint(s) || s.InTransit {
		return false
	}
	best, standby := l.destinations(s), s.Ownership.GetStandby()
	if len(best) == 0 {
		return standby != "" && !l.allows(s, standby)
	}
	return best[0] != standby || !isSecured(s, inBackground)
}

// secure brings a durable sandbox's standby up to date, or finds it another.
func (l *leader) secure(ctx context.Context, id string, aim aim) error {
	switch s := l.record.Get(id); {
	case s == nil:
		return state.ErrNotFound
	case !s.Durable(), aim != inBackground && isSecured(s, aim):
		return nil
	case aim == forChange && hasSafeCopy(s) && l.hold(ctx, id, s.Ownership.Standby, nil) == nil: // it need not wait behind a copy
		return nil
	}
	if err := l.busy.lock(ctx, copyKey(id)); err != nil {
		return err
	}
	defer l.busy.unlock(copyKey(id))
	// Another call may change it meanwhile, which is no fault of a standby's.
	err := state.ErrConflict
	for tries := 0; errors.Is(err, state.ErrConflict) && tries < maxPlacements; tries++ {
		err = l.secureOnce(ctx, id, aim)
	}
	return err
}

func (l *leader) secureOnce(ctx context.Context, id string, aim aim) error {
	s := l.record.Get(id)
	if s == nil {
		return state.ErrNotFound
	}
	var problems []string
	note := func(behind bool) {
		l.cares.edit(id, func(c *care) {
			c.securing = (setback{})
			if len(problems) > 0 {
				c.securing = setbackOf(errors.New(strings.Join(problems, "; ")))
			}
			if !behind { // a nearer region that refuses is no cause for concern
				c.securing.problem = ""
			}
		})
	}
	for _, region := range l.destinations(s) {
		// Only the federation can name another standby.
		if region != s.Ownership.GetStandby() && !l.mayAskFederation() {
			problems = append(problems, "region "+region+" cannot become its standby without the federation")
			continue
		}
		err := l.replicate(ctx, s, region, aim)
		switch {
		case err == nil:
			note(false)
			return nil
		case ctx.Err() != nil, errors.Is(err, raftlog.ErrNotLeader), errors.Is(err, state.ErrConflict), errors.Is(err, state.ErrNotFound), errors.Is(err, state.ErrMoving):
			return err
		}
		problems = append(problems, failure.Message(err))
	}
	alone := !l.mayHaveStandby(s)
	if len(problems) == 0 && !alone {
		problems = []string{"every other region that it may be in is down or draining"}
	}
	note(true)
	switch standby := s.Ownership.GetStandby(); {
	case aim == forCheckpoint && !alone:
		return unavailable("the checkpoint is in region %s only, since %s", l.cfg.Region.Name, strings.Join(problems, "; "))
	case aim != inBackground, standby != "" && !l.allows(s, standby):
		return l.dropStandby(ctx, id)
	}
	return nil
}

// replicate makes a region the standby, with the last checkpoint.
func (l *leader) replicate(ctx context.Context, s *state.Sandbox, region string, aim aim) error {
	last := s.Durability.Last
	if region == s.Ownership.GetStandby() && isSecured(s, aim) {
		return nil
	}
	if region == s.Ownership.GetStandby() && hasSafeCopy(s) && s.Durability.Safe.Id == last.GetId() && l.hold(ctx, s.Id, region, nil) == nil {
		return nil
	}
	unpin, ok := l.pinStored(last.GetSaved())
	if !ok {
		return state.ErrConflict
	}
	defer unpin()
	there, err := l.copyTo(ctx, region, &schedulerpb.ReceiveRequest{Sandbox: s, Saved: last.Saved, TrustChunks: !l.isVerifying(s.Id), IgnoreQuota: true})
	if err != nil {
		return err
	}
	checkpoint := last.Bare()
	checkpoint.Saved = there
	return l.hold(ctx, s.Id, region, checkpoint)
}

// hold gives a region the record as it is now, and makes it the standby. checkpoint is
// in that region's store, or nil if it is to keep the one that it has.
func (l *leader) hold(ctx context.Context, id, region string, checkpoint *schedulerpb.Checkpoint) error {
	return l.withTitle(ctx, id, func(s *state.Sandbox) (err error) {
		switch isLast := checkpoint.GetId() == s.Durability.Last.GetId(); {
		case s.Ownership.GetLeaving():
			return state.ErrMoving
		case s.Ownership == nil:
			return errNoTitles
		case checkpoint == nil && (!hasSafeCopy(s) || region != s.Ownership.Standby):
			return state.ErrConflict
		case checkpoint != nil && (checkpoint.Epoch != s.Epoch || s.Paused() && !isLast):
			return state.ErrConflict
		case region != s.Ownership.Standby:
			if s, err = l.markCustody(s, func(c *schedulerpb.OwnershipState) { c.Unsettled = true }); err != nil {
				return err
			}
		}
		if _, err := callPeer(ctx, l, region, l.replicaOf(s, checkpoint), schedulerpb.SchedulerClient.Hold); err != nil {
			return err
		}
		held := &statepb.SetOwnership{Id: id, Revision: s.Revision}
		if checkpoint != nil {
			held.Checkpoint = checkpoint.Bare()
		}
		if s.Ownership.Unsettled {
			s, err = l.changeTitle(ctx, s, l.cfg.Region.Name, region)
			if err != nil {
				return err
			}
			if s.Ownership.Standby != region { // an earlier change came first
				return state.ErrConflict
			}
			// A forced failover cannot ask the federation, so the replica has to say it.
			if _, err := callPeer(ctx, l, region, l.replicaOf(s, checkpoint), schedulerpb.SchedulerClient.Hold); err != nil {
				return err
			}
		}
		held.Ownership = s.Ownership
		_, err = l.setCustody(held)
		return err
	})
}

func (l *leader) markCustody(s *state.Sandbox, mark func(*schedulerpb.OwnershipState)) (*state.Sandbox, error) {
	custody := proto.CloneOf(s.Ownership)
	mark(custody)
	return l.setCustody(&statepb.SetOwnership{Id: s.Id, Ownership: custody})
}

func (l *leader) replicaOf(s *state.Sandbox, checkpoint *schedulerpb.Checkpoint) *state.Replica {
	s = proto.CloneOf(s)
	s.Saved, s.SavedUnixMs, s.Pausing = nil, 0, nil
	if s.Durable() {
		s.Durability = &schedulerpb.Durability{IntervalMs: s.Durability.IntervalMs}
	}
	return &state.Replica{Sandbox: s, Owner: l.cfg.Region.Name, Checkpoint: checkpoint}
}

// dropStandby sees to it that no region can take a sandbox.
func (l *leader) dropStandby(ctx context.Context, id string) error {
	return l.withTitle(ctx, id, func(s *state.Sandbox) (err error) {
		if s.Ownership.GetStandby() == "" && !s.Ownership.GetUnsettled() {
			return nil
		}
		s, err = l.markCustody(s, func(c *schedulerpb.OwnershipState) { c.Unsettled = true })
		if err != nil {
			return err
		}
		if s, err = l.changeTitle(ctx, s, l.cfg.Region.Name, ""); err == nil && s.Ownership.Standby != "" {
			return state.ErrConflict
		}
		return err
	})
}

// standbyCanRun reports whether a sandbox that has no node here could go to its standby.
func (l *leader) standbyCanRun(s *state.Sandbox) bool {
	return l.hasWorkingStandby(s) && l.mayAskFederation()
}
