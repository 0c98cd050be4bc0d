package state

import (
	"math"

	"skerry.dev/skerry/proto/statepb"
)

const never = math.MaxInt64

// Deadline returns when a sandbox's timeout, or its retention as paused, is up, in Unix
// milliseconds. It reports false if it has neither now.
func Deadline(s *Sandbox) (unixMs int64, ok bool) {
	switch PhaseOf(s) {
	case Pausing:
		return 0, false
	case Paused:
		return s.ExpiresUnixMs, s.ExpiresUnixMs != 0
	default:
		return s.EndUnixMs, true
	}
}

// due is Deadline, or never while a sandbox is busy and cannot be expired.
func due(s *Sandbox) int64 {
	deadline, ok := Deadline(s)
	if !ok || s.InTransit || s.Pausing != nil || s.Ownership.GetLeaving() {
		return never
	}
	return deadline
}

func (t *tables) postpone(p *statepb.Postpone) (postponed []*Sandbox) {
	for _, d := range p.Deadlines {
		old := t.byID[d.Id]
		if old == nil {
			continue
		}
		if deadline, ok := Deadline(old); !ok || deadline != d.FromUnixMs {
			continue
		}
		s := revise(old)
		if PhaseOf(s) == Paused {
			s.ExpiresUnixMs = d.ToUnixMs
		} else {
			s.EndUnixMs = d.ToUnixMs
		}
		t.replace(old, s)
		postponed = append(postponed, s)
	}
	return postponed
}

// Expired returns up to limit sandboxes whose timeout, or time as paused, is up. It leaves
// out those that spare accepts, which must not call the Store.
func (s *Store) Expired(nowUnixMs int64, limit int, spare func(*Sandbox) bool) []*Sandbox {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var expired []*Sandbox
	s.byEnd.AscendLessThan(&Sandbox{EndUnixMs: nowUnixMs + 1}, func(sandbox *Sandbox) bool {
		if !spare(sandbox) {
			expired = append(expired, sandbox)
		}
		return len(expired) < limit
	})
	return expired
}

// HasDeadlines reports whether any sandbox will ever expire.
func (s *Store) HasDeadlines() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byEnd.Len() > 0
}
