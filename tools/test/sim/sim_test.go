package sim

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"sync"
	"testing"
)

const (
	faultsPerRun = 200
	// fullRuns make 10,000 faults.
	fullRuns = 50
)

var (
	seedFlag = flag.Uint64("seed", 0, "the first run's seed, and the next run has the next; 0 picks one")
	runsFlag = flag.Int("runs", 2, "how many deployments to simulate")
)

// leastInFullRun is about a third of what one usually has. With less, it has shown too little.
var leastInFullRun = Counts{
	CountOfFaults:                  10_000,
	"acknowledged: checkpoint":     450,
	"acknowledged: create":         600,
	"acknowledged: create by name": 1000,
	"acknowledged: fork":           250,
	"acknowledged: kill":           800,
	"acknowledged: migration":      500,
	"acknowledged: pause":          700,
	"acknowledged: policy":         700,
	"acknowledged: rollback":       50,
	"acknowledged: snapshot":       300,
	"acknowledged: timeout":        700,
	"acknowledged: write":          5000,
	"copies saved at a shutdown":   200,
	"event: moved":                 300,
	"event: node-lost":             300,
	"event: region-lost":           200,
	"forced failovers":             4,
	"rewinds that lost work":       200,
	"sandboxes expired":            80,
	"webhook: failover":            500,
	"webhook: move":                300,
}

func TestSimulation(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	keys := newKeys(t)
	first := *seedFlag
	if first == 0 {
		first = 1 + rand.Uint64N(1e9)
	}
	var mu sync.Mutex
	total := Counts{}
	t.Run("seed", func(t *testing.T) {
		for seed := first; seed < first+uint64(*runsFlag); seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				result := Run(t, Options{Seed: seed, Faults: faultsPerRun, Keys: keys, Dir: scratchDir(t)})
				mu.Lock()
				defer mu.Unlock()
				total.Add(result.Counts)
				for _, v := range result.Violations {
					t.Errorf("%s\nTo inject the same faults again: make sim SEED=%d RUNS=1\n%s", v, seed, v.History)
				}
			})
		}
	})
	fmt.Printf("%s%d faults in %d runs, from seed %d\n", total, total[CountOfFaults], *runsFlag, first)
	if *runsFlag < fullRuns || t.Failed() {
		return
	}
	for name, least := range leastInFullRun {
		if total[name] < least {
			t.Errorf("only %d of %q, and a full run needs %d", total[name], name, least)
		}
	}
}

func newKeys(t *testing.T) *Keys {
	keys, err := NewKeys(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return keys
}

// scratchDir is in memory if it can be, since virtual time stands still during each sync.
func scratchDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "skerry-sim-")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}
