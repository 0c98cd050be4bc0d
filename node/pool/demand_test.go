package pool

import (
	"fmt"
	"testing"
	"time"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

func TestPoolsGrowByTheirMissesWithinOneBudget(t *testing.T) {
	p := New(Config{ReserveMB: 100, GrowthMB: 550})
	spec := &directorypb.MachineSpec{MemoryMb: 512}
	p.SetTemplates([]*directorypb.Template{
		{Id: "a", PoolSize: 2, Spec: spec}, {Id: "b", PoolSize: 1, Spec: spec}, {Id: "none", Spec: spec},
	}, nil)
	for _, e := range p.entries {
		e.snapshot = &instance.Snapshot{Snapshot: &nodepb.Snapshot{Spec: spec}}
	}
	var sizes []int
	for _, id := range []string{"none", "a", "b"} {
		for range 3 {
			p.Take(id)
		}
		sizes = append(sizes, p.entries[id].size())
	}
	if got := fmt.Sprint(sizes); got != "[0 5 3]" {
		t.Error(got)
	}
}

func TestAPoolKeepsOnlyWhatItUses(t *testing.T) {
	for used, want := range map[int]string{0: "[20 9 3 0 0 0]", 12: "[20 15 12 11 10 10]"} {
		now := time.Unix(0, 0)
		d := demand{extra: 20, since: now}
		var extras []int
		for range 6 {
			const poolSize = 2
			d.age(max(0, poolSize+d.extra-used), now)
			now = now.Add(demandWindow)
			d.age(poolSize+d.extra, now)
			extras = append(extras, d.extra)
		}
		if got := fmt.Sprint(extras); got != want {
			t.Errorf("with bursts of %d: %s, want %s", used, got, want)
		}
	}
}

func TestDefaultGrowthIsABoundedShare(t *testing.T) {
	for memoryMB, want := range map[int64]int64{0: 0, 8000: 800, 1 << 20: 4096} {
		if got := DefaultGrowthMB(memoryMB); got != want {
			t.Errorf("with %d MB: %d, want %d", memoryMB, got, want)
		}
	}
}
