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

// Apply lays an uncompressed OCI layer over the tree. Devices and extended attributes
// are left out, since gVisor cannot mount an image with those.
func (t *Tree) Apply(ctx context.Context, layer *io.SectionReader) error {
	t.layer++
	t.version++
	stream := io.NewSectionReader(layer, 0, layer.Size())
	for entries := tar.NewReader(stream); ctx.Err() == nil; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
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
	case tar.TypeDir:
		n.mode |= unix.S_IFDIR
		n.children = map[string]*inode{}
	case tar.TypeSymlink:
		n.mode = unix.S_IFLNK | 0o777
		n.target = strings.Clone(h.Linkname)
		if n.target == "" {
			return refuse("is a link to nothing")
		}
	case tar.TypeFifo:
		n.mode |= unix.S_IFIFO
	case tar.TypeLink:
		dir, base, err := t.parent(h.Linkname, false)
		if err != nil || dir.children[base] == nil || dir.children[base].is(unix.S_IFDIR) {
			return refuse("is a hard link to a file that the image lacks")
		}
		n = dir.children[base]
	default:
		return nil
	}
	return t.put(h.Name, n)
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
		t.hideLower(dir)
	default:
		delete(dir.children, strings.TrimPrefix(base, buildpb.WhiteoutPrefix))
	}
}

// hideLower spares what this layer has brought, as that may come ahead of the marker.
func (t *Tree) hideLower(dir *inode) {
	for name, child := range dir.children {
		if child.layer != t.layer {
			delete(dir.children, name)
		} else {
			t.hideLower(child)
		}
	}
}
