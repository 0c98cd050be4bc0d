package state

import (
	"slices"

	"skerry.dev/skerry/proto/statepb"
)

const (
	// maxGaps is far more elections than pass before a leader hears of its nodes.
	maxGaps = 1024
	// unknownTerm is that of a snapshot which was written without a history.
	unknownTerm = ^uint64(0)
)

// A History tells whether a record has gone back in time.
//
// A record's watermark is the time of its latest entry. Nodes and the store keep the watermarks
// that they are given. A scheduler that starts from an old copy of the log begins a new Raft
// term, so its record has a gap from the copy to that start. The watermarks of the entries that
// it lacks all lie in that gap, and no watermark of its own ever does.
type History struct {
	// Watermark is in Unix milliseconds, or zero if it is not known.
	Watermark int64

	term uint64                 // of the last entry
	gaps []*statepb.History_Gap // oldest first; only appended to, so copies can share them
}

// Lacks reports whether a watermark was made by entries that the record does not have.
func (h History) Lacks(watermark int64) bool {
	if watermark > h.Watermark {
		return true
	}
	// Newest first, since nearly every watermark is later than all of them.
	for _, gap := range slices.Backward(h.gaps) {
		if watermark > gap.AfterUnixMs {
			return watermark < gap.BeforeUnixMs
		}
	}
	return false
}

// advance adds an entry.
func (h *History) advance(term uint64, unixMs int64) {
	if term != h.term && h.term != unknownTerm && unixMs > h.Watermark {
		gap := &statepb.History_Gap{AfterUnixMs: h.Watermark, BeforeUnixMs: unixMs}
		h.gaps = appendBounded(h.gaps, gap, maxGaps)
	}
	h.term = term
	h.Watermark = max(h.Watermark, unixMs)
}

func (h History) encode() *statepb.History {
	return &statepb.History{LatestUnixMs: h.Watermark, Term: h.term, Gaps: h.gaps}
}

// decodeHistory takes nil from a snapshot of a release that kept none.
func decodeHistory(stored *statepb.History) History {
	if stored == nil {
		return History{term: unknownTerm}
	}
	return History{Watermark: stored.LatestUnixMs, term: stored.Term, gaps: stored.Gaps}
}

// History returns the record's, as it is now.
func (s *Store) History() History {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.history
}
