package federation

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/membership/lease"
)

// The log records only two things about a region's lease: that it has lapsed, and that the region
// has returned. Renewals are in the leader's memory.

const leaseTick = 100 * time.Millisecond

// lapse marks a region as down. It raises the generation, which lets standbys take over, only if
// there is a third region to break the tie. Of two regions, the one with more voters would always
// win, whichever of them was cut off.
func lapse(d *directorypb.Directory, region string) {
	status := &directorypb.LeaseStatus{Generation: d.LeaseStatuses[region].GetGeneration(), Down: true}
	if d.FailsOverFrom(region) {
		status.Generation++
	}
	d.LeaseStatuses[region] = status
}

// markReturned marks a region as up.
func markReturned(d *directorypb.Directory, region string) {
	d.LeaseStatuses[region] = &directorypb.LeaseStatus{Generation: d.LeaseStatuses[region].GetGeneration()}
}

// raiseGeneration makes a region claim each of its sandboxes again, once it has renewed its lease.
func raiseGeneration(d *directorypb.Directory, region string) {
	old := d.LeaseStatuses[region]
	d.LeaseStatuses[region] = &directorypb.LeaseStatus{Generation: old.GetGeneration() + 1, Down: old.GetDown()}
}

// A grantor grants region leases during one term of the leader's. It starts as if it had just
// granted one to every region, because the last leader may have.
type grantor struct {
	directory func() *directorypb.Directory
	commit    func(*directorypb.Change) (*directorypb.Directory, error)
	logger    *slog.Logger

	mu      sync.Mutex
	regions map[string]*regionLease
}

type regionLease struct {
	// locked is full from the decision that a lease has lapsed until that is committed. It is
	// no mutex, since a simulation's clock stands still while anything waits for one.
	locked chan struct{}
	// silent is the time since the last renewal. It adds up ticks instead of reading the clock,
	// so that a stall of this process does not count against the region.
	silent time.Duration
}

// lock returns a region's lease, which the caller has to unlock.
func (g *grantor) lock(region string) *regionLease {
	g.mu.Lock()
	r := g.regions[region]
	if r == nil {
		r = &regionLease{locked: make(chan struct{}, 1)}
		g.regions[region] = r
	}
	g.mu.Unlock()
	r.locked <- struct{}{}
	return r
}

func (r *regionLease) unlock() { <-r.locked }

// renew grants a region its lease, and returns the generation. The caller has proved that it leads.
func (g *grantor) renew(region string) (generation uint64, _ error) {
	r := g.lock(region)
	defer r.unlock()
	r.silent = -leaseTick // the next tick may be due at once
	status := g.directory().LeaseStatuses[region]
	if !status.GetDown() {
		return status.GetGeneration(), nil
	}
	d, err := g.commit(&directorypb.Change{Kind: &directorypb.Change_ReturnRegion{ReturnRegion: region}})
	if err != nil {
		return 0, err
	}
	g.logger.Info("a region has its lease again", "region", region)
	return d.LeaseStatuses[region].GetGeneration(), nil
}

// run records each lapse, until ctx ends.
func (g *grantor) run(ctx context.Context) {
	for sleep(ctx, leaseTick) {
		d := g.directory()
		if d.Quarantined {
			continue
		}
		for region := range d.Regions {
			g.tick(region)
		}
	}
}

func (g *grantor) tick(region string) {
	r := g.lock(region)
	defer r.unlock()
	r.silent += leaseTick
	if r.silent < lease.Wait || g.directory().LeaseStatuses[region].GetDown() {
		return
	}
	// An error means that the term is over, and nothing more is granted in it.
	if _, err := g.commit(&directorypb.Change{Kind: &directorypb.Change_LapseRegion{LapseRegion: region}}); err == nil {
		g.logger.Warn("a region's lease has lapsed", "region", region)
	}
}

// Renew implements directorypb.FederationHandler.
func (v *Voter) Renew(ctx context.Context, _ *directorypb.RenewRequest) (*directorypb.RenewResponse, error) {
	region, err := v.callingRegion(ctx)
	if err != nil {
		return nil, err
	}
	// The proof has to be of the term that the grantor belongs to.
	g := v.grantor.Load()
	if g == nil || v.log.Prove() != nil || v.grantor.Load() != g {
		return nil, errNotLeader
	}
	generation, err := g.renew(region)
	if err != nil {
		return nil, err
	}
	return &directorypb.RenewResponse{Generation: generation}, nil
}
