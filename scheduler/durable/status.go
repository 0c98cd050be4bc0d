package durable

import (
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// retryPause is how long a sandbox is left alone after something has failed for it.
	retryPause = 2 * time.Second
	// One checkpoint in verifyEvery reads some of what it shares with earlier ones.
	verifyEvery = 16
)

// A Status is what a leader remembers of its work on one sandbox.
type Status struct {
	// CheckedAt is when the last checkpoint that did not fail was begun.
	CheckedAt time.Time
	// Unchanged says that this checkpoint was skipped, since the sandbox had not run.
	Unchanged bool
	// Moving is of the last attempt to move or restore the sandbox.
	Moving Backoff

	checkpoints         int
	saving, replicating Backoff
	// standbyKnowsItRuns is false if the standby's replica may be a paused one.
	standbyKnowsItRuns bool
}

func (s Status) isVerifying() bool { return s.checkpoints%verifyEvery == verifyEvery-1 }

// A Backoff says why an attempt has failed, and delays the next. The zero value delays nothing.
type Backoff struct {
	Problem string
	until   time.Time
}

// IsOver reports whether the next attempt may be made.
func (b Backoff) IsOver(now time.Time) bool { return now.After(b.until) }

func backoffAfter(err error) Backoff {
	if err == nil {
		return Backoff{}
	}
	return Backoff{Problem: failure.Message(err), until: time.Now().Add(retryPause)}
}

// Statuses has the Status of each sandbox.
type Statuses struct {
	region string
	peers  *peers.Peers
	byID   term.Map[Status]
}

// Get returns the zero Status if nothing has been done for the sandbox in this term.
func (st *Statuses) Get(id string) Status { return st.byID.Get(id) }

// NoteMove takes the result of an attempt to move or restore a sandbox.
func (st *Statuses) NoteMove(id string, err error) {
	st.byID.Edit(id, func(s *Status) { s.Moving = backoffAfter(err) })
}

func (st *Statuses) noteCheckpoint(id string, began time.Time, skipped bool, err error) {
	st.byID.Edit(id, func(s *Status) {
		s.saving = backoffAfter(err)
		s.Unchanged = skipped
		if err == nil {
			s.CheckedAt = began
			s.checkpoints++
		}
	})
}

// noteYielded is for a checkpoint that was given up for a pause. That is no problem to report, but the next
// one has to let the pause go first.
func (st *Statuses) noteYielded(id string) {
	st.byID.Edit(id, func(s *Status) { s.saving.until = time.Now().Add(retryPause) })
}

// noteReplicated notes a success. A nearer region that has refused is no problem to report, but
// it is not asked again at once.
func (st *Statuses) noteReplicated(id string, nearerRefused bool) {
	var backoff Backoff
	if nearerRefused {
		backoff.until = time.Now().Add(retryPause)
	}
	st.byID.Edit(id, func(s *Status) { s.replicating = backoff })
}

func (st *Statuses) noteStandbyKnowsItRuns(id string, knows bool) {
	st.byID.Edit(id, func(s *Status) { s.standbyKnowsItRuns = knows })
}

// noteNotReplicated takes no problem if the sandbox may have no standby.
func (st *Statuses) noteNotReplicated(id, problem string) {
	var backoff Backoff
	if problem != "" {
		backoff = backoffAfter(errors.New(problem))
	}
	st.byID.Edit(id, func(s *Status) { s.replicating = backoff })
}

// retain forgets the sandboxes that are no longer on record.
func (st *Statuses) retain(record *state.Store) {
	st.byID.Retain(func(id string) bool { return record.Get(id) != nil })
}

// Present adds what only the leader knows of a durable sandbox, for its user.
func (st *Statuses) Present(s *state.Sandbox) *state.Sandbox {
	if !s.Durable() {
		return s
	}
	status := st.Get(s.Id)
	shown := proto.CloneOf(s)
	d := shown.Durability
	d.Unchanged = status.Unchanged && (s.Ownership.GetStandby() == "" || d.Safe.GetId() == d.Last.GetId())
	d.Problem = st.problemOf(s, status)
	return shown
}

// problemOf says why a sandbox has no standby, or why that is behind.
func (st *Statuses) problemOf(s *state.Sandbox, status Status) string {
	standby := s.Ownership.GetStandby()
	switch {
	case status.saving.Problem != "":
		return status.saving.Problem
	case !st.peers.AllowsAnyOther(s):
		return "region " + st.region + " is the only one that it may be in, so it survives the loss of its node and no more"
	case status.replicating.Problem != "":
		return status.replicating.Problem
	case standby == "":
		return "it has no standby yet"
	case !st.peers.HasWorkingStandby(s):
		return "its standby, " + standby + ", is down or draining"
	default:
		return ""
	}
}
