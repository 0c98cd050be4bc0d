package state

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/statepb"
)

// A record's watermark is the time of its latest entry. Nodes and the store keep the
// watermarks that they are given.
//
// A scheduler that starts from an old copy of the log begins a new Raft term, so its record
// has a gap from the copy to that start. The watermarks of the entries that it lacks all lie
// in that gap, and no watermark of its own ever does.

const (
	// maxGaps is far more elections than pass before a leader hears of its nodes.
	maxGaps = 1024
	// unknownTerm is that of a snapshot which was written without a history.
	unknownTerm = ^uint64(0)
)

// advance adds an entry to the history.
func (t *tables) advance(term uint64, unixMs int64) {
	h := t.history
	if term != h.Term && h.Term != unknownTerm && unixMs > h.LatestUnixMs {
		gap := &statepb.History_Gap{AfterUnixMs: h.LatestUnixMs, BeforeUnixMs: unixMs}
		h.Gaps = append(h.Gaps[max(0, len(h.Gaps)+1-maxGaps):], gap)
	}
	h.Term = term
	h.LatestUnixMs = max(h.LatestUnixMs, unixMs)
}

// historyOf takes nil from a snapshot of a release that kept none.
func historyOf(stored *statepb.History) *statepb.History {
	if stored == nil {
		return &statepb.History{Term: unknownTerm}
	}
	return proto.CloneOf(stored)
}

// Watermark returns the time of the latest entry, in Unix milliseconds, or zero if that is not known.
func (s *Store) Watermark() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.history.LatestUnixMs
}

// Lacks reports whether a watermark was made by entries that this record does not have.
func (s *Store) Lacks(watermark int64) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if watermark > s.history.LatestUnixMs {
		return true
	}
	// Newest first, since nearly every watermark is later than all of them.
	for _, gap := range slices.Backward(s.history.Gaps) {
		if watermark > gap.AfterUnixMs {
			return watermark < gap.BeforeUnixMs
		}
	}
	return false
}

// ChangedOn returns the watermark at which a node was last given a sandbox, or zero.
func (s *Store) ChangedOn(node string) int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if held := s.byNode[node]; held != nil {
		return held.changedUnixMs
	}
	return 0
}
