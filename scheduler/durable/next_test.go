package durable

import (
	"maps"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/scheduler/state"
)

var testNow = time.UnixMilli(100_000)

// atRest has the facts about a sandbox for which all is well.
func atRest() facts {
	return facts{now: testNow, canClaim: true, generation: 2, isOwned: true, bestStandby: "fra"}
}

// upToDate returns a running sandbox whose standby has its checkpoint of a second ago.
func upToDate(t *testing.T) *state.Sandbox {
	return storedtest.Parse[state.Sandbox](t, `id: "s" epoch: 1 confirmed: true revision: 3
		ownership {serial: 5 generation: 2 standby: "fra"}
		durability {interval_ms: 10000 replicated_revision: 3
			last {id: "c" epoch: 1 taken_unix_ms: 99000} safe {id: "c" epoch: 1}}`)
}

// conditions are the ways in which a sandbox or its facts can differ from that.
var conditions = map[string]func(*state.Sandbox, *facts){
	"new generation":   func(_ *state.Sandbox, f *facts) { f.generation, f.isOwned = 3, false },
	"no lease":         func(_ *state.Sandbox, f *facts) { f.canClaim, f.isOwned = false, false },
	"unsettled":        func(s *state.Sandbox, _ *facts) { s.Ownership.Unsettled = true },
	"leaving":          func(s *state.Sandbox, f *facts) { s.Ownership.Leaving, f.isOwned = true, false },
	"in transit":       func(s *state.Sandbox, _ *facts) { s.InTransit, s.PausedUnixMs = true, 1 },
	"paused":           func(s *state.Sandbox, _ *facts) { s.PausedUnixMs = 1 },
	"unconfirmed":      func(s *state.Sandbox, _ *facts) { s.Confirmed = false },
	"no checkpoint":    func(s *state.Sandbox, _ *facts) { s.Durability.Last, s.Durability.Safe = nil, nil },
	"interval over":    func(_ *state.Sandbox, f *facts) { f.now = f.now.Add(9 * time.Second) },
	"changed":          func(s *state.Sandbox, _ *facts) { s.Revision++ },
	"nearer region":    func(_ *state.Sandbox, f *facts) { f.bestStandby = "lax" },
	"no other region":  func(_ *state.Sandbox, f *facts) { f.bestStandby = "" },
	"standby barred":   func(_ *state.Sandbox, f *facts) { f.bestStandby, f.isStandbyBarred = "", true },
	"in use":           func(_ *state.Sandbox, f *facts) { f.isInUse = true },
	"replicating":      func(_ *state.Sandbox, f *facts) { f.isReplicating = true },
	"others restoring": func(_ *state.Sandbox, f *facts) { f.anyRestoring = true },
	"just arrived": func(s *state.Sandbox, _ *facts) {
		s.Ownership.Standby, s.Events = "", []*schedulerpb.Event{{}}
	},
	"backing off": func(_ *state.Sandbox, f *facts) {
		later := Backoff{until: testNow.Add(time.Hour)}
		f.status = Status{Moving: later, saving: later, replicating: later}
	},
}

func under(t *testing.T, base *state.Sandbox, names []string) (*state.Sandbox, facts) {
	s, f := proto.CloneOf(base), atRest()
	for _, name := range names {
		if conditions[name] == nil {
			t.Fatalf("there is no condition %q", name)
		}
		conditions[name](s, &f)
	}
	return s, f
}

func TestNext(t *testing.T) {
	for _, row := range []struct {
		want action
		when []string
	}{
		{nothing, nil},

		{claim, []string{"new generation"}},
		{claim, []string{"new generation", "in transit"}},
		{claim, []string{"unsettled"}},
		{claim, []string{"leaving", "in transit"}},
		{replicate, []string{"unsettled", "replicating"}},
		{nothing, []string{"no lease", "unsettled", "interval over"}},

		{resume, []string{"in transit"}},
		{nothing, []string{"in transit", "backing off"}},
		{nothing, []string{"in transit", "no lease"}},

		{checkpoint, []string{"interval over"}},
		{checkpoint, []string{"interval over", "changed"}},
		{checkpoint, []string{"interval over", "no other region"}},
		{nothing, []string{"interval over", "paused"}},
		{nothing, []string{"interval over", "in use"}},
		{nothing, []string{"interval over", "replicating"}},
		{nothing, []string{"interval over", "backing off"}},
		{nothing, []string{"unconfirmed", "no checkpoint"}},

		{replicate, []string{"changed"}},
		{replicate, []string{"changed", "interval over", "in use"}},
		{replicate, []string{"nearer region"}},
		{replicate, []string{"standby barred"}},
		{replicate, []string{"just arrived"}},
		{nothing, []string{"just arrived", "others restoring"}},
		{nothing, []string{"changed", "no other region"}},
		{nothing, []string{"changed", "backing off"}},
	} {
		if got := next(under(t, upToDate(t), row.when)); got != row.want {
			t.Errorf("%q: got action %d, want %d", row.when, got, row.want)
		}
	}
}

// brokenRule returns the rule that an action breaks, or "".
func brokenRule(s *state.Sandbox, f facts, got action) string {
	mayRetry := f.status.Moving.IsOver(f.now)
	isInTransit := state.PhaseOf(s) == state.InTransit
	isUnsure := s.Ownership.Leaving || s.Ownership.Generation < f.generation
	isFreeToReplicate := f.isOwned && mayRetry && !isInTransit && !f.anyRestoring && f.bestStandby != ""
	switch {
	case !f.isOwned && got != nothing && got != claim:
		return "only a claim may be made for a sandbox that may be another region's"
	case got == claim && !f.canClaim:
		return "a claim needs the federation's lease"
	case f.canClaim && isUnsure && got != claim:
		return "doubt about the owner is settled first"
	case got == resume && !isInTransit:
		return "only a sandbox in transit is resumed"
	case isInTransit && f.isOwned && mayRetry && got == nothing:
		return "a sandbox in transit is never left there"
	case got == checkpoint && (!s.Running() || f.isInUse || f.isReplicating):
		return "a checkpoint needs a running sandbox to itself"
	case got == replicate && (!state.HasCheckpoint(s) || isInTransit):
		return "a replica needs a checkpoint, and a sandbox that stays"
	case isFreeToReplicate && state.HasCheckpoint(s) && !isReplicated(s, inBackground) && got == nothing:
		return "a standby is never left behind"
	default:
		return ""
	}
}

func TestNextUnderEveryCombinationOfConditions(t *testing.T) {
	base, all := upToDate(t), slices.Sorted(maps.Keys(conditions))
	seen := map[action]int{}
	for bits := range 1 << len(all) {
		var names []string
		for i, name := range all {
			if bits>>i&1 == 1 {
				names = append(names, name)
			}
		}
		s, f := under(t, base, names)
		got := next(s, f)
		seen[got]++
		if rule := brokenRule(s, f, got); rule != "" {
			t.Fatalf("%q gives action %d, but %s", names, got, rule)
		}
	}
	if len(seen) != int(replicate)+1 {
		t.Errorf("only these actions came up: %v", seen)
	}
}
