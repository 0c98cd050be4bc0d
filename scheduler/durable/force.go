package durable

import (
	"context"
	"slices"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// leaseOutage is how long a region is without a lease before that is more than an election.
	leaseOutage = 2 * lease.Term
	lapsePoll   = 100 * time.Millisecond
)

// Forced is a failover for when most of the federation is lost too, so that an operator's word
// has to stand in for it:
//
//  1. The region records which regions the operator says are down.
//  2. It adopts the replicas that it has of theirs, and grants itself its lease.
//  3. Once the federation is back, the region has it change the ownership records to match.
//  4. Until some time after that, its status names those regions. One that returns reads its
//     standbys' statuses before it runs its own copies again (leases.Region.Covers).
type Forced struct {
	term      *term.Term
	peers     *peers.Peers
	lease     *leases.Region
	ownership *Ownership
	failover  *Failover
}

// Begin takes an operator's word that regions are down, and returns how many sandboxes it has adopted.
func (f *Forced) Begin(ctx context.Context, regions []string) (taken uint32, _ error) {
	if err := f.awaitLapse(ctx, regions); err != nil {
		return 0, err
	}
	unlock, err := f.term.Locks.ForcedFailover.Lock(ctx)
	if err != nil {
		return 0, err
	}
	defer unlock()
	err = f.term.ChangeOperatorState(ctx, func(o *schedulerpb.OperatorState) {
		o.Forced = append(o.Forced, regions...)
		slices.Sort(o.Forced)
		o.Forced = slices.Compact(o.Forced)
	})
	if err != nil {
		return 0, err
	}
	f.term.Logger.Warn("an operator has forced a failover", "from", regions)
	return f.takeOver()
}

// awaitLapse returns once the regions' leases have ended, as far as can be known. Without the
// federation, theirs end about when ours has.
func (f *Forced) awaitLapse(ctx context.Context, regions []string) error {
	began := time.Now()
	for f.lease.LapsedFor() < lease.Term {
		up := slices.IndexFunc(regions, func(region string) bool { return !f.peers.IsDown(region) })
		if up < 0 && f.lease.LapsedFor() < 0 { // the federation works, and says the same
			return nil
		}
		if up >= 0 && time.Since(began) > 2*leaseOutage {
			return failure.Errorf(failure.Conflict,
				"region %s still renews its lease, so it is not down; to empty it, use `skerry region drain`", regions[up])
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !f.term.Sleep(lapsePoll) {
			return raftlog.ErrNotLeader
		}
	}
	return nil
}

// takeOver may be repeated. The caller holds the ForcedFailover lock.
func (f *Forced) takeOver() (taken uint32, _ error) {
	f.lease.SetSelfGranted(true)
	forced := f.term.Record.OperatorState().Forced
	if err := f.dropStandbys(forced); err != nil {
		return 0, err
	}
	for _, r := range f.term.Record.Replicas() {
		theirs := r.Sandbox.Ownership
		if !slices.Contains(forced, r.Owner) || theirs.Standby != f.term.Region {
			continue
		}
		generation := f.term.Directory.Current().LeaseStatuses[f.term.Region].GetGeneration()
		ours := &schedulerpb.OwnershipState{Serial: theirs.Serial, Generation: generation}
		if err := f.failover.adopt(r, ours, false); err != nil {
			return taken, err
		}
		taken++
	}
	return taken, nil
}

// dropStandbys frees this region's own sandboxes from the standbys that are down.
func (f *Forced) dropStandbys(forced []string) error {
	drop := func(s *state.Sandbox) error {
		_, err := f.ownership.edit(s, func(own *schedulerpb.OwnershipState) {
			own.Standby = ""
			own.Unsettled = false
		})
		return err
	}
	for _, s := range f.term.Record.DurableOrMoving() {
		if !slices.Contains(forced, s.Ownership.GetStandby()) {
			continue
		}
		if err := f.ownership.withLock(f.term.Context(), s.Id, drop); err != nil && f.term.Record.Get(s.Id) != nil {
			return err
		}
	}
	return nil
}

// A report is of the regions whose takeover the federation has been told of.
type report struct {
	regions []string
	at      time.Time
}

// Run carries forced failovers through, also one that an earlier leader began, until the term ends.
func (f *Forced) Run() {
	var last report
	for {
		f.term.Locks.ForcedFailover.IfFree(func() { last = f.advance(last) })
		if !f.term.Sleep(term.Tick) {
			return
		}
	}
}

// advance takes the next step, and returns the last report.
func (f *Forced) advance(last report) report {
	forced := f.term.Record.OperatorState().Forced
	switch {
	case len(forced) == 0:
	case !slices.Equal(forced, last.regions) || f.lease.IsSelfGranted():
		if _, err := f.takeOver(); err == nil && f.tellFederation(forced) {
			return report{forced, time.Now()}
		}
	case time.Since(last.at) > leaseOutage: // by now no lease from before is left
		end := func(o *schedulerpb.OperatorState) { o.Forced = nil }
		if f.term.ChangeOperatorState(f.term.Context(), end) == nil {
			return report{}
		}
	}
	return last
}

// tellFederation reports whether the ownership records now show what this region has taken.
func (f *Forced) tellFederation(forced []string) bool {
	if _, isLeased := f.lease.Generation(); !isLeased {
		return false
	}
	for _, region := range forced {
		takeover := &directorypb.ForceTakeover{From: region, By: f.term.Region}
		change := &directorypb.Change{Kind: &directorypb.Change_ForceTakeover{ForceTakeover: takeover}}
		if f.term.Directory.Apply(f.term.Context(), change) != nil {
			return false
		}
	}
	f.lease.SetSelfGranted(false)
	return true
}
