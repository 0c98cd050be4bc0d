package store

import (
	"fmt"
	"io"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/proto/storepb"
)

func TestAnyNodeFindsAnImagesLayerByItsName(t *testing.T) {
	b := found(t, t.TempDir(), nil)
	image := b.newChain(noise(1, mb))
	image.save("acme/image-a")
	checkpoints := b.newChain(noise(2, 1))
	for i := range maxSearched {
		checkpoints.save(fmt.Sprint("acme/checkpoint-", i))
	}

	names := []string{filepath.Base(image.layers[0]), "01-another.layer"}
	other := b.restarted()
	layers, err := other.FindImageLayers(t.Context(), "acme", names)
	b.check(err)
	if len(layers) != 1 || layers[0] != image.local.Identify(image.layers[0]) {
		t.Errorf("it has found %v", layers)
	}
	if layers, err := other.FindImageLayers(t.Context(), "rival", names); err != nil || len(layers) > 0 {
		t.Errorf("another tenant has found %v, %v", layers, err)
	}
}

// receiveFrom returns what an image adds to the store.
func (b bench) receiveFrom(from bench, name string) int64 {
	b.Helper()
	m, err := from.Manifest(b.Context(), ref(name))
	b.check(err)
	sizes, err := b.Receive(b.Context(), ref(name), from.Parcel(m), PutOptions{},
		func(wanted *storepb.Wanted) (io.ReadCloser, error) {
			r, w := io.Pipe()
			go func() { w.CloseWithError(from.Send(b.Context(), m, wanted, w)) }()
			return r, nil
		})
	b.check(err)
	return sizes.Added
}

func TestARegionIsSentOnlyTheLayersOfAnImageThatItLacks(t *testing.T) {
	home, away := found(t, t.TempDir(), nil), found(t, t.TempDir(), nil)
	stock := home.newChain(noise(1, 2*mb))
	stock.local.Record(stock.layers[0], SharedLayer(filepath.Base(stock.layers[0])))
	stock.save("skerry/image-part-1")
	stock.on(away).save("skerry/image-part-1")
	parent := stock.on(home)
	parent.add(noise(2, 2*mb))
	parent.save("acme/image-parent")
	child := parent.on(home)
	child.add(noise(3, 100))
	child.save("acme/image-child")

	if added := away.restarted().receiveFrom(home, "acme/image-child"); added > 3*mb {
		t.Errorf("the child has added %d bytes, and so the stock image too", added)
	}
	away.wantLittle("the parent", away.restarted().receiveFrom(home, "acme/image-parent"))

	away.discard("skerry/image-part-1", "acme/image-parent")
	away.collect()
	away.check(child.on(away).matches("acme/image-child"))
	away.discard("acme/image-child")
	away.collect()
	away.wantEmpty()
}
