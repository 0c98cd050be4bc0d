package parts

import (
	"context"
	"errors"
	"fmt"

	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/parts"
)

// An image that templates are built on is stored as a layer, which belongs to no tenant. Their
// images name the same packs, and so keep them after the part itself has gone.

// sharedLayer is the store.LocalLayers of such a part. It is the layer's name.
type sharedLayer string

func (l sharedLayer) Identify(string) store.LayerID { return store.SharedLayer(string(l)) }

func (sharedLayer) Record(string, store.LayerID) {}

// StoreAsLayer returns once the store has one of this node's images as a layer, and says which.
func (k *Keeper) StoreAsLayer(ctx context.Context, image string) (store.LayerID, error) {
	if err := k.converting.Acquire(ctx, 1); err != nil {
		return store.LayerID{}, err
	}
	defer k.converting.Release(1)
	key := parts.Key{Name: image}
	id, err := k.layerOf(ctx, key, Exists)
	if errors.Is(err, errNoLayer) || errors.Is(err, store.ErrCorrupt) {
		id, err = k.layerOf(ctx, key, Rewrite)
	}
	if err != nil {
		return id, fmt.Errorf("storing %s, which the template is built on: %w", key, err)
	}
	return id, nil
}

var errNoLayer = errors.New("it is not stored as a layer")

func (k *Keeper) layerOf(ctx context.Context, key parts.Key, check Check) (store.LayerID, error) {
	files, err := k.cfg.Host.PartFiles(key)
	if err != nil {
		return store.LayerID{}, err
	}
	part, err := k.store(ctx, key, files, check, true)
	if err != nil {
		return store.LayerID{}, err
	}
	manifest, err := k.cfg.Store.Manifest(ctx, refOf(part))
	if err != nil {
		return store.LayerID{}, err
	}
	layers := manifest.Layers()
	if len(layers) != 1 || !layers[0].Shared() || layers[0].Name != parts.LayerName(key.Name) {
		return store.LayerID{}, errNoLayer
	}
	return layers[0], nil
}
