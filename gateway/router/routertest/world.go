// Package routertest runs a real Router against fake regions, in memory. It is for tests in a
// synctest bubble, where its timeouts cost nothing and are exact.
package routertest

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/regionclient"
)

// A World has the regions sjc, fra and sin, which are at 0, 10 and 20 degrees east.
type World struct {
	Router        *router.Router
	SJC, FRA, SIN *Region

	regions   map[string]*Region
	directory atomic.Pointer[directorypb.Directory]
	records   sync.Map // of *directorypb.Ownership, by sandbox
}

// New returns once the regions are healthy. All stops when the test ends.
func New(t *testing.T) *World {
	w := &World{SJC: newRegion("sjc"), FRA: newRegion("fra"), SIN: newRegion("sin"), regions: map[string]*Region{}}
	d := &directorypb.Directory{Version: 1, Regions: map[string]*directorypb.Region{}}
	for i, region := range []*Region{w.SJC, w.FRA, w.SIN} {
		w.regions[region.name] = region
		d.Regions[region.name] = &directorypb.Region{
			Name:       region.name,
			Longitude:  float64(10 * i),
			Schedulers: []*directorypb.Member{{Name: region.name + "-1", Address: region.name + ".test"}},
		}
	}
	w.directory.Store(d)

	connect := func(peer identity.ID) identity.Pool { return w.regions[peer.Region] }
	set := regionclient.NewSet(w.Current, connect, slog.New(slog.DiscardHandler))
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { set.Run(ctx) })
	<-set.Probed()
	w.Router = router.New(set, w, ids.NewSandbox)
	t.Cleanup(func() {
		w.Router.Close()
		stop()
		running.Wait()
		time.Sleep(time.Minute) // pings to a silent region have to time out
	})
	return w
}

// Current implements router.Directory.
func (w *World) Current() *directorypb.Directory { return w.directory.Load() }

// Change edits the directory, and lets the gateway notice.
func (w *World) Change(edit func(*directorypb.Directory)) {
	d := proto.CloneOf(w.Current())
	edit(d)
	w.directory.Store(d)
	time.Sleep(time.Second)
}

// SetOwner gives a sandbox an ownership record.
func (w *World) SetOwner(id, region string) {
	w.records.Store(id, &directorypb.Ownership{Owner: region})
}

// Ownerships implements router.Directory.
func (w *World) Ownerships(_ context.Context, sandboxes []string) (map[string]*directorypb.Ownership, error) {
	found := map[string]*directorypb.Ownership{}
	for _, id := range sandboxes {
		if record, ok := w.records.Load(id); ok {
			found[id] = record.(*directorypb.Ownership)
		}
	}
	return found, nil
}
