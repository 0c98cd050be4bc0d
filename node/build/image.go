package build

import (
	"context"
	"fmt"
	"slices"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
)

// maxLayerBytes bounds the layers of one image, which stay on the disk while it is built.
const maxLayerBytes = 3 * maxBytes

// An image is a root filesystem under construction. A build may have several, and closes each.
type image struct {
	// Tree has its files, and may be changed directly.
	Tree *rootfs.Tree

	cfg    Config
	tenant string
	log    *log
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
	m.cleanups = append(m.cleanups, root.Release)
	stack, err := rootfs.OpenStack(root.Path)
	if err != nil {
		return err
	}
	m.cleanups = append(m.cleanups, stack.Close)
	if m.Tree, err = stack.Tree(); err != nil {
		return err
	}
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
func (m *image) Apply(ctx context.Context, layer *blob) error {
	m.cleanups = append(m.cleanups, layer.Close)
	m.layerBytes += layer.Size()
	if m.layerBytes > maxLayerBytes {
		return fmt.Errorf("its layers and steps have more than %d GiB together", maxLayerBytes>>30)
	}
	return m.Tree.Apply(ctx, layer.SectionReader)
}

// ApplyShared is Apply for a layer of a registry's or an archive's image, which the tenant's other
// builds are likely to start from too. Such layers come before any other change.
func (m *image) ApplyShared(ctx context.Context, layer *blob) error { return m.Apply(ctx, layer) }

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

// Store puts a finished image in the region's store, and returns the bytes that count against the tenant.
func (m *image) Store(ctx context.Context, as *directorypb.Image) (int64, error) {
	sizes, err := m.cfg.Archive.UploadImage(ctx, as, *m.written)
	return sizes.Own, err
}

func (m *image) write(ctx context.Context, id string) error {
	layout, err := m.Tree.Layout(0)
	if err != nil {
		return err
	}
	if layout.Size() > maxBytes {
		return fmt.Errorf("the image is too large: %w", errTooLarge)
	}
	m.log.note(levelInfo, "Writing an image of %d MB", layout.Size()>>20)
	root, err := m.cfg.Archive.WriteImage(ctx, id, layout)
	if err != nil {
		return err
	}
	m.cleanups = append(m.cleanups, root.Release)
	m.written, m.writtenVersion = &root, m.Tree.Version()
	return nil
}
