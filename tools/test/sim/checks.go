package sim

import (
	"maps"
	"slices"
	"time"

	"skerry.dev/skerry/proto/api"
)

// noNetwork is the policy of a copy whose network is still shut.
const noNetwork = "no network"

// never is later than any run.
var never = time.Date(3000, 1, 1, 0, 0, 0, 0, time.UTC)

type writeSet map[int]bool

// A sandbox is what its client has been promised. The client makes one call at a time, but
// one that has failed may take effect at any time later.
type sandbox struct {
	world            *world
	id, token, owner string
	durable          bool
	regions          string
	// autoPause says that its timeout pauses it, and that a call into it resumes it.
	autoPause bool

	// attempted are all the writes that it may have. It has to have those that have been seen,
	// unless it says that it went back in time, and those that are saved even then.
	attempted, seen, saved writeSet
	// mayBeTold is set from a notice of a rewind, or a call that may have swallowed one, until the next read.
	mayBeTold bool
	// rollbackInDoubt says that it may go back to a snapshot at any time.
	rollbackInDoubt bool
	// lastCopy answered the last read.
	lastCopy string
	// hasPause says that a pause was acknowledged, so that it can no longer be lost.
	hasPause bool
	// used and changed say that a call into it, or a change of it, was acknowledged. It must then
	// not be taken for abandoned.
	used, changed bool

	// looksPaused is only the client's guess. mustBePaused follows an acknowledged pause.
	looksPaused, mustBePaused, resumeInDoubt bool

	policy          string
	policiesInDoubt []string
	// inherited says that the policy is still its source's.
	inherited bool
	// isCopy is set for a fork or a clone, which may start from an earlier state of its source.
	isCopy bool

	// endsAfter is the least deadline that has been acknowledged, and endInDoubt the least that may be set yet.
	endsAfter, endInDoubt time.Time
	// mustExpire says that a short timeout was acknowledged, and no longer one can overtake it.
	mustExpire  bool
	killInDoubt bool
	// goneSince is when it was killed or reported gone, or zero.
	goneSince time.Time

	events map[api.Event]bool // that have been counted
}

func (s *sandbox) broke(promise Promise, format string, args ...any) {
	s.world.history.broke(promise, s.id, format, args...)
}

func (s *sandbox) isGone() bool { return !s.goneSince.IsZero() }

func (s *sandbox) leastEnd() time.Time {
	if s.endInDoubt.Before(s.endsAfter) {
		return s.endInDoubt
	}
	return s.endsAfter
}

// checkGone is for an answer that says that there is no such sandbox.
func (s *sandbox) checkGone(a *answer) {
	if s.isGone() {
		return
	}
	s.goneSince = time.Now()
	switch facts := s.world.truth.of(s.id); {
	case s.killInDoubt:
	case !s.autoPause && !time.Now().Before(s.leastEnd()):
		s.world.history.count("sandboxes expired")
	case facts.lostMachine && !s.durable && !s.hasPause:
		s.world.history.count("sandboxes lost with their machines")
	case facts.abandoned && !s.changed && !s.used:
		s.world.history.count("unconfirmed sandboxes removed while unused")
	case facts.abandoned && !s.changed && (facts.outlivedAgent || facts.lostMachine):
		s.world.history.count("unconfirmed sandboxes removed once their node had forgotten their use")
	default:
		s.broke(LiveIsFound, "is alive, and the answer is: %s", a)
	}
}

// checkAlive is for an answer of the control plane's that shows the sandbox to exist.
func (s *sandbox) checkAlive(a *answer) {
	if s.isGone() {
		s.broke(KilledStaysDead, "was gone %s ago, and the answer is: %s", time.Since(s.goneSince), a)
	}
}

func (s *sandbox) checkInfo(info *api.Sandbox) {
	s.looksPaused = info.State == api.StatePaused
	if info.SandboxID != s.id || info.EnvdAccessToken != s.token {
		s.broke(CreateIsOwn, "is described as %s, or with another token", info.SandboxID)
	}
	s.checkPolicy(policyOf(info.Network.AllowOut))
	if s.looksPaused {
		return
	}
	s.checkMayRun()
	if least := s.leastEnd().Truncate(time.Millisecond); info.EndAt.Before(least) {
		s.broke(ChangeIsKept, "ends %s earlier than was acknowledged", least.Sub(info.EndAt))
	}
}

