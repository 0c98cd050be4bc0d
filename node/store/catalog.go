package store

import (
	"errors"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"skerry.dev/skerry/proto/storepb"
)

const (
	maxKnownLayers  = 16384
	maxDamagedPacks = 4096
	// A search reads the manifests of the newest claims, up to maxSearched.
	maxSearched = 256
)

// A catalog is what one node has learnt of the layers in the store. It is only a hint: an
// upload checks each witness that it relies on.
type catalog struct {
	// witnesses has, for each layer, the last snapshot that was seen to have it.
	witnesses *lru.Cache[LayerID, *witness]
	damaged   *lru.Cache[string, struct{}] // by the packs' whole names
	scrubbed  *lru.Cache[string, int64]    // when, by the pieces' places

	mu      sync.Mutex
	writing map[LayerID]chan struct{} // by owner and name; closed when the upload ends
}

// A witness is a snapshot's claim, with the layers that it keeps.
type witness struct {
	claim  Manifest // with no files
	layers map[LayerID]*storepb.PackedFile
}

func newCatalog() *catalog {
	c := &catalog{writing: map[LayerID]chan struct{}{}}
	// These fail only for a size below one.
	c.witnesses, _ = lru.New[LayerID, *witness](maxKnownLayers)
	c.damaged, _ = lru.New[string, struct{}](maxDamagedPacks)
	c.scrubbed, _ = lru.New[string, int64](maxScrubbed)
	return c
}

func witnessOf(m Manifest) *witness {
	w := &witness{
		claim:  Manifest{Manifest: &storepb.Manifest{Claim: m.Claim}, tenant: m.tenant},
		layers: map[LayerID]*storepb.PackedFile{},
	}
	for _, file := range m.Packed {
		if IsLayer(file.Name) {
			w.layers[idOf(m.tenant, file)] = file
		}
	}
	return w
}

func (c *catalog) learn(m Manifest) {
	w := witnessOf(m)
	for id := range w.layers {
		if c.offers(w, id) {
			c.witnesses.Add(id, w)
		}
	}
}

func (c *catalog) forget(w *witness) {
	for id := range w.layers {
		if known, _ := c.witnesses.Peek(id); known == w {
			c.witnesses.Remove(id)
		}
	}
}

// noteDamage keeps uploads from relying on a piece's pack if err says that it is corrupt. It returns err.
func (c *catalog) noteDamage(p piece, err error) error {
	if errors.Is(err, ErrCorrupt) {
		c.damaged.Add(p.packName(), struct{}{})
	}
	return err
}

// offers reports whether a witness has a layer, in no pack that is known to be damaged.
func (c *catalog) offers(w *witness, id LayerID) bool {
	file := w.layers[id]
	if file == nil {
		return false
	}
	if c.damaged.Len() == 0 {
		return true
	}
	isDamaged := func(p piece) bool { return c.damaged.Contains(p.packName()) }
	return !slices.ContainsFunc(piecesOf(w.claim.tenant, file), isDamaged)
}

// cover gives as many of the layers as it can a witness, and uses few: each costs a request.
func (c *catalog) cover(layers []LayerID) map[LayerID]*witness {
	var candidates []*witness
	for _, id := range layers {
		if w, ok := c.witnesses.Get(id); ok {
			candidates = append(candidates, w)
		}
	}
	covered := map[LayerID]*witness{}
	for {
		var best *witness
		var most []LayerID
		for _, w := range candidates {
			offered := slices.DeleteFunc(slices.Clone(layers), func(id LayerID) bool {
				return covered[id] != nil || !c.offers(w, id)
			})
			if len(offered) > len(most) {
				best, most = w, offered
			}
		}
		if best == nil {
			return covered
		}
		for _, id := range most {
			covered[id] = best
		}
	}
}

// beginWriting keeps this node's other uploads from writing the same layers, until end is
// called. If one is writing any of them, it returns only a channel to wait on.
func (c *catalog) beginWriting(layers []LayerID) (end func(), busy <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var keys []LayerID
	for _, id := range layers {
		key := LayerID{Owner: id.Owner, Name: id.Name}
		if other := c.writing[key]; other != nil {
			return nil, other
		}
		keys = append(keys, key)
	}
	ended := make(chan struct{})
	for _, key := range keys {
		c.writing[key] = ended
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, key := range keys {
			delete(c.writing, key)
		}
		close(ended)
	}, nil
}
