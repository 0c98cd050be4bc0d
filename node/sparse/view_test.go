package sparse

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/tools/test/need"
)

func openView(t *testing.T, layers []string) *View {
	need.Root(t)
	view, err := OpenView(layers)
	// Those are the errors of a kernel that has no erofs, or mounts only block devices.
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENOTBLK) {
		t.Skip(err)
	}
	check(t, err)
	return view
}

// bindElsewhere binds a view in a new mount namespace, and returns a path that leads there.
func bindElsewhere(t *testing.T, view *View) string {
	target := filepath.Join(t.TempDir(), "target")
	check(t, os.WriteFile(target, nil, 0o600))
	holder := exec.Command("sleep", "600")
	holder.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	check(t, holder.Start())
	t.Cleanup(func() {
		check(t, holder.Process.Kill())
		_ = holder.Wait() // it was killed
	})
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", holder.Process.Pid))
	check(t, err)
	defer namespace.Close()
	check(t, view.Bind(namespace, target))
	return fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, target)
}

func TestAViewOutlivesItsLayersAndItsOpener(t *testing.T) {
	for seed := range uint64(16) {
		layers, want := randomLayers(t, seed, int(seed)+1)
		view := openView(t, layers)
		first, second := bindElsewhere(t, view), bindElsewhere(t, view)
		view.Close()
		for _, layer := range layers {
			check(t, os.Remove(layer))
		}

		got, err := os.ReadFile(first)
		check(t, err)
		if !bytes.Equal(got, want) {
			t.Fatalf("seed %d: the view differs from its layers", seed)
		}
		a, err := os.Stat(first)
		check(t, err)
		b, err := os.Stat(second)
		check(t, err)
		if !os.SameFile(a, b) {
			t.Fatal("two namespaces do not have the same file, and so not the same pages")
		}
	}
}

func TestAViewLeavesTheHostsMountsAlone(t *testing.T) {
	layers, _ := randomLayers(t, 0, 2)
	view := openView(t, layers)
	defer view.Close()
	bindElsewhere(t, view)
	mounts, err := os.ReadFile("/proc/self/mounts")
	check(t, err)
	if bytes.Contains(mounts, []byte("/proc/self/fd/")) {
		t.Errorf("the host has a mount of it:\n%s", mounts)
	}
}

func TestPartOfABlockHasNoView(t *testing.T) {
	path := filepath.Join(t.TempDir(), "layer")
	check(t, os.WriteFile(path, []byte("short"), 0o600))
	if _, err := OpenView([]string{path}); !errors.Is(err, ErrNoView) {
		t.Errorf("got %v, want %v", err, ErrNoView)
	}
}

func TestAFilesystemWithNoUnnamedFilesHasNoViews(t *testing.T) {
	need.Root(t)
	layers, _ := randomLayers(t, 1, 2)
	lowest, err := os.Open(layers[0])
	check(t, err)
	defer lowest.Close()
	layers[0] = fmt.Sprint("/proc/self/fd/", lowest.Fd()) // procfs is such a filesystem
	if _, err := OpenView(layers); !errors.Is(err, ErrNoView) {
		t.Errorf("got %v", err)
	}
}
