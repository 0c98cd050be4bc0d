package archive

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
)

// A built image is cached and stored as a snapshot whose files are its layers. So it names all
// that it needs, and shares that with other images as snapshots do.
//
// A layer's name is its place in the image, and a digest of it and of the names below it. An
// operator's image, as the lowest, has the name that parts.LayerName gives it. The cache leaves
// that one out if the host keeps it anyway.

// flatFile is the one file of an image that release 33eca20 has built.
const flatFile = "root.erofs"

func layerName(place int, digest []byte) string {
	return fmt.Sprintf("%02d-%.20x%s", place, digest, machine.LayerSuffix)
}

// rootOf releases the entry after an error.
func (a *Archive) rootOf(id string, pinned *cache.Pinned) (instance.RootImage, error) {
	root := instance.RootImage{Release: pinned.Release}
	if name := pinned.Images.GetRoot(); name != "" {
		root.Layers = append(root.Layers, a.host.KeptLayer(name))
	}
	entries, err := os.ReadDir(pinned.Dir)
	if err != nil {
		pinned.Release()
		return instance.RootImage{}, err
	}
	for _, entry := range entries {
		layer := instance.ImageLayer{Name: entry.Name(), Path: filepath.Join(pinned.Dir, entry.Name())}
		if layer.Name == flatFile {
			digest := sha256.Sum256([]byte(id))
			layer.Name = layerName(0, digest[:])
		}
		root.Layers = append(root.Layers, layer)
	}
	return root, nil
}

// keptAs returns the name under which the host keeps a layer until the agent ends, or "".
func (a *Archive) keptAs(layerName string) string {
	if name, ok := parts.ImageOfLayer(layerName); ok && a.host.Kept().PinImage(name) {
		return name
	}
	return ""
}

func newImageEntry() *nodepb.Snapshot {
	return &nodepb.Snapshot{Format: nodepb.Format, Images: &nodepb.Images{}}
}

// image implements instance.ImageSource.
func (a *Archive) image(ctx context.Context, image *directorypb.Image) (instance.RootImage, error) {
	pinned, err := a.cache.Get(ctx, image.Id, func(dir string) (*nodepb.Snapshot, error) {
		return Bounded(ctx, func() (*nodepb.Snapshot, error) { return a.fetchImage(ctx, nodepb.RefOf(image), dir) })
	})
	if err != nil {
		return instance.RootImage{}, err
	}
	return a.rootOf(image.Id, pinned)
}

func (a *Archive) fetchImage(ctx context.Context, ref *nodepb.StoredRef, dir string) (*nodepb.Snapshot, error) {
	manifest, err := a.Store.Manifest(ctx, ref)
	if err != nil {
		return nil, err
	}
	entry, layers := newImageEntry(), manifest.Layers()
	if len(layers) == 0 {
		return entry, a.fetchFiles(ctx, manifest, dir, fetchOptions{})
	}
	for i, id := range layers {
		if name := a.keptAs(id.Name); name != "" {
			entry.Images.Root = name
			continue
		}
		others := slices.Delete(slices.Clone(layers), i, i+1)
		if err := a.fetchLayer(ctx, id, manifest.Without(others), dir); err != nil {
			return nil, err
		}
	}
	return entry, nil
}

