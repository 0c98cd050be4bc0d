package pressure

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/host/hostmem"
)

// With this total, new sandboxes are refused below 2,000 MB, idle ones are suspended below
// 1,500 and growing ones are stalled below 1,000.
const totalMB = 10_000

func available(mb int64) hostmem.Reading { return hostmem.Reading{TotalMB: totalMB, AvailableMB: mb} }

func equal(t *testing.T, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

type fakeMachine struct {
	memoryMB, diskMB int64
	loading, stalled bool
}

func (m *fakeMachine) MemoryMB() int64  { return m.memoryMB }
func (m *fakeMachine) DiskBytes() int64 { return m.diskMB << 20 }
func (m *fakeMachine) Loading() bool    { return m.loading }
func (m *fakeMachine) Stalled() bool    { return m.stalled }

func (m *fakeMachine) Stall(context.Context) error {
	m.stalled = true
	return nil
}

func (m *fakeMachine) Unstall(context.Context) error {
	m.stalled = false
	return nil
}

// A braked host has a disk whose reserve is 2,048 MB.
type braked struct {
	*testing.T
	brake *Brake
	host  Host
}

func newBraked(t *testing.T, machines ...Machine) *braked {
	disk := diskspace.Disk{Size: 100 << 30, Free: 50 << 30}
	return &braked{t, NewBrake(slog.Default()), Host{Memory: available(totalMB), Disk: disk, Machines: machines}}
}

// step returns why each machine is stalled afterwards.
func (b *braked) step() (causes []Cause) {
	b.brake.step(b.Context(), b.host)
	b.brake.actions.Wait()
	for _, m := range b.host.Machines {
		causes = append(causes, b.brake.CauseOf(m))
	}
	return causes
}

func TestOnlyAGrowerIsStalledAndOnlyDuringAShortage(t *testing.T) {
	grower, large := &fakeMachine{memoryMB: 100}, &fakeMachine{memoryMB: 6000}
	b := newBraked(t, grower, large)
	for _, step := range []struct {
		availableMB, growerMB, largeMB int64
		want                           Cause
	}{
		{3000, 1000, 6000, None},
		{1100, 2900, 6000, None},
		{900, 3100, 6020, Memory}, // a small command is no growth
		{1400, 3100, 6000, Memory},
		{1500, 3100, 6000, None},
	} {
		b.host.Memory, grower.memoryMB, large.memoryMB = available(step.availableMB), step.growerMB, step.largeMB
		equal(t, b.step(), []Cause{step.want, None})
	}
}

func TestSlowGrowthAddsUp(t *testing.T) {
	m := &fakeMachine{}
	b := newBraked(t, m)
	b.host.Memory = available(900)
	for m.memoryMB = 0; b.step()[0] == None && m.memoryMB < 1000; {
		m.memoryMB++
	}
	equal(t, m.memoryMB, maxGrowthMB+1)
}

func TestWhoeverWritesIntoTheReserveIsStalled(t *testing.T) {
	writer, full := &fakeMachine{diskMB: 500}, &fakeMachine{diskMB: 500}
	small, restored := &fakeMachine{}, &fakeMachine{loading: true}
	b := newBraked(t, writer, full, small, restored)
	b.step()
	// What was written before the shortage was seen does not count.
	b.host.Disk.Free, full.diskMB = 2000<<20, 8000
	equal(t, b.step(), []Cause{None, None, None, None})
	writer.diskMB, small.diskMB, restored.diskMB = 540, 60, 400
	equal(t, b.step(), []Cause{Disk, None, None, None})
	b.host.Disk.Free = 1000 << 20
	equal(t, b.step(), []Cause{Disk, None, Disk, None})
	b.host.Disk.Free = 2048 << 20
	equal(t, b.step(), []Cause{None, None, None, None})
}

func TestAWriterWaitsForTheSnapshotsUnderWay(t *testing.T) {
	writer := &fakeMachine{diskMB: 500}
	b := newBraked(t, writer)
	b.host.Disk.Free, b.host.DiskClaimed = 6<<30, 5<<30
	b.step()
	writer.diskMB = 600
	equal(t, b.step()[0] == Claims, true)
	b.host.Disk.Free, b.host.DiskClaimed = 1<<30, 0
	equal(t, b.step(), []Cause{None})
}

func TestTheHostIsWatchedMoreCloselyNearAShortage(t *testing.T) {
	host := newBraked(t).host
	host.Memory = hostmem.Reading{TotalMB: 1 << 30, AvailableMB: 1 << 30}
	equal(t, host.interval(), maxInterval)
	host.Disk.Free = 1 << 30
	equal(t, host.interval(), minDiskInterval)
	host.Memory.AvailableMB = 0
	equal(t, host.interval(), minMemoryInterval)
}

var start = time.Unix(1_000_000, 0)

type planned struct {
	Planner[string]
	now       time.Time
	sandboxes []Sandbox[string]
}

func newPlanned() *planned { return &planned{now: start} }

func (p *planned) add(s Sandbox[string]) {
	if s.CPUTime == nil {
		s.CPUTime = func() time.Duration { return 0 }
	}
	p.sandboxes = append(p.sandboxes, s)
}

func (p *planned) addIdle(key string, memoryMB int64, idleFor time.Duration) {
	p.add(Sandbox[string]{Key: key, MemoryMB: memoryMB, LastCall: start.Add(-idleFor)})
}

func (p *planned) addStalled(key string, memoryMB int64) {
	p.add(Sandbox[string]{Key: key, MemoryMB: memoryMB, Stalled: true, InCall: true, FreesMemory: true})
}

// after returns the last of the plans of so many seconds.
func (p *planned) after(seconds int, availableMB int64) (plan Plan[string]) {
	for range seconds {
		p.now = p.now.Add(time.Second)
		plan = p.Plan(p.now, available(availableMB), p.sandboxes)
	}
	return plan
}

func TestTheIdlestAreSuspendedAndNoMoreThanNeeded(t *testing.T) {
	p := newPlanned()
	p.addIdle("minute", 400, time.Minute)
	p.addIdle("day", 400, 24*time.Hour)
	p.addIdle("hour", 400, time.Hour)
	p.add(Sandbox[string]{Key: "called", MemoryMB: 2000, InCall: true})
	alwaysBusy := func() time.Duration { return p.now.Sub(start) }
	p.add(Sandbox[string]{Key: "computing", MemoryMB: 2000, LastCall: start.Add(-48 * time.Hour), CPUTime: alwaysBusy})

	equal(t, p.after(2, 1600).Short, false)
	equal(t, p.after(1, 1400).Suspend, []string{"day", "hour"})
	equal(t, p.after(1, 1800).Suspend, []string{"day"})
	plan := p.after(1, 2000)
	equal(t, []any{plan.Short, plan.Suspend}, "[false []]")
}

func TestAPauseUnderWayCountsAndOneThatFailedIsPassedOver(t *testing.T) {
	p := newPlanned()
	p.addIdle("first", 700, time.Hour)
	p.addIdle("second", 700, time.Minute)
	equal(t, p.after(2, 1400).Suspend, []string{"first"})
	equal(t, p.BeginPause("first"), true)
	equal(t, p.after(1, 1400).Suspend, []string{})
	p.FailPause("first", p.now)
	equal(t, p.after(1, 1400).Suspend, []string{"second"})
	equal(t, p.after(30, 1400).Suspend, []string{"first"})
}

func TestASandboxThatTheLeaderLeavesIsPassedOver(t *testing.T) {
	p := newPlanned()
	p.addIdle("first", 700, time.Hour)
	p.addIdle("second", 700, time.Minute)
	equal(t, p.after(30, 1400).Suspend, []string{"first"})
	equal(t, p.after(5, 1400).Suspend, []string{"second"})
}

func TestAPlanIsBounded(t *testing.T) {
	p := newPlanned()
	for i := range 100 {
		p.addIdle(fmt.Sprint(i), 10, time.Hour)
	}
	equal(t, len(p.after(2, 1400).Suspend), MaxSuspend)
}

func TestAStalledSandboxIsSuspendedOnlyIfTheIdleDoNotSuffice(t *testing.T) {
	p := newPlanned()
	p.addIdle("idle", 600, time.Hour)
	p.addStalled("smaller", 2000)
	p.addStalled("larger", 3000)
	equal(t, p.after(5, 950).Suspend, []string{"idle"})
	equal(t, p.after(1, 800).Suspend, []string{"idle", "larger"})
}

func TestASandboxThatCouldNotBeResumedIsOutOfMemory(t *testing.T) {
	p := newPlanned()
	p.addStalled("huge", 8500)
	p.addIdle("idle", 100, time.Hour)
	plan := p.after(5, 900)
	equal(t, []any{plan.Suspend, plan.TooLarge}, "[[idle] []]")
	p.sandboxes = p.sandboxes[:1]
	plan = p.after(1, 1000)
	equal(t, []any{plan.Suspend, plan.TooLarge}, "[[] [huge]]")

	p.sandboxes[0].FreesMemory = false // a microVM
	equal(t, p.after(1, 1000).Suspend, []string{"huge"})
}

func TestABusySandboxIsSuspendedOnlyAheadOfTheOOMKiller(t *testing.T) {
	p := newPlanned()
	p.add(Sandbox[string]{Key: "busy", MemoryMB: 3000, InCall: true})
	equal(t, p.after(5, 300).Suspend, []string{})
	equal(t, p.after(1, 200).Suspend, []string{"busy"})
}

func TestIdleSandboxesMakeRoomForASuspendedOne(t *testing.T) {
	p := newPlanned()
	p.addIdle("idle", 3000, time.Hour)
	p.add(Sandbox[string]{Key: "busy", MemoryMB: 3000, InCall: true})
	equal(t, p.after(2, 2500).IdleMB, 3000)
	done := p.Want(3000)
	equal(t, p.after(2, 2500).Suspend, []string{"idle"})
	done()
	equal(t, p.after(1, 2500).Short, false)
}

func TestAnUnsavableSandboxIsNeverSuspendedAndNeverWaitsForEver(t *testing.T) {
	unsavable := func(key string, memoryMB int64, stalled bool) Sandbox[string] {
		idle := func() time.Duration { return 0 }
		return Sandbox[string]{Key: key, MemoryMB: memoryMB, Stalled: stalled, Unsavable: true, CPUTime: idle}
	}
	sandboxes := []Sandbox[string]{unsavable("idle", 4000, false), unsavable("a", 2000, true), unsavable("b", 3000, true)}
	var planner Planner[string]
	var plan Plan[string]
	for second := range int64(10) {
		plan = planner.Plan(time.Unix(1000+second, 0), available(100), sandboxes)
		equal(t, fmt.Sprint(plan.Suspend, plan.IdleMB), "[] 0")
	}
	equal(t, plan.TooLarge, "[b]")
}
