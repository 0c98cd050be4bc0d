package scheduler

import (
	"context"
	"slices"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/scheduler/state"
)

// Without a majority of the federation, an operator's word stands in for it. The region
// records that word, takes what it is the standby for, and grants itself its lease. Once
// the federation is back it files all that there. Until some time after, it tells the
// regions that were lost so, and they ask before they let their own copies go on.

// forceKey is held in busy while the region acts on that word.
const forceKey = "the forced failover"

func (s *scheduler) ForceFailover(ctx context.Context, req *schedulerpb.ForceFailoverRequest) (*schedulerpb.ForceFailoverResponse, error) {
	l, err := s.leading()
	if err != nil {
		return nil, err
	}
	if err := l.awaitLapse(ctx, req.Regions); err != nil {
		return nil, err
	}
	if err := l.busy.lock(ctx, forceKey); err != nil {
		return nil, err
	}
	defer l.busy.unlock(forceKey)
	err = l.changeOrders(ctx, func(o *schedulerpb.OperatorState) {
		o.Forced = slices.Compact(slices.Sorted(slices.Values(append(o.Forced, req.Regions...))))
	})
	if err != nil {
		return nil, err
	}
	l.cfg.Logger.Warn("an operator has forced a failover", "from", req.Regions)
	taken, err := l.goAlone()
	return &schedulerpb.ForceFailoverResponse{Taken: taken}, rpcError(err)
}

// awaitLapse returns once the regions' leases have ended, as far as can be known. Without
// the federation, theirs end about when ours has.
func (l *leader) awaitLapse(ctx context.Context, regions []string) error {
	isUp := func(region string) bool { return !l.standing(region).GetDown() }
	for began := time.Now(); l.tenure.lapsedFor(l.clock()) < lease.Term; {
		i := slices.IndexFunc(regions, isUp)
		if i < 0 && l.tenure.lapsedFor(l.clock()) < 0 {
			break
		}
		if time.Since(began) > 2*leaseOutage && i >= 0 {
			return conflict("region %s still renews its lease, so it is not down; to empty it, use `skerry region drain`", regions[i])
		}
		if ctx.Err() != nil || !l.sleep(lendTick) {
			return rpcError(state.ErrConflict)
		}
	}
	return nil
}

// goAlone takes over from the forced regions. It may be repeated. The caller holds forceKey.
func (l *leader) goAlone() (taken uint32, _ error) {
	l.tenure.edit(func(h *holding) { h.alone = true })
	forced := l.record.OperatorState().Forced
	for _, s := range l.record.Tended() {
		if !slices.Contains(forced, s.Ownership.GetStandby()) {
			continue
		}
		err := l.withTitle(l.ctx, s.Id, func(s *state.Sandbox) error {
			_, err := l.markCustody(s, func(c *schedulerpb.OwnershipState) { c.Standby, c.Unsettled = "", false })
			return err
		})
		if err != nil && l.record.Get(s.Id) != nil {
			return taken, err
		}
	}
	for _, r := range l.record.Replicas() {
		if custody := r.Sandbox.Ownership; slices.Contains(forced, r.Owner) && custody.Standby == l.cfg.Region.Name {
			own := &schedulerpb.OwnershipState{Serial: custody.Serial, Generation: l.standing(l.cfg.Region.Name).GetGeneration()}
			if err := l.adopt(r, own, false); err != nil {
				return taken, err
			}
			taken++
		}
	}
	return taken, nil
}

// obeyForce carries a forced failover through, also one that an earlier leader began.
func (l *leader) obeyForce() {
	var filed []string
	var filedAt time.Time
	for more := true; more; more = l.sleep(tick) {
		l.busy.ifFree(forceKey, func() {
			switch forced := l.record.OperatorState().Forced; {
			case len(forced) == 0:
			case !slices.Equal(forced, filed) || l.tenure.get().alone:
				if _, err := l.goAlone(); err == nil && l.file(forced) {
					filed, filedAt = forced, time.Now()
				}
			case time.Since(filedAt) > leaseOutage: // by now no lease from before is left
				if l.changeOrders(l.ctx, func(o *schedulerpb.OperatorState) { o.Forced = nil }) == nil {
					filed = nil
				}
			}
		})
	}
}

// file reports whether the federation's titles now show what this region has taken.
func (l *leader) file(forced []string) bool {
	if l.clock() >= l.tenure.get().until {
		return false
	}
	for _, region := range forced {
		seize := &directorypb.ForceTakeover{From: region, By: l.cfg.Region.Name}
		if l.directory.Apply(l.ctx, &directorypb.Change{Kind: &directorypb.Change_ForceTakeover{ForceTakeover: seize}}) != nil {
			return false
		}
	}
	l.tenure.edit(func(h *holding) { h.alone = false })
	return true
}
