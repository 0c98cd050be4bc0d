// Package peers is a leader's view of the other regions: how to call them, and which of them
// a sandbox may go to.
package peers

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/regionclient"
	"skerry.dev/skerry/scheduler/term"
)

// timeouts outlast another region's election, and little more, since there may be a next to try.
var timeouts = regionclient.Timeouts{Silence: 2 * time.Second, Election: 3 * time.Second}

// Peers is one term's. It is safe for concurrent use.
type Peers struct {
	term    *term.Term
	here    geo.Point
	regions *regionclient.Set
	ranking atomic.Pointer[ranking]
}

// A ranking has the other regions of one directory, nearest first.
type ranking struct {
	directory *directorypb.Directory
	names     []string
}

// New returns the peers of a region at a position. They are unknown until Run has begun.
func New(t *term.Term, here geo.Point, connect identity.Connector) *Peers {
	others := func() *directorypb.Directory {
		regions := maps.Clone(t.Directory.Current().Regions)
		delete(regions, t.Region)
		return &directorypb.Directory{Regions: regions}
	}
	return &Peers{term: t, here: here, regions: regionclient.NewSet(others, connect, t.Logger)}
}

// Run probes the other regions until the term ends.
func (p *Peers) Run() { p.regions.Run(p.term.Context()) }

// Get returns nil if there is no such region.
func (p *Peers) Get(name string) *regionclient.Region { return p.regions.Get(name) }

// Call calls another region's leader. Its error is fit for a user, and its reason is
// failure.Quota or else failure.Unavailable.
func Call[Req, Reply any](ctx context.Context, p *Peers, region string, req *Req,
	method func(schedulerpb.SchedulerClient, context.Context, *Req) (*Reply, error),
) (*Reply, error) {
	peer := p.Get(region)
	if peer == nil {
		return nil, failure.Errorf(failure.Unavailable, "region %s cannot be reached", region)
	}
	reply, err := regionclient.Call(ctx, peer, timeouts, req, method)
	if failure.ReasonOf(err) == failure.Quota {
		return nil, failure.Errorf(failure.Quota, "%s", failure.Message(err))
	}
	if err != nil {
		return nil, failure.Errorf(failure.Unavailable, "region %s: %s", region, failure.Message(err))
	}
	return reply, nil
}

// Nearest returns the other regions, nearest first.
func (p *Peers) Nearest() []*regionclient.Region {
	names := p.rankedNames()
	nearest := make([]*regionclient.Region, 0, len(names))
	for _, name := range names {
		if region := p.Get(name); region != nil {
			nearest = append(nearest, region)
		}
	}
	return nearest
}

// NearestNames is Nearest, and also has the regions that have not been probed yet.
func (p *Peers) NearestNames() []string { return slices.Clone(p.rankedNames()) }

// rankedNames sorts once for each directory, since it is called for every durable sandbox in every tick.
func (p *Peers) rankedNames() []string {
	directory := p.term.Directory.Current()
	if known := p.ranking.Load(); known != nil && known.directory == directory {
		return known.names
	}
	distance := func(name string) float64 {
		region := directory.Regions[name]
		return p.here.DistanceKm(geo.Point{Lat: region.Latitude, Lon: region.Longitude})
	}
	names := slices.SortedFunc(maps.Keys(directory.Regions), func(a, b string) int {
		return cmp.Or(cmp.Compare(distance(a), distance(b)), cmp.Compare(a, b))
	})
	names = slices.DeleteFunc(names, func(name string) bool { return name == p.term.Region })
	p.ranking.Store(&ranking{directory, names})
	return names
}
