package build

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
)

const (
	// maxLayerBytes bounds the tar archives of one image, which stay on the disk while it is built.
	maxLayerBytes = 3 * maxBytes
	// maxSharedLayers leaves room for a template's own layer, and for that of one built on it.
	maxSharedLayers = machine.MaxImageLayers - 2
	// minSharedBytes is the least that is worth one of those. Less goes with what follows.
	minSharedBytes = 32 << 20
)

// An image is a root filesystem under construction. A build may have several, and closes each.
type image struct {
	// Tree has its files, and may be changed directly.
	Tree *rootfs.Tree

	cfg    Config
	tenant string
	log    *log
	// below has the layers that the tree has been read from. So many of them are its base's, and
	// the rest its own steps'.
	below      []instance.ImageLayer
	baseLayers int
	// pendingBytes is how much has been applied since the tree was read.
	pendingBytes int64
	// sharedID names all that ApplyShared has been given.
	sharedID string
	// written has the files that the tree had at writtenVersion, unless it is nil.
	written        *instance.RootImage
	writtenVersion int
	layerBytes     int64
	cleanups       []func()
}

// emptyImage returns an image with no files.
func emptyImage(cfg Config, tenant string, log *log) *image {
	return &image{Tree: rootfs.New(), cfg: cfg, tenant: tenant, log: log}
}

// openImage returns an image with the files of a template's.
func openImage(
	ctx context.Context, cfg Config, tenant string, log *log, base *directorypb.MachineSpec,
) (*image, error) {
	m := emptyImage(cfg, tenant, log)
	if err := m.open(ctx, base); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *image) open(ctx context.Context, base *directorypb.MachineSpec) error {
	root, err := m.cfg.Host.RootImage(ctx, base)
	if err != nil {
		return err
	}
	return m.useAsBase(root)
}

func (m *image) useAsBase(root instance.RootImage) error {
	m.cleanups = append(m.cleanups, root.Release)
	m.baseLayers = len(root.Layers)
	return m.readTree(root)
}

func (m *image) readTree(root instance.RootImage) error {
	stack, err := root.Open()
	if err != nil {
		return err
	}
	m.cleanups = append(m.cleanups, stack.Close)
	tree, err := stack.Tree()
	if err != nil {
		return err
	}
	*m.Tree = *tree
	m.below, m.pendingBytes = root.Layers, 0
	m.baseLayers = min(m.baseLayers, len(m.below))
	m.written, m.writtenVersion = &root, m.Tree.Version()
	return nil
}

// Clone returns an image with the same files, which changes on its own. It is closed before m is.
func (m *image) Clone() *image {
	clone := *m
	clone.Tree = m.Tree.Clone()
	clone.cleanups = nil
	return &clone
}

// Close releases the image's layers and files. No machine may run on it any more.
func (m *image) Close() {
	for _, cleanup := range slices.Backward(m.cleanups) {
		cleanup()
	}
	m.cleanups = nil
}

// Apply lays a tar archive over the tree. The image closes the blob, even after an error.
//
// If the earlier ones are large, they first become a layer. The templates that take those steps
// from the cache then share it.
func (m *image) Apply(ctx context.Context, layer *blob) error {
	if err := m.keep(layer); err != nil {
		return err
	}
	if m.pendingBytes >= minSharedBytes && len(m.below) < machine.MaxImageLayers-1 {
		root, err := m.Bootable(ctx)
		if err == nil {
			err = m.readTree(root)
		}
		if err != nil {
			return err
		}
	}
	m.pendingBytes += layer.Size()
	return m.Tree.Apply(ctx, layer.SectionReader)
}

func (m *image) keep(layer *blob) error {
	m.cleanups = append(m.cleanups, layer.Close)
	m.layerBytes += layer.Size()
	if m.layerBytes > maxLayerBytes {
		return fmt.Errorf("its layers and steps have more than %d GiB together", maxLayerBytes>>30)
	}
	return nil
}

