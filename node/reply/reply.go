// Package reply makes a node's answers to its scheduler's commands.
package reply

import (
	"fmt"
	"strings"

	"skerry.dev/skerry/proto/nodepb"
)

// With returns an outcome with a detail for the user.
func With(outcome nodepb.Outcome, format string, args ...any) *nodepb.Reply {
	return &nodepb.Reply{Outcome: outcome, Detail: strings.ToValidUTF8(fmt.Sprintf(format, args...), "")}
}

// Done says that the command has been carried out.
func Done() *nodepb.Reply { return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE} }

// Starting says that the work goes on, and that the scheduler has to ask again.
func Starting() *nodepb.Reply { return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_STARTING} }

// Stale says that the command is about something that has ended, or is from an earlier leader.
func Stale() *nodepb.Reply { return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_STALE} }

// Failed says that the command was tried, and why it did not work.
func Failed(err error) *nodepb.Reply { return With(nodepb.Outcome_OUTCOME_FAILED, "%.4000s", err) }

// ShuttingDown says that the command has to wait for the next agent.
func ShuttingDown() *nodepb.Reply { return With(nodepb.Outcome_OUTCOME_BUSY, "it is shutting down") }

// Saved describes a snapshot that a node has taken or received.
func Saved(node, id string, s *nodepb.Snapshot) *nodepb.Saved {
	return &nodepb.Saved{
		Id:       id,
		Needs:    s.Needs(),
		Spec:     s.GetSpec(),
		MemoryMb: s.GetMemoryMb(),
		DiskOnly: s.GetDiskOnly(),
		Node:     node,
		Position: s.GetPosition(),
	}
}
