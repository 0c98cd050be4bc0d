package federation

import (
	"context"
	"sync"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/membership/lease"
)

const leaseTick = 100 * time.Millisecond

// A grantor is what the leader knows of leases during one term. It starts as if it
// had just granted every region one, since the last leader may have.
type grantor struct {
	mu      sync.Mutex
	regions map[string]*grants
}

type grants struct {
	// locked is full from the decision that a lease has lapsed until that is committed. It is
	// no mutex, since a simulation's clock stands still while anything waits for one.
	locked chan struct{}
	// silent adds up ticks, so that a stall of this process is not held against the region.
	silent time.Duration
}

func newGrantor() *grantor { return &grantor{regions: map[string]*grants{}} }

// lock returns a region's grants, which the caller has to unlock.
func (g *grantor) lock(region string) *grants {
	g.mu.Lock()
	r := g.regions[region]
	if r == nil {
		r = &grants{locked: make(chan struct{}, 1)}
		g.regions[region] = r
	}
	g.mu.Unlock()
	r.locked <- struct{}{}
	return r
}

func (r *grants) unlock() { <-r.locked }

// Renew implements directorypb.FederationHandler.
func (v *Voter) Renew(ctx context.Context, _ *directorypb.RenewRequest) (*directorypb.RenewResponse, error) {
	region, err := v.callingRegion(ctx)
	g := v.grantor.Load()
	if err != nil {
		return nil, err
	}
	if g == nil || v.log.Prove() != nil || v.grantor.Load() != g {
		return nil, errNotLeader
	}
	r := g.lock(region)
	defer r.unlock()
	r.silent = -leaseTick // the next tick may be due at once
	current, _ := v.state.get()
	if current.LeaseStatuses[region].GetDown() {
		if current, err = commit[*directorypb.Directory](v, &directorypb.Change{Kind: &directorypb.Change_ReturnRegion{ReturnRegion: region}}); err != nil {
			return nil, err
		}
		v.logger.Info("a region has its lease again", "region", region)
	}
	return &directorypb.RenewResponse{Generation: current.LeaseStatuses[region].GetGeneration()}, nil
}

// watchLeases records each lapse, until ctx ends.
func (v *Voter) watchLeases(ctx context.Context, g *grantor) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(leaseTick):
		}
		current, _ := v.state.get()
		if current.Quarantined {
			continue
		}
		for region := range current.Regions {
			v.age(g, region)
		}
	}
}

func (v *Voter) age(g *grantor, region string) {
	r := g.lock(region)
	defer r.unlock()
	current, _ := v.state.get()
	r.silent += leaseTick
	if r.silent < lease.Wait || current.LeaseStatuses[region].GetDown() {
		return
	}
	// An error means that the term is over, and nothing more is granted in it.
	if _, err := commit[*directorypb.Directory](v, &directorypb.Change{Kind: &directorypb.Change_LapseRegion{LapseRegion: region}}); err == nil {
		v.logger.Warn("a region's lease has lapsed", "region", region)
	}
}
