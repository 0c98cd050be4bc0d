package state

import (
	"strings"
	"testing"

	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

// entryOf parses an entry in protobuf's text format.
func entryOf(t *testing.T, text string) *statepb.Entry {
	entry := storedtest.Parse[statepb.Entry](t, text)
	entry.NowUnixMs = 1000
	return entry
}

// durableIn returns a durable sandbox with the epoch 1, which has a checkpoint.
func durableIn(t *testing.T, phase Phase) *Sandbox {
	const pausing, paused = ` pausing {id: "job"}`, ` paused_unix_ms: 5 saved {id: "c"}`
	fields := map[Phase]string{
		Pausing:       pausing,
		Suspending:    pausing + ` suspended: true`,
		PausingToMove: pausing + ` in_transit: true`,
		Paused:        paused,
		Suspended:     paused + ` suspended: true`,
		InTransit:     paused + ` in_transit: true`,
	}
	const common = `id: "s" epoch: 1 confirmed: true durability {last {id: "c" epoch: 1 saved {id: "c"}}}`
	return storedtest.Parse[Sandbox](t, common+fields[phase])
}

func TestTransitions(t *testing.T) {
	phases := []Phase{Running, Pausing, Suspending, PausingToMove, Paused, Suspended, InTransit}
	refusals := map[error]string{ErrPaused: "!paused", ErrMoving: "!moving", ErrConflict: "!conflict"}
	// Each row has what an entry makes of each phase, in the order above. An equals sign
	// says that the phase stays, and an exclamation mark that the entry is refused.
	for text, want := range map[string]string{
		`begin_pause {job {}}`:               "Pausing !paused !paused !paused !paused !paused !paused",
		`begin_pause {job {} suspend: true}`: "Suspending !paused !paused !paused !paused !paused !paused",
		`begin_pause {job {} transit: true}`: "PausingToMove !paused !paused !paused !paused !paused !paused",

		`end_pause {job_id: "job" now_unix_ms: 9 saved {}}`: "!conflict Paused Suspended InTransit " + conflicts(3),
		`end_pause {job_id: "job"}`:                         "!conflict Running Running Running " + conflicts(3),
		`end_pause {job_id: "another" saved {}}`:            conflicts(7),

		`run {old_epoch: 1 epoch: 2 from {id: "c"}}`: "= !conflict !conflict !conflict Running Running Running",
		`run {old_epoch: 1 epoch: 1 from {id: "c"}}`: conflicts(7),
		`run {old_epoch: 0 epoch: 2 from {id: "c"}}`: conflicts(7),
		`pause_suspended {}`:                         "!conflict !conflict !conflict !moving !conflict Paused !moving",

		`suspend {epoch: 1 saved {}}`:          "Suspended Suspended Suspended Suspended " + conflicts(3),
		`mark_for_restore {epoch: 1 event {}}`: "InTransit InTransit InTransit InTransit " + conflicts(3),
		`revert {epoch: 1 event {}}`:           "Paused Paused Paused Paused " + conflicts(3),
		`suspend {epoch: 2 saved {}}`:          conflicts(7),
		`mark_for_restore {epoch: 2 event {}}`: conflicts(7),
		`revert {epoch: 2 event {}}`:           conflicts(7),

		`reassign {epoch: 2}`:                   conflicts(7),
		`set_end {end_unix_ms: 9}`:              "= !paused = !moving !paused = !moving",
		`set_retention {retention_ms: 9}`:       "= = = !moving = = !moving",
		`set_egress {egress {}}`:                "= = = !moving = = !moving",
		`checkpointed {checkpoint {epoch: 1}}`:  "= " + conflicts(6),
		`checkpointed {checkpoint {epoch: 2}}`:  conflicts(7),
		`set_ownership {ownership {serial: 1}}`: "= = = = = = =",
		`take_rewind {epoch: 1}`:                "= = = = = = =",
	} {
		var got []string
		for _, phase := range phases {
			s, err := Transition(durableIn(t, phase), entryOf(t, text))
			switch {
			case err != nil:
				got = append(got, refusals[err])
			case PhaseOf(s) == phase:
				got = append(got, "=")
			default:
				got = append(got, PhaseOf(s).String())
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s makes of %v\n got %s\nwant %s", text, phases, strings.Join(got, " "), want)
		}
		if _, err := Transition(nil, entryOf(t, text)); err == nil {
			t.Errorf("%s is accepted for a sandbox that is not on record", text)
		}
	}
}

func conflicts(n int) string { return strings.TrimSpace(strings.Repeat("!conflict ", n)) }
