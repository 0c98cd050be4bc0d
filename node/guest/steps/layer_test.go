package steps

import (
	"archive/tar"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/guest/boot"
	"skerry.dev/skerry/proto/buildpb"
)

func shell(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
}

func descriptor(t *testing.T, dir string) int {
	f, err := os.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return int(f.Fd())
}

// take lists the next layer.
func take(t *testing.T, layers *Layers) string {
	t.Helper()
	var data bytes.Buffer
	if err := layers.Take(&data); err != nil {
		t.Fatal(err)
	}
	var names []string
	entries := tar.NewReader(&data)
	for h, err := entries.Next(); err == nil; h, err = entries.Next() {
		name := strings.TrimSuffix(h.Name+"->"+h.Linkname, "->")
		if h.Typeflag == tar.TypeLink { // which name comes first is up to the filesystem
			names = slices.DeleteFunc(names, func(name string) bool { return name == h.Linkname })
			name = min(h.Name, h.Linkname) + "=" + max(h.Name, h.Linkname)
		}
		if h.PAXRecords[buildpb.CapabilityRecord] != "" {
			name += "+capabilities"
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

type change struct{ script, want string }

func checkLayers(t *testing.T, layers *Layers, dir string, changes []change) {
	for _, c := range changes {
		shell(t, dir, c.script)
		if got := take(t, layers); got != c.want {
			t.Errorf("%s: got %q, want %q", c.script, got, c.want)
		}
	}
}

func TestALayerHasWhatChanged(t *testing.T) {
	root, image := t.TempDir(), t.TempDir()
	shell(t, image, "chmod 500 .") // so that the root does not pass for it
	layers := &Layers{Root: descriptor(t, root), Image: descriptor(t, image), IsMoved: boot.Layers{Disk: -1}.IsMoved}
	checkLayers(t, layers, root, []change{
		{"mkdir a b; echo 1 >a/f; echo 2 >b/f; echo 3 >same; touch -d @1 a/f b/f", ""},
		{"true", ""},
		{"echo 4 >same", "same"},
		{"touch -r same ref; echo 5 >same; touch -r ref same; rm ref", ". same"},
		{"rm -r b; mv a b", ". .wh.a b b/f"},
		{"chmod 700 b", "b"},
		{"rm -r b; echo 1 >b; ln -s b link; mkfifo pipe", ". b link->b pipe"},
		{"rm b; mkdir -p b/c", ". b b/c"},
		{"ln same b/c/twin", "b/c b/c/twin=same"},
		{"mv b/c b/d", "b b/.wh.c b/d b/d/twin=same"},
	})
}

func TestALayerOfAnOverlay(t *testing.T) {
	if testing.Short() {
		t.Skip("mounting needs root")
	}
	dir := t.TempDir()
	mount := func(kind, target, options string) {
		if err := unix.Mount(kind, target, kind, 0, options); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unix.Unmount(target, unix.MNT_DETACH) })
	}
	mount("tmpfs", dir, "") // the test's own directory may be on an overlay
	// As in a reproducible image, a/sub and b/sub have the same times. One command makes them in one tick.
	shell(t, dir, "mkdir upper work root image; cd image; mkdir -p a/sub b/sub deep/er quiet/inside; "+
		"echo 1 >a/sub/f; echo 2 >b/sub/f; touch b/sub/only deep/er/f deep/er/g; touch a/sub b/sub a/sub/f b/sub/f")
	root := filepath.Join(dir, "root")
	const options = "lowerdir=@/image,upperdir=@/upper,workdir=@/work,redirect_dir=on"
	mount("overlay", root, strings.ReplaceAll(options, "@", dir))
	isMoved := boot.Layers{Disk: descriptor(t, dir)}.IsMoved
	layers := &Layers{Root: descriptor(t, root), Image: descriptor(t, filepath.Join(dir, "image"))}
	layers.IsMoved = func(name string) bool {
		if strings.HasPrefix(name, "quiet") {
			t.Errorf("%s was visited, though nothing has written to it", name)
		}
		return isMoved(name)
	}
	checkLayers(t, layers, root, []change{
		{"true", ""},
		{"echo 1 >deep/er/f", ". deep deep/er deep/er/f"},
		{"rm deep/er/g", "deep/er deep/er/.wh.g"},
		{"rm -r b; mv a b", ". .wh.a b b/sub b/sub/.wh.only b/sub/f"},
		{"mv b a", ". .wh.b a a/sub a/sub/f"},
		{"rm -r deep; mkdir deep", ". deep deep/.wh.er"},
	})
	// CAP_NET_RAW, permitted and effective.
	capabilities := append([]byte{1, 0, 0, 2, 0, 0x20}, make([]byte, 14)...)
	if err := unix.Setxattr(filepath.Join(root, "a/sub/f"), buildpb.CapabilityAttribute, capabilities, 0); err != nil {
		t.Fatal(err)
	}
	if got := take(t, layers); !strings.HasSuffix(got, "a/sub/f+capabilities") {
		t.Error(got)
	}
}
