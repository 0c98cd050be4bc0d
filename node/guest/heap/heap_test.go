package heap

import (
	"math"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

var garbage []byte

func read(name string) int64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

func TestTheCollectorRestsUntilTheHeapGrows(t *testing.T) {
	await := func(wantPercent int64, step func()) {
		t.Helper()
		for range 2000 {
			if read("/gc/gogc:percent") == wantPercent && (read("/gc/gomemlimit:bytes") == math.MaxInt64) == (wantPercent > 0) {
				return
			}
			step()
			time.Sleep(5 * time.Millisecond)
		}
		t.Fatalf("GOGC stays at %d, and the limit at %d", read("/gc/gogc:percent"), read("/gc/gomemlimit:bytes"))
	}
	Govern()
	for range 3 {
		await(-1, runtime.GC)
		before := read("/memory/classes/total:bytes")
		await(percent, func() { garbage = make([]byte, 64<<10) })
		if grown := read("/memory/classes/total:bytes") - before; grown > 4*wakeBytes {
			t.Errorf("the program has grown by %d bytes with garbage of %d at a time", grown, len(garbage))
		}
	}
}