// fetchLayer takes a manifest that has only that layer. Images that share one are often asked for
// together, so the others wait for the first, and then find the layer on the node.
func (a *Archive) fetchLayer(ctx context.Context, id store.LayerID, manifest store.Manifest, dir string) error {
	ended := make(chan struct{})
	defer close(ended)
	for {
		other, isBusy := a.fetchingLayers.LoadOrStore(id, ended)
		if !isBusy {
			defer a.fetchingLayers.Delete(id)
			return a.fetchFiles(ctx, manifest, dir, fetchOptions{})
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// A Draft is an image that has yet to be written: a layer, and those that it lies on.
type Draft struct {
	Below []instance.ImageLayer
	Top   *rootfs.Layout
}

// WriteImage puts a tenant's image in the cache, where instances can boot from it. If the cache
// has one of that ID, it returns that, and does not call draft.
func (a *Archive) WriteImage(
	ctx context.Context, tenant, id string, draft func() (Draft, error),
) (instance.RootImage, error) {
	pinned, err := a.cache.Get(ctx, id, func(dir string) (*nodepb.Snapshot, error) {
		entry := newImageEntry()
		image, err := draft()
		if err == nil {
			entry.Images.Root, err = a.linkBelow(image.Below, dir)
		}
		if err == nil {
			err = a.writeTop(ctx, tenant, image, dir)
		}
		if ctx.Err() != nil {
			return nil, context.Canceled // so that another who waits for the image writes it
		}
		return entry, err
	})
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return instance.RootImage{}, err
	}
	return a.rootOf(id, pinned)
}

// linkBelow returns the name of the image that it has left out, if any.
func (a *Archive) linkBelow(layers []instance.ImageLayer, dir string) (kept string, _ error) {
	for _, layer := range layers {
		if name := a.keptAs(layer.Name); name != "" {
			kept = name
		} else if err := os.Link(layer.Path, filepath.Join(dir, layer.Name)); err != nil {
			return "", err
		}
	}
	return kept, nil
}

func (a *Archive) writeTop(ctx context.Context, tenant string, image Draft, dir string) error {
	release, err := a.cache.Claim(dir, image.Top.Size(), false)
	if err != nil {
		return err
	}
	defer release()
	f, err := os.Create(filepath.Join(dir, "unnamed"))
	if err != nil {
		return err
	}
	digest := sha256.New()
	for _, layer := range image.Below {
		fmt.Fprintln(digest, layer.Name)
	}
	if err := errors.Join(f.Chmod(0o444), image.Top.Write(ctx, io.MultiWriter(f, digest)), f.Close()); err != nil {
		return err
	}
	return a.nameLayer(f.Name(), store.LayerID{Owner: tenant, Name: layerName(len(image.Below), digest.Sum(nil))})
}

// nameLayer renames a new file, or replaces it with a link if the node has that layer already.
func (a *Archive) nameLayer(path string, id store.LayerID) error {
	a.naming.Lock()
	defer a.naming.Unlock()
	dir := filepath.Dir(path)
	if same, ok := a.cache.Layers.Named(id.Owner, id.Name); ok && a.cache.Layers.Link(same, dir) {
		return os.Remove(path)
	}
	if err := os.Rename(path, filepath.Join(dir, id.Name)); err != nil {
		return err
	}
	a.cache.Layers.Record(filepath.Join(dir, id.Name), id)
	return nil
}

// UploadImage puts what WriteImage has returned in the store, but for the layers that are there.
// It returns the sizes of all that are the tenant's, by their names.
func (a *Archive) UploadImage(
	ctx context.Context, image *directorypb.Image, root instance.RootImage,
) (map[string]int64, error) {
	return Bounded(ctx, func() (map[string]int64, error) {
		local, err := a.identifyBelow(ctx, image.Tenant, root.Layers[:len(root.Layers)-1])
		if err != nil {
			return nil, err
		}
		files := store.Files{}
		for _, layer := range root.Layers {
			files[layer.Name] = []string{layer.Path}
		}
		ref := nodepb.RefOf(image)
		_, err = a.Store.Put(ctx, ref, &nodepb.Snapshot{Format: nodepb.Format}, files, store.PutOptions{Layers: local})
		if err != nil {
			return nil, err
		}
		manifest, err := a.Store.ManifestToSend(ctx, ref)
		if err != nil {
			return nil, err
		}
		return manifest.OwnLayerBytes(), nil
	})
}

// imageLayers is a store.LocalLayers that also knows an image which the host keeps.
type imageLayers struct {
	*cache.Layers
	keptPath string
	keptID   store.LayerID
}

func (l imageLayers) Identify(path string) store.LayerID {
	if path == l.keptPath {
		return l.keptID
	}
	return l.Layers.Identify(path)
}

func (l imageLayers) Record(path string, id store.LayerID) {
	if path != l.keptPath { // the cache would count it against its limit
		l.Layers.Record(path, id)
	}
}

// identifyBelow finds what the store calls an image's lower layers, which other nodes may have
// written alike.
func (a *Archive) identifyBelow(ctx context.Context, tenant string, layers []instance.ImageLayer) (imageLayers, error) {
	local := imageLayers{Layers: a.cache.Layers}
	unknown := map[string]string{}
	for _, layer := range layers {
		name, isOperators := parts.ImageOfLayer(layer.Name)
		if isOperators && layer == a.host.KeptLayer(name) {
			id, err := a.Parts.StoreAsLayer(ctx, name)
			if err != nil {
				return local, err
			}
			local.keptPath, local.keptID = layer.Path, id
		} else if local.Identify(layer.Path).Digest == "" {
			unknown[layer.Name] = layer.Path
		}
	}
	found, err := a.Store.FindImageLayers(ctx, tenant, slices.Collect(maps.Keys(unknown)))
	for _, id := range found {
		local.Record(unknown[id.Name], id)
	}
	return local, err
}