func (s *sandbox) checkMayRun() {
	if s.mustBePaused && !s.resumeInDoubt {
		s.broke(ChangeIsKept, "runs after an acknowledged pause")
	}
}

func policyOf(allowed []string) string {
	if len(allowed) == 0 {
		return "everything"
	}
	return allowed[0]
}

func (s *sandbox) checkPolicy(policy string) {
	switch {
	case policy == s.policy, policy == noNetwork, slices.Contains(s.policiesInDoubt, policy):
	case s.inherited:
		s.broke(NoWiderNetwork, "may reach %s, and its source only %s", policy, s.policy)
	default:
		s.broke(ChangeIsKept, "may reach %s, though %s was acknowledged", policy, s.policy)
	}
}

// checkGuest is for what a copy has answered.
func (s *sandbox) checkGuest(got guestAnswer) {
	if s.isGone() {
		// A kill does not wait for a node that is cut off, so the copy there may still answer.
		if got.Placed.After(s.goneSince) {
			s.broke(KilledStaysDead, "was gone, and answers from %s", got.Copy)
		}
		return
	}
	if got.Sandbox != s.id || got.Owner != s.owner {
		s.broke(CreateIsOwn, "is %s's, and answers as %s of %s", s.owner, got.Sandbox, got.Owner)
	}
	s.checkMayRun()
	s.checkPolicy(got.Policy)
	has := writeSet{}
	for _, write := range got.Writes {
		if has[write] {
			s.broke(CallRunsOnce, "has write %d twice", write)
		}
		if !s.attempted[write] {
			s.broke(CreateIsOwn, "has write %d, which is another's or was rolled back", write)
		}
		has[write] = true
	}
	if !s.rollbackInDoubt {
		s.checkNothingLost(has)
	}
	s.seen = has
	s.mayBeTold = false
	s.lastCopy = got.Copy
	s.used = true
}

func (s *sandbox) checkNothingLost(has writeSet) {
	if lost := s.saved.without(has); len(lost) > 0 {
		s.broke(SavedIsKept, "lacks the writes %v, which were saved", lost)
	}
	lost := s.seen.without(has)
	if len(lost) == 0 {
		return
	}
	s.world.history.count("rewinds that lost work")
	if !s.mayBeTold {
		s.broke(RewindIsTold, "lacks the writes %v, and has not said so", lost)
	}
	hasExcuse := s.world.truth.of(s.id).lostMachine || (s.durable || s.isCopy) && s.world.harsh.Load()
	if !hasExcuse {
		s.broke(RestartLosesNothing, "lacks the writes %v, and has lost no machine", lost)
	}
}

func (set writeSet) without(other writeSet) []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(set)), func(write int) bool { return other[write] })
}

// savedBy returns the writes that a pause, a checkpoint or a snapshot must have kept. The
// sandbox may have gone back in time just before, which its client has yet to be told.
func (s *sandbox) savedBy(a *answer) writeSet {
	kept, captured := maps.Clone(s.seen), false
	for _, c := range s.world.truth.of(s.id).captures {
		if !c.taken.Before(a.began) {
			captured = true
			maps.DeleteFunc(kept, func(write int, _ bool) bool { return !slices.Contains(c.writes, write) })
		}
	}
	if !captured && !s.stillRunsAsRead() {
		clear(kept)
	}
	maps.Copy(kept, s.saved)
	return kept
}

// stillRunsAsRead reports whether the copy that answered last is the only one, and can act.
func (s *sandbox) stillRunsAsRead() bool {
	s.world.model.Lock()
	defer s.world.model.Unlock()
	copies := s.world.copiesOf(s.id)
	return len(copies) == 1 && copies[0].String() == s.lastCopy && copies[0].canAct()
}

// offspring returns what a fork or a clone that is made now can be expected to have.
func (s *sandbox) offspring() *sandbox {
	return &sandbox{
		world: s.world, owner: s.owner, durable: s.durable, regions: s.regions,
		attempted: maps.Clone(s.attempted), seen: maps.Clone(s.seen), saved: maps.Clone(s.saved), mayBeTold: s.mayBeTold,
		policy: s.policy, policiesInDoubt: slices.Clone(s.policiesInDoubt), inherited: true, isCopy: true,
		autoPause: s.autoPause, rollbackInDoubt: s.rollbackInDoubt,
	}
}
