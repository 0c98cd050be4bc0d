package sparse

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/osthread"
)

// ErrNoView means that the kernel cannot show the layers as one file, and they have to be
// merged. A view needs Linux 6.12, with CONFIG_EROFS_FS_BACKED_BY_FILE.
var ErrNoView = errors.New("the layers cannot be mounted")

// oldKernel is set once the kernel has refused to mount a file. It logs each refusal.
var oldKernel atomic.Bool

// A View is a read-only file that the kernel reads from layers on demand. No process serves
// it, and all who map it share its pages.
//
// It is mounted in a namespace of its own, so the host never has a mount to clean up. Loop
// devices would do on older kernels, but udev probes those, and a guest chooses their bytes.
type View struct{ namespace *os.File }

// OpenView mounts the layers at the given paths, the lowest first. They may be removed afterwards.
func OpenView(layers []string) (*View, error) {
	if oldKernel.Load() {
		return nil, fmt.Errorf("%w: %w", ErrNoView, unix.ENOTBLK)
	}
	stack, err := Open(layers)
	if err != nil {
		return nil, err
	}
	defer stack.Close()
	index, err := os.OpenFile(filepath.Dir(layers[0]), os.O_RDWR|unix.O_TMPFILE, 0o400)
	if errors.Is(err, unix.EOPNOTSUPP) { // as on an overlay before Linux 6.10
		return nil, fmt.Errorf("%w: %w", ErrNoView, err)
	}
	if err != nil {
		return nil, err
	}
	defer index.Close()
	if err := stack.writeIndex(index); err != nil {
		return nil, err
	}

	v := &View{}
	err = osthread.Disposable(func() error { return v.mount(index, stack.layers) })
	if errors.Is(err, unix.ENOTBLK) {
		oldKernel.Store(true)
	}
	if err != nil {
		v.Close()
		return nil, fmt.Errorf("%w: %w", ErrNoView, err)
	}
	return v, nil
}

// mount moves the calling thread to a new mount namespace, whose only mount is the index.
func (v *View) mount(index *os.File, layers []*os.File) error {
	err := unix.Unshare(unix.CLONE_NEWNS)
	if err != nil {
		return os.NewSyscallError("unshare", err)
	}
	err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	if err != nil {
		return os.NewSyscallError("mount", err)
	}
	v.namespace, err = os.Open("/proc/thread-self/ns/mnt")
	if err != nil {
		return err
	}

	// The layers' own paths may be too long for an option, or have commas.
	var options []string
	for _, layer := range layers {
		options = append(options, "device="+descriptorPath(layer))
	}
	const mountPoint = "/proc" // any directory that is sure to exist
	const flags = unix.MS_RDONLY | unix.MS_NODEV | unix.MS_NOSUID
	err = unix.Mount(descriptorPath(index), mountPoint, "erofs", flags, strings.Join(options, ","))
	if err != nil {
		return os.NewSyscallError("mount", err)
	}

	// Copies of the host's mounts would keep their filesystems busy.
	err = unix.Chdir(mountPoint)
	if err != nil {
		return os.NewSyscallError("chdir", err)
	}
	err = unix.PivotRoot(".", ".")
	if err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	return os.NewSyscallError("umount", unix.Unmount(".", unix.MNT_DETACH))
}

func descriptorPath(f *os.File) string { return fmt.Sprint("/proc/self/fd/", f.Fd()) }

// Bind mounts the view over the file at target in a mount namespace. It stays there for as
// long as that namespace lasts, also after Close.
func (v *View) Bind(namespace *os.File, target string) error {
	return osthread.Disposable(func() error {
		// A thread that shares its root with others cannot change its namespace.
		err := unix.Unshare(unix.CLONE_FS)
		if err != nil {
			return os.NewSyscallError("unshare", err)
		}
		err = unix.Setns(int(v.namespace.Fd()), unix.CLONE_NEWNS)
		if err != nil {
			return os.NewSyscallError("setns", err)
		}
		mount, err := unix.OpenTree(unix.AT_FDCWD, "/"+indexedFile, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			return os.NewSyscallError("open_tree", err)
		}
		defer unix.Close(mount)
		err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS)
		if err != nil {
			return os.NewSyscallError("setns", err)
		}
		err = unix.MoveMount(mount, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
		return os.NewSyscallError("move_mount", err)
	})
}

// Close lets the view end with the last namespace that it is bound in.
func (v *View) Close() { v.namespace.Close() }
