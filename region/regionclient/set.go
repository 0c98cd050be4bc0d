// Package regionclient is how gateways, and other regions, talk to regions: which
// there are, whether they are healthy, and who leads them.
package regionclient

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/membership/identity"
)

// A Set holds the regions that the directory lists. It is safe for concurrent use.
type Set struct {
	directory func() *directorypb.Directory
	connect   identity.Connector
	logger    *slog.Logger

	regions  atomic.Pointer[[]*Region] // by name
	probed   chan struct{}
	confirms sync.WaitGroup
	stopping chan struct{}
}

// NewSet returns a Set that Run fills.
func NewSet(directory func() *directorypb.Directory, connect identity.Connector, logger *slog.Logger) *Set {
	s := &Set{
		directory: directory, connect: connect, logger: logger,
		probed: make(chan struct{}), stopping: make(chan struct{}),
	}
	s.regions.Store(new([]*Region))
	return s
}

// All returns the regions in the order of their names. It must not be modified.
func (set *Set) All() []*Region { return *set.regions.Load() }

// Get returns nil if there is no such region.
func (set *Set) Get(name string) *Region {
	for _, r := range set.All() {
		if r.Name() == name {
			return r
		}
	}
	return nil
}

// Probed is closed once the regions that were known at the start have had a
// chance to answer. Before that, the nearest might be passed over.
func (set *Set) Probed() <-chan struct{} { return set.probed }

// Run follows the directory and probes regions until ctx ends, which must be
// after the last call of Confirm. It then waits for confirmations under way.
func (set *Set) Run(ctx context.Context) {
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	markProbed := sync.OnceFunc(func() { close(set.probed) })
	for {
		set.follow(set.directory().Regions)
		for _, r := range set.All() {
			r.pingAll()
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			markProbed()
			close(set.stopping)
			set.confirms.Wait()
			set.follow(nil)
			return
		}
		for _, r := range set.All() {
			r.judge(time.Now())
		}
		markProbed()
	}
}

// follow makes the set match the directory. A region that stays keeps its Region, and with that
// its health, its connections and its confirmations.
func (set *Set) follow(specs map[string]*directorypb.Region) {
	var regions []*Region
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		if len(specs[name].Schedulers) == 0 {
			continue
		}
		r := set.Get(name)
		if r == nil {
			r = set.newRegion(name)
		}
		r.update(specs[name])
		regions = append(regions, r)
	}
	for _, old := range *set.regions.Swap(&regions) {
		if !slices.Contains(regions, old) {
			old.close()
		}
	}
}
