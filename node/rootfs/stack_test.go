package rootfs

import (
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	goerofs "github.com/erofs/go-erofs"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/tools/test/need"
)

// An image is a tree, and the layers that it has been read from.
type image struct {
	*testing.T
	tree  *Tree
	paths []string
}

func (m *image) apply(entries string) {
	m.Helper()
	check(m.T, m.tree.Apply(m.Context(), layer(m.T, strings.Fields(entries)...)))
}

func (m *image) bytes(onLayers int) []byte {
	m.Helper()
	layout, err := m.tree.Layout(onLayers)
	check(m.T, err)
	var written bytes.Buffer
	check(m.T, layout.Write(m.Context(), &written))
	if int64(written.Len()) != layout.Size() {
		m.Fatalf("it has %d bytes, and was to have %d", written.Len(), layout.Size())
	}
	return written.Bytes()
}

// store writes a layer, reads the tree anew, and returns the layer's blocks.
func (m *image) store(onLayers int) int {
	m.Helper()
	data := m.bytes(onLayers)
	path := filepath.Join(m.TempDir(), "layer")
	check(m.T, os.WriteFile(path, data, 0o600))
	m.open(append(m.paths[:onLayers:onLayers], path)...)
	return len(data) / blockSize
}

func (m *image) open(paths ...string) {
	m.Helper()
	stack, err := OpenStack(paths...)
	check(m.T, err)
	m.Cleanup(stack.Close)
	m.tree, err = stack.Tree()
	check(m.T, err)
	m.paths = paths
}

// foreign reads the image with a reader that is not ours.
func (m *image) foreign() fs.FS {
	m.Helper()
	files, err := goerofs.Open(m.tree.stack)
	check(m.T, err)
	return files
}

func (m *image) stat(name string) *goerofs.Stat {
	m.Helper()
	info, err := fs.Stat(m.foreign(), name)
	check(m.T, err)
	return info.Sys().(*goerofs.Stat)
}

func TestAnImageHoldsItsTree(t *testing.T) {
	big := strings.Repeat("0123456789abcdef", 1024)
	entries := []string{
		"empty=", "block=" + big[:blockSize], "big=" + big + "!", "link->big", "void/", "-first=1", "caf\xe9/na\xefve=1",
		"server+=1",
	}
	for i := range 400 { // a listing of several blocks
		entries = append(entries, fmt.Sprintf("many/%s%d=>big", strings.Repeat("n", i%200), i))
	}
	m := &image{T: t, tree: New()}
	m.apply(strings.Join(entries, " "))
	want, written := list(m.tree), m.bytes(0)
	if blocks := m.store(0); blocks > 40 {
		t.Errorf("it has %d blocks, and was to have each file once", blocks)
	}
	if !slices.Equal(list(m.tree), want) {
		t.Errorf("read %.20q", list(m.tree))
	}
	if !bytes.Equal(m.bytes(0), written) {
		t.Error("modes, owners, times, capabilities or links differ once it has been read")
	}
	if got := m.stat("server+").Xattrs["security.capability"]; got != bindService {
		t.Errorf("the capability is %q", got)
	}
	if output, err := exec.Command(need.Program(t, "fsck.erofs"), "--extract", m.paths[0]).CombinedOutput(); err != nil {
		t.Errorf("fsck.erofs: %v: %s", err, output)
	}
}

func TestALayerHasOnlyWhatHasChanged(t *testing.T) {
	m := &image{T: t, tree: New()}
	for i := range 100 {
		m.apply(fmt.Sprintf("usr/%d/file=%s", i, strings.Repeat("x", 3*blockSize)))
	}
	m.store(0)
	list(m.tree) // to read is not to change
	m.apply("usr/7/new=1 twin=>usr/8/file")
	// The first block, the inodes, four directories and one file.
	if blocks := m.store(1); blocks != 7 {
		t.Errorf("it has %d blocks", blocks)
	}
	twin, file := m.stat("twin"), m.stat("usr/8/file")
	if twin.Ino != file.Ino || twin.Nlink != 2 || m.stat("usr").Nlink != 102 {
		t.Errorf("the links are %+v and %+v", twin, file)
	}
}

