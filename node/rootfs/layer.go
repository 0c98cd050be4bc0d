package rootfs

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/buildpb"
)

// opaqueMarker hides all that lower layers have in its directory.
const opaqueMarker = buildpb.WhiteoutPrefix + buildpb.WhiteoutPrefix + ".opq"

// Apply lays an uncompressed OCI layer over the tree. Devices are left out, and so are
// extended attributes other than capabilities.
func (t *Tree) Apply(ctx context.Context, layer *io.SectionReader) error {
	t.layer++
	t.version++
	stream := io.NewSectionReader(layer, 0, layer.Size())
	for entries := tar.NewReader(stream); ctx.Err() == nil; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return t.err
		}
		if err != nil {
			return fmt.Errorf("it is not a whole tar archive: %w", err)
		}
		offset, _ := stream.Seek(0, io.SeekCurrent) // cannot fail
		if err := t.add(header, io.NewSectionReader(layer, offset, header.Size)); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (t *Tree) add(h *tar.Header, data *io.SectionReader) error {
	refuse := func(why string) error { return fmt.Errorf("%.200q %s", h.Name, why) }
	n := &inode{mode: uint32(h.Mode & 0o7777), uid: uint32(h.Uid), gid: uint32(h.Gid), modified: h.ModTime}
	switch name := path.Clean(h.Name); {
	case name == ".." || strings.HasPrefix(name, "../"):
		return refuse("lies outside the image")
	case len(name) > maxPath:
		return refuse("is too long a path")
	case min(h.Uid, h.Gid) < 0 || max(h.Uid, h.Gid) >= math.MaxUint32:
		return refuse("has an owner that cannot exist")
	case isSparse(h):
		return refuse("is stored as a sparse file, which is not supported; pack it without --sparse")
	case strings.HasPrefix(path.Base(name), buildpb.WhiteoutPrefix):
		t.whiteOut(name)
		return nil
	}
	switch h.Typeflag {
	case tar.TypeReg:
		n.mode |= unix.S_IFREG
		n.data = data
		n.capability = strings.Clone(h.PAXRecords[buildpb.CapabilityRecord])
		if n.capability != "" && !isCapability(n.capability) {
			return refuse("has file capabilities in no known form")
		}
	case tar.TypeDir:
		n.mode |= unix.S_IFDIR
		n.entries = map[string]entry{}
	case tar.TypeSymlink:
		n.mode = unix.S_IFLNK | 0o777
		n.target = strings.Clone(h.Linkname)
		if n.target == "" {
			return refuse("is a link to nothing")
		}
	case tar.TypeFifo:
		n.mode |= unix.S_IFIFO
	case tar.TypeLink:
		if n = t.linkTarget(h.Linkname); n == nil {
			return refuse("is a hard link to a file that the image lacks")
		}
	default:
		return nil
	}
	return t.put(h.Name, n)
}

// linkTarget returns nil unless there is such a file. One of the stack's gets a new inode for its
// new count of links, as it would in an overlay.
func (t *Tree) linkTarget(name string) *inode {
	dir, base, err := t.parent(name, false)
	if err != nil {
		return nil
	}
	target := t.children(dir)[base]
	if target.inode == nil || target.is(unix.S_IFDIR) {
		return nil
	}
	if target.number != 0 {
		copied := *target.inode
		copied.number = 0
		target.inode = &copied
		dir.entries[strings.Clone(base)] = target
		dir.number = 0
	}
	return target.inode
}

func isSparse(h *tar.Header) bool {
	for key := range h.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return h.Typeflag == tar.TypeGNUSparse
}

func (t *Tree) whiteOut(marker string) {
	switch dir, base, err := t.parent(marker, false); {
	case err != nil: // there is nothing to hide
	case base == opaqueMarker:
		t.hideAll(dir)
	default:
		t.hide(dir, strings.TrimPrefix(base, buildpb.WhiteoutPrefix))
	}
}

// hide spares what this layer has brought, as that may come ahead of the marker.
func (t *Tree) hide(dir *inode, name string) {
	switch child := t.children(dir)[name]; {
	case child.inode == nil:
	case child.layer == t.layer:
		t.hideAll(child.inode)
	default:
		t.unlink(dir, name)
	}
}

func (t *Tree) hideAll(dir *inode) {
	for name := range t.children(dir) {
		t.hide(dir, name)
	}
}