// ApplyShared is Apply for a layer of a registry's or an archive's image, which the tenant's other
// builds are likely to start from too. Such layers come before any other change.
//
// Whether a layer is written here depends only on what has come so far. So images that start
// alike get the same layers, on any node.
func (m *image) ApplyShared(ctx context.Context, layer *blob, isLast bool) error {
	m.sharedID = fmt.Sprintf("base-%.20x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", m.tenant, m.sharedID, layer.id)))
	m.pendingBytes += layer.Size()
	if err := m.keep(layer); err != nil {
		return err
	}
	if !isLast && (m.pendingBytes < minSharedBytes || len(m.below) >= maxSharedLayers-1) {
		return m.Tree.Apply(ctx, layer.SectionReader)
	}
	root, err := m.cfg.Archive.WriteImage(ctx, m.tenant, m.sharedID, func() (archive.Draft, error) {
		if err := m.Tree.Apply(ctx, layer.SectionReader); err != nil {
			return archive.Draft{}, err
		}
		return m.draft()
	})
	if err != nil {
		return err
	}
	return m.useAsBase(root)
}

// Bootable returns the files as they are now, for a machine to boot from until the image is closed.
func (m *image) Bootable(ctx context.Context) (instance.RootImage, error) {
	if m.written == nil || m.writtenVersion != m.Tree.Version() {
		id := ids.Random()
		m.cleanups = append(m.cleanups, func() { m.cfg.Archive.Drop(id) })
		if err := m.write(ctx, id); err != nil {
			return instance.RootImage{}, err
		}
	}
	return *m.written, nil
}

// Finish makes the files a template's image on this node, where the template can then be started.
func (m *image) Finish(ctx context.Context, as *directorypb.Image) error { return m.write(ctx, as.Id) }

// Store puts a finished image in the region's store, and adds to outcome what counts against the tenant.
func (m *image) Store(ctx context.Context, as *directorypb.Image, outcome *directorypb.Outcome) error {
	layers, err := m.cfg.Archive.UploadImage(ctx, as, *m.written)
	for _, name := range slices.Sorted(maps.Keys(layers)) {
		hash := sha256.Sum256([]byte(name))
		layer := &directorypb.ImageLayer{Id: binary.BigEndian.Uint64(hash[:]), Bytes: layers[name]}
		outcome.Layers = append(outcome.Layers, layer)
		outcome.ImageBytes += layer.Bytes
	}
	return err
}

func (m *image) write(ctx context.Context, id string) error {
	root, err := m.cfg.Archive.WriteImage(ctx, m.tenant, id, m.draft)
	if err != nil {
		return err
	}
	m.cleanups = append(m.cleanups, root.Release)
	m.written, m.writtenVersion = &root, m.Tree.Version()
	return nil
}

// draft makes one layer of all changes. If there is no room for another, that replaces the top one.
func (m *image) draft() (archive.Draft, error) {
	below := m.below[:min(len(m.below), machine.MaxImageLayers-1)]
	for place := m.baseLayers; place < len(below); place++ {
		// A file that one step removes after another, such as a key, must not stay in the image.
		if m.Tree.HasRemovedFrom(place) {
			below = below[:place]
		}
	}
	layout, err := m.Tree.Layout(len(below))
	if err == nil && layout.ImageSize() > maxBytes && len(below) > 0 {
		below = nil // it may fit without the files that have been removed
		layout, err = m.Tree.Layout(0)
	}
	if err != nil {
		return archive.Draft{}, err
	}
	if layout.ImageSize() > maxBytes {
		return archive.Draft{}, fmt.Errorf("the image is too large: %w", errTooLarge)
	}
	m.log.note(levelInfo, "Writing a layer of %.1f MB", float64(layout.Size())/(1<<20))
	return archive.Draft{Below: below, Top: layout}, nil
}