func TestAnyStackHasTheFilesOfAWholeImage(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	name := func() string { return string(rune('a' + random.IntN(3))) }
	whole, stacked := &image{T: t, tree: New()}, &image{T: t, tree: New()}
	for i := range 300 {
		dir := strings.Repeat(name()+"/", random.IntN(3)) + name()
		change := []string{
			fmt.Sprintf("%s/f%s=%d", dir, name(), i), fmt.Sprintf("%s/f%s+=%d", dir, name(), i), dir + "/",
			fmt.Sprintf("%s/l->%d", dir, i), dir + "/.wh.f" + name() + "=", dir + "/.wh." + name() + "=",
		}[random.IntN(6)]
		whole.apply(change)
		before, clone := list(stacked.tree.Clone()), stacked.tree.Clone()
		stacked.apply(change)
		stacked.store(max(0, len(stacked.paths)-random.IntN(5)/3*random.IntN(6)))
		if !bytes.Equal((&image{T: t, tree: stacked.tree.Clone()}).bytes(0), whole.bytes(0)) {
			t.Fatalf("after %s, %d layers have\n%q, want\n%q", change, len(stacked.paths), list(stacked.tree), list(whole.tree))
		}
		if !slices.Equal(list(clone), before) {
			t.Fatalf("%s has changed a clone", change)
		}
	}
}

func TestATreeKnowsWhichLayersItsRemovedFilesAreIn(t *testing.T) {
	for change, want := range map[string]string{
		"d/a=3 d/e/b=3": "false false", "d/.wh.a=": "true false", "d/.wh.e=": "false true", "d=3": "true true",
	} {
		m := &image{T: t, tree: New()}
		m.apply("d/a=1")
		m.store(0)
		m.apply("d/e/b=2")
		m.store(1)
		m.apply(change)
		if got := fmt.Sprint(m.tree.HasRemovedFrom(0), m.tree.HasRemovedFrom(1)); got != want {
			t.Errorf("after %s: got %s, want %s", change, got, want)
		}
	}
}

// The stock image has short inodes, and listings in the block that a layer replaces.
func TestALayerOnAnImageOfMkfs(t *testing.T) {
	dir, base := t.TempDir(), filepath.Join(t.TempDir(), "base")
	for i := range 300 {
		check(t, os.MkdirAll(filepath.Join(dir, "bin", fmt.Sprint("a-directory-", i)), 0o755))
	}
	for _, name := range []string{"a", "b", "c"} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(strings.Repeat(name, 5000)), 0o755))
	}
	check(t, os.Symlink("a", filepath.Join(dir, "link")))
	if output, err := exec.Command(need.Program(t, "mkfs.erofs"), "-T1", base, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	m := &image{T: t}
	m.open(base)
	m.apply("bin/new=1 .wh.b=")
	want := list(m.tree)
	m.store(1)
	if got := list(m.tree); !slices.Equal(got, want) || len(got) != 305 {
		t.Errorf("it has %.20q", got)
	}
	text, err := fs.ReadFile(m.foreign(), "c")
	if err != nil || string(text) != strings.Repeat("c", 5000) || m.stat("c").Mtime != 1 {
		t.Errorf("c has %.20q, %v, %+v", text, err, m.stat("c"))
	}
}

func TestAnImageThatCannotBeReadIsNotWrittenAgain(t *testing.T) {
	m := &image{T: t, tree: New()}
	m.apply("d/a=1")
	m.store(0)
	check(t, os.Truncate(m.paths[0], 3*blockSize))
	err := m.tree.Apply(t.Context(), layer(t, "d/b=2"))
	if _, again := m.tree.Layout(1); err == nil || again == nil {
		t.Errorf("got %v and %v, and would have lost d/a", err, again)
	}
}

func TestFixtures(t *testing.T) {
	storedtest.Each(t, "image-layers", layerFormat, func(t *testing.T, dir string) {
		m := &image{T: t, tree: New()}
		m.apply("d/a=1 gone=2")
		m.store(0)
		m.apply(".wh.gone= server+=3")
		m.store(1)
		for i, path := range m.paths {
			check(t, os.Rename(path, filepath.Join(dir, fmt.Sprint(i))))
		}
	}, func(t *testing.T, dir string) {
		lower, upper := filepath.Join(dir, "0"), filepath.Join(dir, "1")
		m := &image{T: t}
		m.open(lower, upper)
		server := m.tree.children(m.tree.root)["server+"]
		storedtest.Equal(t, list(m.tree), "[d/ d/a=1 server+=3]")
		storedtest.Equal(t, []any{server.mode, server.uid}, []any{unix.S_IFREG | 0o4750, 70000})
		storedtest.Equal(t, server.capability, bindService)
		if _, err := OpenStack(upper, lower); err == nil {
			t.Error("the layers were taken in the wrong order")
		}

		storedtest.Edit(t, upper, func(data []byte) []byte {
			data[len(layerMagic)] = storedtest.Later
			return data
		})
		storedtest.Refused(t, dir, upper, func() error { _, err := OpenStack(lower, upper); return err })
	})
}
