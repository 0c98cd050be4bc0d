package state

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

// These tests apply every entry of a small set to every state that those entries can reach.
// The set has entries that are stale, repeated and out of order, as a deposed leader's can be.

const lastEpoch = 3

func entriesToExplore(t *testing.T) (entries []*statepb.Entry) {
	texts := []string{
		`begin_pause {job {id: "p"}}`,
		`begin_pause {job {id: "p"} suspend: true}`,
		`begin_pause {job {id: "q"} transit: true}`,
		`end_pause {job_id: "p" now_unix_ms: 1000 saved {id: "p"}}`,
		`end_pause {job_id: "q" now_unix_ms: 1000 saved {id: "q"}}`,
		`end_pause {job_id: "p"}`,
		`end_pause {job_id: "q"}`,
		`pause_suspended {}`,
		`set_end {end_unix_ms: 1000}`,
		`set_egress {egress {}}`,
		`set_retention {}`,
		`set_ownership {ownership {serial: 1}}`,
		`set_ownership {ownership {serial: 2 standby: "fra"} checkpoint {id: "c" epoch: 1}}`,
		`set_ownership {ownership {serial: 2 standby: "fra" leaving: true}}`,
	}
	for epoch := 1; epoch <= lastEpoch; epoch++ {
		for _, format := range []string{
			`reassign {epoch: %d}`,
			`suspend {epoch: %d saved {id: "p"}}`,
			`mark_for_restore {epoch: %d event {} tell: true}`,
			`revert {epoch: %d event {}}`,
			`checkpointed {checkpoint {id: "c" epoch: %d saved {id: "c"}}}`,
			`take_rewind {epoch: %d}`,
			`run {old_epoch: 1 epoch: %d from {id: "p"}}`,
			`run {old_epoch: 2 epoch: %d from {id: "c"}}`,
		} {
			texts = append(texts, fmt.Sprintf(format, epoch))
		}
	}
	for _, text := range texts {
		entries = append(entries, entryOf(t, text))
	}
	return entries
}

// identityOf leaves out what only counts up, so that there are finitely many states.
func identityOf(t *testing.T, s *Sandbox) string {
	s = proto.CloneOf(s)
	s.Revision, s.Events, s.Network, s.Lifecycle = 0, nil, nil, nil
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(s)
	storedtest.Check(t, err)
	return string(data)
}

// brokenRules returns the rules that one accepted entry breaks.
func brokenRules(old, s *Sandbox, entry *statepb.Entry) (broken []string) {
	was, is := PhaseOf(old), PhaseOf(s)
	isNewCopy := s.Epoch != old.Epoch
	wentBack := entry.GetMarkForRestore() != nil || entry.GetRevert() != nil
	isUsersChange := entry.GetSetEnd() != nil || entry.GetSetEgress() != nil || entry.GetSetRetention() != nil
	isMoving := old.InTransit || old.Ownership.GetLeaving()
	needsRevision := s.Durable() && s != old && entry.GetSetOwnership() == nil
	changedStandby := s.Ownership.GetStandby() != old.Ownership.GetStandby()
	keptSafe := s.Durability.GetSafe() != nil && entry.GetSetOwnership().GetCheckpoint() == nil
	for rule, isBroken := range map[string]bool{
		"epochs only rise":                     s.Epoch < old.Epoch,
		"serials only rise":                    s.Ownership.GetSerial() < old.Ownership.GetSerial(),
		"a new copy has a new epoch":           !was.HasCopy() && is.HasCopy() && !isNewCopy,
		"a confirmed copy is not started anew": old.Confirmed && isNewCopy && entry.GetRun() == nil,
		"one without a copy has a snapshot":    !is.HasCopy() && s.Saved == nil,
		"a saved state is never given up":      old.LastSaved() != nil && s.LastSaved() == nil,
		"a pause is under way or done":         s.Pausing != nil && s.Paused(),
		"a pause has one purpose":              s.InTransit && s.Suspended,
		"a running one has no such purpose":    is == Running && (s.InTransit || s.Suspended),
		"one that goes back says so":           wentBack && s.Rewind == nil,
		"one that is leaving does not start":   old.Ownership.GetLeaving() && entry.GetRun() != nil,
		"a move leaves no change behind":       isMoving && isUsersChange,
		"a standby hears of every change":      needsRevision && s.Revision <= old.Revision,
		"a new standby starts with nothing":    changedStandby && keptSafe,
		"one in transit does not expire":       s.InTransit && due(s) != never,
	} {
		if isBroken {
			broken = append(broken, rule)
		}
	}
	return broken
}

// explore returns how many states can be reached from one, by their phases.
func explore(t *testing.T, start *Sandbox) map[Phase]int {
	entries, pristine := entriesToExplore(t), entriesToExplore(t)
	reached := map[Phase]int{}
	seen := map[string]bool{identityOf(t, start): true}
	for queue := []*Sandbox{start}; len(queue) > 0; queue = queue[1:] {
		old, before := queue[0], proto.CloneOf(queue[0])
		reached[PhaseOf(old)]++
		for _, entry := range entries {
			s, err := Transition(old, entry)
			if err != nil {
				continue
			}
			if broken := brokenRules(old, s, entry); len(broken) > 0 {
				t.Fatalf("%q is broken by\n%v\nwhich makes\n%v\ninto\n%v", broken, entry, old, s)
			}
			if identity := identityOf(t, s); !seen[identity] {
				seen[identity] = true
				queue = append(queue, s)
			}
		}
		if !proto.Equal(old, before) {
			t.Fatalf("a transition has changed %v in place", before)
		}
	}
	if !slices.EqualFunc(entries, pristine, func(a, b *statepb.Entry) bool { return proto.Equal(a, b) }) {
		t.Error("a transition has changed its entry")
	}
	return reached
}

func TestEveryReachableStateKeepsTheRules(t *testing.T) {
	for name, text := range map[string]string{"ordinary": `id: "s" epoch: 1`,
		"durable": `id: "s" epoch: 1 durability {}`} {
		reached := explore(t, storedtest.Parse[Sandbox](t, text))
		t.Logf("%s: %v", name, reached)
		if len(reached) != int(InTransit)+1 {
			t.Errorf("an %s sandbox has reached only %v", name, reached)
		}
	}
}
