package sandboxes

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/node/reply"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/timelinepb"
)

const (
	// queuePerCPU bounds the wait for a restore to some tens of seconds.
	queuePerCPU = 64
	// maxMachines leaves network slots for the pool, the frozen and teardowns.
	maxMachines = network.MaxSlots / 2
)

// Place admits a copy and begins to start it, or finds it from an earlier delivery. It returns
// at once, with the copy for AwaitStart, or else with a refusal.
func (t *Table) Place(place *nodepb.Place, term uint64) (*Copy, *nodepb.Reply) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.copies[IDOf(place)]; c != nil {
		if term < c.term {
			return nil, reply.Stale()
		}
		c.term = term
		return c, nil
	}
	costMB, refusal := t.admitLocked(place)
	if refusal != nil {
		return nil, refusal
	}
	isIsolate := place.Spec().IsIsolate()
	var ready Machine
	switch {
	case isIsolate:
	case place.From != nil:
		ready = t.takeFrozenLocked(place)
	case !place.BypassPool && place.Gpus == 0:
		ready = t.cfg.Pool.Take(place.PoolKey())
	}
	if ready == nil && !isIsolate && t.starting.machines >= queuePerCPU*runtime.NumCPU() {
		return nil, reply.With(nodepb.Outcome_OUTCOME_BUSY, "busy: %d sandboxes are waiting to start", t.starting.machines)
	}
	c := t.addLocked(place, term, costMB)
	t.work.Go(func() { t.start(c, term, ready) })
	return c, nil
}

// admitLocked returns what a new copy would count for, or a refusal.
func (t *Table) admitLocked(place *nodepb.Place) (costMB int64, refusal *nodepb.Reply) {
	if refusal := t.tombstones.refusal(IDOf(place)); refusal != nil {
		return 0, refusal
	}
	if t.closed || !t.cfg.Accepts(place) {
		return 0, reply.ShuttingDown()
	}
	costMB, isKnown := costOf(place, t.cfg.Pool, t.cfg.ReserveMB)
	freeMB := t.freeMBLocked()
	if place.Displaced {
		freeMB = t.freeForSuspendedMBLocked()
	}
	alike, most := t.present.machines, maxMachines
	if place.Spec().IsIsolate() {
		alike, most = t.present.isolates, nodepb.MaxIsolates
	}
	isResume := place.PausedEpoch != 0 || place.Displaced
	switch {
	case t.capacity.Pressure != "" && !isResume:
		return 0, reply.With(nodepb.Outcome_OUTCOME_FULL, "%s", t.capacity.Pressure)
	case !isKnown:
		return 0, reply.With(nodepb.Outcome_OUTCOME_FAILED, "template %s is not ready", place.TemplateId)
	case place.Gpus > 0 && place.Gpus > lessBooked(t.cfg.GPUs(), t.bookedGPUs).GetFree():
		return 0, reply.With(nodepb.Outcome_OUTCOME_FULL, "too few of its GPUs are free")
	case costMB > freeMB:
		return 0, reply.With(nodepb.Outcome_OUTCOME_FULL, "full: %d MB are needed and %d are free", costMB, freeMB)
	case alike >= most:
		return 0, reply.With(nodepb.Outcome_OUTCOME_FULL, "full: it has %d sandboxes", len(t.copies))
	}
	return costMB, nil
}

// costOf reports false for a template that this node cannot start yet.
func costOf(place *nodepb.Place, templates Pool, reserveMB int64) (costMB int64, isKnown bool) {
	if from := place.From; from != nil {
		return nodepb.CostMB(from.MemoryMb, from.Spec, reserveMB), true
	}
	if place.Spec().IsIsolate() {
		return nodepb.CostMB(0, place.Spec(), reserveMB), true
	}
	if stock := templates.Stock()[place.PoolKey()]; stock != nil {
		return stock.CostMb, true
	}
	if place.Built != nil { // a tenant's template is prepared when it is first asked for
		return nodepb.CostMB(0, place.Built.Template.GetSpec(), reserveMB), true
	}
	return 0, false
}

// AwaitStart returns the answer to a placement. If the start is slow, that says to ask again.
func (t *Table) AwaitStart(c *Copy) *nodepb.Reply {
	timer := time.NewTimer(nodepb.PlaceWait)
	defer timer.Stop()
	select {
	case <-timer.C:
		return reply.Starting()
	case <-c.running:
	case <-c.ctx.Done():
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil && c.instance == nil {
		return reply.ShuttingDown()
	}
	if refusal := t.tombstones.refusal(c.ID()); refusal != nil {
		return refusal
	}
	return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, FromPool: c.fromPool}
}

