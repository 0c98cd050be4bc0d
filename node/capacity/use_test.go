package capacity

import "testing"

func TestStartingAndEndingMachinesDoNotShrinkTheNode(t *testing.T) {
	for name, test := range map[string]struct {
		use  machineUse
		want int64
	}{
		"at rest":                  {machineUse{totalMB: 500, runningMB: 400, cachedMB: 100}, 400},
		"one is ending":            {machineUse{totalMB: 600, runningMB: 400, endingMB: 200}, 600},
		"one is half restored":     {machineUse{totalMB: 500, runningMB: 400, startingMB: 200}, 500},
		"one has yet to start":     {machineUse{totalMB: 500, runningMB: 400, cachedMB: 100, startingMB: 200}, 400},
		"a build is not a sandbox": {machineUse{totalMB: 900, runningMB: 400, endingMB: 50}, 450},
		"one ended while measured": {machineUse{totalMB: 200, runningMB: 400}, 400},
	} {
		if got := test.use.sandboxesMB(); got != test.want {
			t.Errorf("%s: got %d MB, want %d", name, got, test.want)
		}
	}
}
