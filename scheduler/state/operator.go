package state

import (
	"maps"
	"time"

	"skerry.dev/skerry/proto/schedulerpb"
)

// OperatorState returns what operators have told the region. It must not be modified.
func (s *Store) OperatorState() *schedulerpb.OperatorState {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.operator
}

func (t *tables) setOperatorState(next *schedulerpb.OperatorState) {
	if t.operator.Quarantined && !next.Quarantined {
		t.history.gaps = nil // the record has taken up all that it lacked
	}
	t.operator = next
}

// NextTermBase is above every term that the region has had, known or not, since it has had
// less than one a second. It leaves a term within the 32 bits that an epoch has for it.
func NextTermBase(current *schedulerpb.OperatorState, now time.Time) uint64 {
	seconds := now.Sub(time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)) / time.Second
	return max(current.TermBase+1, uint64(max(0, seconds)))
}

// Rewind quarantines a record that has gone back in time, and drops what it must no longer act
// on. It is for a Store that no Raft is using.
func (s *Store) Rewind(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A failover that was forced then may have been undone since.
	s.operator = &schedulerpb.OperatorState{
		Quarantined:   true,
		TermBase:      NextTermBase(s.operator, now),
		DrainingNodes: s.operator.DrainingNodes,
	}
	if s.history.term != unknownTerm {
		s.history.term = 0 // so that its next entry leaves a gap, whatever its new log's term
	}
	// A volume that is not live would be erased, and may only have been new.
	maps.DeleteFunc(s.volumes, func(_ string, v *Volume) bool { return !v.Live })
	for _, a := range s.accounts {
		a.asOfUnixMs = 0 // or its running sandboxes would be charged for all the time since
	}
}
