package state

import "skerry.dev/skerry/proto/nodepb"

// A Phase is where a sandbox is in its life. Each arrow is labelled with the log entry that
// Transition takes it by:
//
//	             BeginPause                     EndPause
//	        ┌───────────────> Pausing ───────────────────────> Paused ────┐
//	        │                                                    ▲        │
//	        │                                     PauseSuspended │        │
//	Running ┼───────────────> Suspending ────────────────────> Suspended ─┤
//	   ▲    │                                                             │
//	   │    └───────────────> PausingToMove ─────────────────> InTransit ─┤
//	   │                                                                  │
//	   └──────────────────────────────── Run ─────────────────────────────┘
//
// The four phases on the left have a copy on a node, and the three on the right have only a
// snapshot in the store. The diagram leaves out these arrows:
//
//   - An EndPause without a snapshot, after a pause that has failed, leads back to Running.
//   - A rollback is a Run from Running to Running.
//   - When a copy ends unasked, its sandbox goes straight from the left to the right: by Suspend
//     to Suspended if the node saved it first, by MarkForRestore to InTransit if it is durable,
//     and by Revert to Paused if there is an earlier pause.
//   - Create adds a sandbox as Running, and Adopt adds another region's on the right. Remove and
//     Depart take one off the record in any phase.
//
// There is no phase for resuming. No call reaches a new copy until a Run has made it the
// sandbox's, so a copy whose Run never comes is only an orphan.
type Phase int

const (
	// Running has a copy that takes calls.
	Running Phase = iota
	// Pausing is being saved because its user asked, or because its timeout has passed.
	Pausing
	// Suspending is being saved because its host is short of memory or disk.
	Suspending
	// PausingToMove is being saved so that it can go on elsewhere.
	PausingToMove
	// Paused waits for its user to resume it.
	Paused
	// Suspended looks running to its user: its timeout goes on, and its next call resumes it.
	Suspended
	// InTransit looks running to its user too, and any leader resumes it as soon as it can.
	InTransit
)

func (p Phase) String() string {
	return [...]string{"Running", "Pausing", "Suspending", "PausingToMove", "Paused", "Suspended", "InTransit"}[p]
}

// HasCopy reports whether a sandbox in this phase is on a node.
func (p Phase) HasCopy() bool { return p < Paused }

// IsCopyOf reports whether a node's copy is the one that a sandbox names. The sandbox may be nil.
func IsCopyOf(s *Sandbox, node string, c *nodepb.Copy) bool {
	return s != nil && s.Node == node && s.Epoch == c.Epoch
}

// PhaseOf reads a sandbox's phase from the fields that store it.
func PhaseOf(s *Sandbox) Phase {
	switch {
	case s.Paused() && s.InTransit:
		return InTransit
	case s.Paused() && s.Suspended:
		return Suspended
	case s.Paused():
		return Paused
	case s.Pausing == nil:
		return Running
	case s.InTransit:
		return PausingToMove
	case s.Suspended:
		return Suspending
	default:
		return Pausing
	}
}
