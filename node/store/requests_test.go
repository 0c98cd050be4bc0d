package store

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"skerry.dev/skerry/node/store/bucket/s3test"
	"skerry.dev/skerry/proto/nodepb"
)

// testRequests does in both regions what a leader has their nodes do for one busy sandbox with
// an interval of 10 s, from one round of garbage to the next.
func testRequests(t *testing.T, service *s3test.Service) {
	const checkpoints, perLabel = 90, 6
	var requests atomic.Int64
	home := found(t, service.CountingURL("home", &requests), testKey)
	standby := found(t, service.CountingURL("standby", &requests), testKey)
	c := home.newChain(noise(1, mb), noise(2, 9*mb))
	c.local.Record(c.layers[0], SharedLayer(filepath.Base(c.layers[0])))
	checkpoint := func(i int) {
		if len(c.layers) == 16 { // as when the runtime has merged them
			c.layers = c.layers[:2]
		}
		c.add(noise(byte(i), 16*pageBytes))
		name := fmt.Sprint("a/", i)
		home.check(home.CheckLately(t.Context()))
		c.save(name)
		_, err := home.send(name, standby, slices.Clone)
		home.check(err)
	}
	checkpoint(0)

	requests.Store(0)
	for i := 1; i <= checkpoints; i++ {
		checkpoint(i)
		if i%perLabel == 0 {
			labels := []*nodepb.WriteLabels_Label{
				{Ref: ref("a/sandbox"), Data: []byte{1}},
				{Ref: ref("skerry/watermark"), Data: []byte{1}},
			}
			home.check(home.Labels().Write(t.Context(), labels))
		}
	}
	last := fmt.Sprint("a/", checkpoints)
	for _, b := range []bench{home, standby} {
		refs, _, err := b.List(t.Context(), nil, 1000)
		b.check(err)
		b.check(b.Discard(t.Context(), slices.DeleteFunc(refs, func(r *nodepb.StoredRef) bool { return refPath(r) == last })))
		b.collect()
	}
	each := float64(requests.Load()) / checkpoints
	t.Logf("%.2f requests for each checkpoint", each)
	if each > 10 {
		t.Error("that is more than ten")
	}

	home.check(errors.Join(c.matches(last), c.on(standby).matches(last)))
	if packs := standby.names(packsPrefix); len(packs) > len(c.layers) {
		t.Errorf("%d layers are in %d packs", len(c.layers), len(packs))
	}
}