// start gives a new copy its instance, and then looks after it.
func (t *Table) start(c *Copy, term uint64, ready Machine) {
	in, reused, err := t.cfg.Starter.Start(c.ctx, StartRequest{
		Place:       c.Place,
		Ready:       ready,
		ReplacedLog: func() *networkpb.Log { return t.runningLog(ID{c.Place.SandboxId, c.Place.ReplacesEpoch}) },
		Fail:        func(reason string) { t.Fail(c, reason) },
	})
	if err == nil {
		c.fromPool = reused
		if err = t.setUp(c, in, term); err != nil {
			in.Destroy()
		}
	}
	if err != nil {
		t.Fail(c, "it could not be started: "+err.Error())
		return
	}
	c.log(t.cfg.Node, api.LevelInfo, describeStart(c.Place))
	t.supervise(c, in)
}

// setUp makes an instance the copy's, and gives it its network and its volumes.
func (t *Table) setUp(c *Copy, in Instance, term uint64) error {
	in.Egress().Bind(c.lease)
	if err := in.Claim(c.Place, term); err != nil {
		return err
	}
	if c.Place.EgressConfig != nil {
		if err := c.openAsPlaced(in); err != nil {
			return err
		}
	}
	if isNew := c.Place.PausedEpoch == 0 && c.Place.ReplacesEpoch == 0; isNew {
		return c.mount(in, t.cfg.Volumes)
	}
	t.remount(c, in)
	return nil
}

// remount is for a sandbox that has run before. Its user's state is worth more than a mount.
func (t *Table) remount(c *Copy, in Instance) {
	if err := c.mount(in, t.cfg.Volumes); err != nil {
		c.log(t.cfg.Node, api.LevelError, "the sandbox's volumes are not mounted: "+err.Error())
	}
}

func describeStart(place *nodepb.Place) string {
	switch {
	case place.From == nil:
		return "the sandbox started from template " + place.TemplateId
	case place.ReplacesEpoch != 0 && timelinepb.KeyIn(place.From.Id) != "":
		return fmt.Sprint("the sandbox was rewound to step ", place.From.Position.GetHead())
	case place.ReplacesEpoch != 0:
		return "the sandbox was rolled back"
	case place.PausedEpoch == 0:
		return "the sandbox started from a saved state"
	case place.Reboot || place.From.DiskOnly:
		return "the sandbox was resumed from its files"
	default:
		return "the sandbox was resumed"
	}
}

// A Survivor is a sandbox that an earlier agent left.
type Survivor struct {
	Claim *nodepb.Claim
	// Instance is nil if the sandbox has ended since, and Cause then says why.
	Instance Instance
	Cause    string
	// EgressConfig is the last that it had, or nil.
	EgressConfig *networkpb.EgressConfig
	// FollowLayers has fail called if one of a machine's layers never arrives, until ctx ends.
	FollowLayers func(ctx context.Context, fail func(reason string))
}

// Adopt takes over a survivor, whatever the capacity.
func (t *Table) Adopt(survivor Survivor) {
	t.mu.Lock()
	defer t.mu.Unlock()
	claim, in := survivor.Claim, survivor.Instance
	c := t.addLocked(claim.Place, claim.Term, nodepb.CostMB(0, claim.Spec, t.cfg.ReserveMB))
	if in == nil {
		t.endLocked(c, survivor.Cause)
		return
	}
	in.Egress().Bind(c.lease)
	c.log(t.cfg.Node, api.LevelWarn, "the node's agent restarted; earlier entries and metrics are lost")
	t.cfg.Logger.Info("adopted a sandbox", "sandbox", claim.Place.SandboxId)
	c.egress.config = survivor.EgressConfig
	if survivor.EgressConfig != nil {
		time.AfterFunc(adoptedWait, func() { c.openAsBefore(in, t.cfg.Logger) })
	}
	t.work.Go(func() {
		if m, ok := in.(Machine); ok {
			survivor.FollowLayers(c.ctx, func(reason string) { t.Fail(c, reason) })
			if m.MayBeFrozen() { // the last agent ended during a snapshot, or without a lease
				c.unfreeze(in, t.cfg.Logger)
			}
		}
		t.remount(c, in)
		t.supervise(c, in)
	})
}

// supervise lets a copy run. For a machine, it returns when that has ended or been paused, or the agent stops.
func (t *Table) supervise(c *Copy, in Instance) {
	t.mu.Lock()
	if !t.hasLocked(c) {
		t.mu.Unlock()
		in.Destroy() // stopped while it was starting
		return
	}
	c.instance = in
	t.starting.add(c, -1)
	c.measure(t.cfg.Histories)
	if c.lease != nil && !t.closed {
		t.work.Go(func() { t.enforceLease(c) })
	}
	t.mu.Unlock()
	close(c.running)

	m, ok := in.(Machine)
	if !ok {
		return
	}
	m.WatchMemory(c.ctx)
	select {
	case <-m.Done():
		if c.ctx.Err() == nil {
			t.Fail(c, m.Cause())
		}
	case <-c.ctx.Done():
	}
}
