package rootfs

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/buildpb"
)

// bindService is cap_net_bind_service=ep.
var bindService = "\x01\x00\x00\x02\x00\x04" + strings.Repeat("\x00", 14)

// layer takes "dir/", "file=contents", "symlink->target" and "link=>file". A file whose name ends
// in "+" has a capability.
func layer(t *testing.T, entries ...string) *io.SectionReader {
	t.Helper()
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, entry := range entries {
		h := &tar.Header{Name: entry, Typeflag: tar.TypeDir, Mode: 0o4750, Uid: 70000, Gid: 5, ModTime: time.Unix(1e9, 0)}
		contents := ""
		if name, target, ok := strings.Cut(entry, "->"); ok {
			h.Name, h.Linkname, h.Typeflag = name, target, tar.TypeSymlink
		} else if name, target, ok := strings.Cut(entry, "=>"); ok {
			h.Name, h.Linkname, h.Typeflag = name, target, tar.TypeLink
		} else if name, text, ok := strings.Cut(entry, "="); ok {
			h.Name, h.Size, h.Typeflag, contents = name, int64(len(text)), tar.TypeReg, text
		}
		if strings.HasSuffix(h.Name, "+") {
			h.PAXRecords = map[string]string{buildpb.CapabilityRecord: bindService}
		}
		check(t, w.WriteHeader(h))
		_, _ = io.WriteString(w, contents)
	}
	check(t, w.Close())
	return io.NewSectionReader(bytes.NewReader(data.Bytes()), 0, int64(data.Len()))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// list is the inverse of layer, but for hard links.
func list(tree *Tree) []string { return listUnder(tree, tree.root, "") }

func listUnder(tree *Tree, dir *inode, prefix string) (entries []string) {
	for _, name := range slices.Sorted(maps.Keys(tree.children(dir))) {
		switch n, name := dir.entries[name], path.Join(prefix, name); {
		case n.is(unix.S_IFDIR):
			entries = append(append(entries, name+"/"), listUnder(tree, n.inode, name)...)
		case n.is(unix.S_IFLNK):
			entries = append(entries, name+"->"+n.target)
		default:
			contents, _ := io.ReadAll(io.NewSectionReader(n.data, 0, n.data.Size()))
			entries = append(entries, name+"="+string(contents))
		}
	}
	return entries
}

func TestLayers(t *testing.T) {
	for name, c := range map[string]struct{ lower, upper, want string }{
		"a file is replaced":          {"a=1 b=>a", "a=2", "a=2 b=1"},
		"a directory keeps its files": {"d/ d/a=1", "d/ d/b=2", "d/ d/a=1 d/b=2"},
		"a file replaces a directory": {"d/ d/a=1", "d=2", "d=2"},
		"a whiteout":                  {"d/a=1 e=1", ".wh.d= none/.wh.x=", "e=1"},
		"opaque, after its new files": {"d/a=1 d/s/b=1", "d/s/c=2 d/.wh..wh..opq=", "d/ d/s/ d/s/c=2"},
		"a whiteout spares its layer": {"f=1 d/a=1", "f=2 d/b=2 .wh.f= .wh.d=", "d/ d/b=2 f=2"},
		"a whiteout after a link":     {"a=1", "b=>a .wh.a=", "b=1"},
		"a link is followed":          {"usr/bin/ bin->usr/bin", "bin/sh=1", "bin->usr/bin usr/ usr/bin/ usr/bin/sh=1"},
		"an absolute link stays in":   {"out->/etc", "out/passwd=x", "etc/ etc/passwd=x out->/etc"},
		"a link to above stays in":    {"out->../../..", "out/f=x", "f=x out->../../.."},
		"a link is not written to":    {"f->/etc/passwd", "f=x", "f=x"},
		"an absolute name stays in":   {"a=1", "/../b=2", "a=1 b=2"},
		"a name above":                {"a=1", "d/../../f=x", "outside the image"},
		"a hard link to the host's":   {"a=1", "f=>../../etc/passwd", "that the image lacks"},
		"a hard link to a directory":  {"d/", "d/f=>d", "that the image lacks"},
		"a loop":                      {"a->b b->a", "a/f=x", "too many levels"},
		"a file as a directory":       {"a=1", "a/f=x", "not a directory"},
		"a file as the root":          {"a=1", ".=x", "has to be a directory"},
		"a long name":                 {"a=1", strings.Repeat("n", 256) + "=x", "too long"},
	} {
		for _, isStored := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", stored ", isStored), func(t *testing.T) {
				image := &image{T: t, tree: New()}
				image.apply(c.lower)
				if isStored {
					image.store(0)
				}
				err := image.tree.Apply(t.Context(), layer(t, strings.Fields(c.upper)...))
				if isStored && err == nil {
					image.store(1)
				}
				got := strings.Join(list(image.tree), " ")
				isRight := got == c.want
				if err != nil {
					isRight = strings.Contains(err.Error(), c.want)
				}
				if !isRight {
					t.Errorf("got %q, %v; want %q", got, err, c.want)
				}
			})
		}
	}
}

func TestALayerThatIsCutShortIsRefused(t *testing.T) {
	whole := layer(t, "a="+strings.Repeat("x", 5000))
	if err := New().Apply(t.Context(), io.NewSectionReader(whole, 0, 3000)); err == nil {
		t.Error("it was taken")
	}
}

func TestCapabilitiesInNoKnownFormAreRefused(t *testing.T) {
	records := map[string]string{buildpb.CapabilityRecord: "all"}
	header := &tar.Header{Name: "ping", Typeflag: tar.TypeReg, PAXRecords: records}
	if err := New().add(header, nil); err == nil || !strings.Contains(err.Error(), "ping") {
		t.Error(err)
	}
}
