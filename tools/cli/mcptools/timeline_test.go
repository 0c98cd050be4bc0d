package mcptools

import (
	"testing"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func TestUndoTakesACommandWithItsInputAndNoMore(t *testing.T) {
	steps := []api.TimelineStep{
		{Step: 1, Kind: api.StepCommand},
		{Step: 2, Parent: 1, Kind: api.StepCommand},
		{Step: 3, Parent: 2, Kind: api.StepInput, StartedIn: 2},
		{Step: 4, Parent: 3, Kind: api.StepExit, StartedIn: 2},
		{Step: 5, Parent: 4, Kind: api.StepExit, StartedIn: 1},
		{Step: 6, Parent: 1, Kind: api.StepCell},
	}
	for current, want := range map[uint64]uint64{0: 0, 1: 1, 3: 2, 4: 2, 5: 5, 6: 6} {
		got, err := lastCall(skerry.Outline{Steps: steps, Current: current})
		if got.Step != want || (err != nil) != (want == 0) {
			t.Errorf("at step %d: got step %d and %v, want step %d", current, got.Step, err, want)
		}
	}
}
