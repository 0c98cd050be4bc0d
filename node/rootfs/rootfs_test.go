package rootfs

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/tools/test/need"
)

// layer takes "dir/", "file=contents", "symlink->target" and "link=>file".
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
func list(dir *inode, prefix string) (entries []string) {
	for _, name := range slices.Sorted(maps.Keys(dir.children)) {
		switch n, name := dir.children[name], path.Join(prefix, name); {
		case n.is(unix.S_IFDIR):
			entries = append(append(entries, name+"/"), list(n, name)...)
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
		t.Run(name, func(t *testing.T) {
			tree := New()
			check(t, tree.Apply(t.Context(), layer(t, strings.Fields(c.lower)...)))
			err := tree.Apply(t.Context(), layer(t, strings.Fields(c.upper)...))
			got := strings.Join(list(tree.root, ""), " ")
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

func TestALayerThatIsCutShortIsRefused(t *testing.T) {
	whole := layer(t, "a="+strings.Repeat("x", 5000))
	if err := New().Apply(t.Context(), io.NewSectionReader(whole, 0, 3000)); err == nil {
		t.Error("it was taken")
	}
}

func TestAnImageHoldsItsTree(t *testing.T) {
	big := strings.Repeat("0123456789abcdef", 1024)
	entries := []string{
		"empty=", "block=" + big[:blockSize], "big=" + big + "!", "link->big", "void/", "-first=1", "caf\xe9/na\xefve=1",
	}
	for i := range 400 { // a listing of several blocks
		entries = append(entries, fmt.Sprintf("many/%s%d=>big", strings.Repeat("n", i%200), i))
	}
	tree := New()
	check(t, tree.Apply(t.Context(), layer(t, entries...)))
	var written bytes.Buffer
	image := tree.Layout()
	check(t, image.Write(t.Context(), &written))
	if size := int64(written.Len()); size != image.Size() || size > 40*blockSize {
		t.Errorf("it has %d bytes, and was to have %d, with each file once", size, image.Size())
	}

	again, err := Read(bytes.NewReader(written.Bytes()))
	check(t, err)
	if !slices.Equal(list(again.root, ""), list(tree.root, "")) {
		t.Errorf("read %.20q", list(again.root, ""))
	}
	var rewritten bytes.Buffer
	check(t, again.Layout().Write(t.Context(), &rewritten))
	if !bytes.Equal(written.Bytes(), rewritten.Bytes()) {
		t.Error("modes, owners, times or links differ once it has been read")
	}

	fsck := need.Program(t, "fsck.erofs")
	file := filepath.Join(t.TempDir(), "image")
	check(t, os.WriteFile(file, written.Bytes(), 0o600))
	if output, err := exec.Command(fsck, "--extract", file).CombinedOutput(); err != nil {
		t.Errorf("fsck.erofs: %v: %s", err, output)
	}
}
