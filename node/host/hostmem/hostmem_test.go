package hostmem

import (
	"context"
	"errors"
	"testing"

	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/tools/test/need"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newGroups returns a group for machines, inside one of 1,000 MB.
func newGroups(t *testing.T) *cgroup.Group {
	need.Root(t)
	outer, err := cgroup.Find("skerry-test-" + ids.Random())
	check(t, err)
	t.Cleanup(func() { check(t, outer.Destroy(context.Background())) })
	check(t, outer.CreateParent())
	check(t, outer.SetMemoryLimit(1000<<20))
	machines := outer.Child("machines")
	check(t, machines.CreateParent())
	return machines
}

func TestTheLowestLimitCounts(t *testing.T) {
	group := newGroups(t)
	for _, c := range []struct {
		name                         string
		limitMB, usedMB              int64
		totalMB, availableMB, ceilMB int64
	}{
		{"the outer cgroup's", 0, 0, 1000, 1000, 950},
		{"the configured one", 600, 100, 600, 500, 600},
		{"never under what is in use", 300, 400, 300, -100, 400 + minStallMB},
	} {
		meter := NewMeter(group, func() int64 { return c.usedMB })
		check(t, meter.Limit(c.limitMB))
		r, err := meter.Read()
		check(t, err)
		ceiling, _ := group.MemoryLimit()
		if r.TotalMB != c.totalMB || r.AvailableMB != c.availableMB || ceiling>>20 != c.ceilMB {
			t.Errorf("%s: read %+v under a ceiling of %d MB", c.name, r, ceiling>>20)
		}
	}
}

func TestAClaimCountsUntilItIsTakenOrReleased(t *testing.T) {
	var takenMB int64
	meter := NewMeter(newGroups(t), func() int64 { return takenMB })
	check(t, meter.Limit(600))
	first := Claim{MB: 300, Keep: Reading.StallMB, TakenMB: func() int64 { return takenMB }}
	release, err := meter.Claim(t.Context(), first)
	check(t, err)
	takenMB = 200
	if r, _ := meter.Read(); r.AvailableMB != 300 {
		t.Errorf("%d MB are available", r.AvailableMB)
	}

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	second := Claim{MB: 250, Keep: Reading.StallMB}
	if _, err := meter.Claim(ended, second); !errors.Is(err, ErrShort) {
		t.Errorf("a second claim got %v", err)
	}
	go release()
	_, err = meter.Claim(t.Context(), second)
	check(t, err)
}

func TestTheLevelsAreInOrder(t *testing.T) {
	for _, totalMB := range []int64{512, 1500, 2560, 1 << 20} {
		r := Reading{TotalMB: totalMB}
		if r.FloorMB() >= r.StallMB() || r.StallMB() >= r.SuspendMB() || r.SuspendMB() >= r.AdmitMB() {
			t.Errorf("of %d MB: %d, %d, %d, %d", totalMB, r.FloorMB(), r.StallMB(), r.SuspendMB(), r.AdmitMB())
		}
	}
}
