package nodesync

import (
	"testing"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/scheduler/term"
)

func TestABusyNodeIsAskedLaterThanOneThatIsWrong(t *testing.T) {
	until := func(by func(tick uint64) uint64) time.Duration {
		var d difference
		for i := uint64(1); i < 1000 && !d.isSuspect(nodepb.ReportInterval); i++ {
			d = d.next(by(i))
		}
		return d.lasted
	}
	wrong := until(func(uint64) uint64 { return 7 })
	busy := until(func(i uint64) uint64 { return i })
	if wrong != time.Second || busy != maxDiffering+term.Tick {
		t.Errorf("asked after %s and %s", wrong, busy)
	}
}
