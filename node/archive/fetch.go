package archive

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"skerry.dev/skerry/node/arrival"
	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/nodepb"
)

// minOnDemandBytes is the smallest layer that a restore does not wait for.
const minOnDemandBytes = 32 << 20

// Get returns a whole snapshot from the cache, or else by way of that from the store.
func (a *Archive) Get(ctx context.Context, ref *nodepb.StoredRef) (*cache.Pinned, error) {
	return a.getWhole(ctx, ref, store.Base{})
}

// GetOnDemand is Get, but does not wait for large layers if the snapshot's runtime need not.
// It returns those that are on their way.
func (a *Archive) GetOnDemand(ctx context.Context, ref *nodepb.StoredRef) (*cache.Pinned, []*arrival.Fill, error) {
	return a.get(ctx, ref, fetchOptions{onDemand: true})
}

// FillsIn is as in arrival.Fetcher.
func (a *Archive) FillsIn(dir string) ([]*arrival.Fill, error) { return a.arrivals.FillsIn(dir) }

// Unpack brings a snapshot and its image into the cache. For one without layers, that is quicker
// if the cache has an earlier one of the same sandbox; baseID may be empty.
func (a *Archive) Unpack(ctx context.Context, ref *nodepb.StoredRef, baseID string) error {
	var base store.Base
	onlyIfCached := func(string) (*nodepb.Snapshot, error) { return nil, fs.ErrNotExist }
	if pinned, err := a.cache.Get(ctx, baseID, onlyIfCached); err == nil {
		defer pinned.Release()
		if manifest, err := a.Manifest(ctx, &nodepb.StoredRef{Tenant: ref.Tenant, Id: baseID}); err == nil {
			base = store.Base{Manifest: manifest, Dir: pinned.Dir}
		}
	}
	pinned, err := a.getWhole(ctx, ref, base)
	if err != nil {
		return err
	}
	defer pinned.Release()
	if pinned.Spec.GetImage() == nil { // an installed one is a part
		return nil
	}
	root, err := a.host.RootImage(ctx, pinned.Spec)
	if err == nil {
		root.Release()
	}
	return err
}

type fetchOptions struct {
	base     store.Base
	onDemand bool
}

// getWhole also waits for the layers that another caller has left on their way.
func (a *Archive) getWhole(ctx context.Context, ref *nodepb.StoredRef, base store.Base) (*cache.Pinned, error) {
	pinned, fills, err := a.get(ctx, ref, fetchOptions{base: base})
	for _, fill := range fills {
		if err := fill.Wait(ctx); err != nil {
			pinned.Release()
			return nil, err
		}
	}
	return pinned, err
}

func (a *Archive) get(
	ctx context.Context, ref *nodepb.StoredRef, opts fetchOptions,
) (*cache.Pinned, []*arrival.Fill, error) {
	pinned, fills, err := a.getOnce(ctx, ref, opts)
	if errors.Is(err, arrival.ErrIncomplete) {
		// The store may have been mended since. If not, this says what is wrong with it.
		a.cache.Drop(ref.Id)
		opts.onDemand = false
		return a.getOnce(ctx, ref, opts)
	}
	return pinned, fills, err
}

func (a *Archive) getOnce(
	ctx context.Context, ref *nodepb.StoredRef, opts fetchOptions,
) (*cache.Pinned, []*arrival.Fill, error) {
	pinned, err := a.cache.Get(ctx, ref.Id, func(dir string) (*nodepb.Snapshot, error) {
		return Bounded(ctx, func() (*nodepb.Snapshot, error) { return a.fetch(ctx, ref, dir, opts) })
	})
	if err != nil {
		return nil, nil, err
	}
	fills, err := a.arrivals.FillsIn(pinned.Dir)
	if err != nil {
		pinned.Release()
		return nil, nil, err
	}
	return pinned, fills, nil
}

func (a *Archive) fetch(
	ctx context.Context, ref *nodepb.StoredRef, dir string, opts fetchOptions,
) (*nodepb.Snapshot, error) {
	manifest, err := a.Store.Manifest(ctx, ref)
	if err != nil {
		return nil, err
	}
	return manifest.Snapshot, a.fetchFiles(ctx, manifest, dir, opts)
}

func (a *Archive) fetchFiles(ctx context.Context, manifest store.Manifest, dir string, opts fetchOptions) error {
	lacking := a.linkLayers(manifest, dir)
	release, err := a.cache.Claim(dir, lacking.Bytes(), true) // it may be for a resume
	if err != nil {
		return err
	}
	defer release()

	var later []store.LayerID
	if opts.onDemand && a.host.LoadsOnDemand(manifest.Snapshot) {
		later = lacking.LargeLayers(minOnDemandBytes)
	}
	now := lacking.Without(later)
	if err := a.Store.Fetch(ctx, now, dir, opts.base); err != nil {
		return err
	}
	for _, id := range now.Layers() {
		a.cache.Layers.Record(filepath.Join(dir, id.Name), id)
	}
	for _, id := range later {
		if err := a.arrivals.Start(ctx, manifest, id, dir); err != nil {
			return err
		}
	}
	return nil
}
