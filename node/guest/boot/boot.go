// Package boot does an init's work in a virtual machine: it loads drivers,
// assembles the root filesystem and moves into it.
package boot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/guestpb"
)

const (
	imageDisk    = "/dev/vda"
	writableDisk = "/dev/vdb"
	diskWait     = 10 * time.Second
)

// Layers are descriptors of the filesystems under the root, which has no path to them.
type Layers struct {
	Image int
	// Disk is -1 where the host keeps what is written.
	Disk int
}

// Run is called once, in the initramfs.
func Run() (layers Layers, err error) {
	openLayers := func() (err error) {
		if layers.Image, err = OpenDirectory("/image"); err == nil {
			layers.Disk, err = OpenDirectory("/disk")
		}
		return err
	}
	for _, step := range []func() error{loadModules, assembleRoot, openLayers, enterRoot, configure} {
		if err := step(); err != nil {
			return layers, err
		}
	}
	return layers, nil
}

// FindLayers takes the place of Run where the runtime has assembled the root.
func FindLayers() (Layers, error) {
	image, err := OpenDirectory(guestpb.ImageMountPoint)
	return Layers{Image: image, Disk: -1}, err
}

// OpenDirectory returns a descriptor that commands do not inherit.
func OpenDirectory(path string) (int, error) {
	fd, err := unix.Open(path, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("opening %s: %w", path, err)
	}
	return fd, nil
}

// loadModules does nothing for a kernel whose drivers are built in.
func loadModules() error {
	paths, _ := filepath.Glob("/modules/*") // the pattern is valid
	for _, path := range paths {
		image, err := os.ReadFile(path)
		if err == nil {
			err = unix.InitModule(image, "")
		}
		// ENODEV is from an accelerator that this CPU lacks.
		if err != nil && !errors.Is(err, unix.ENODEV) && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("loading %s: %w", path, err)
		}
	}
	return os.RemoveAll("/modules")
}

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mounting %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

func assembleRoot() error {
	if err := mountAll(mount{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, ""}); err != nil {
		return err
	}
	awaitDisk(writableDisk)
	image, err := imageDevice()
	if err != nil {
		return err
	}
	err = mountAll(
		mount{image, "/image", "erofs", unix.MS_RDONLY, ""},
		// The disk is a sparse file, so its inode tables read as zeros already.
		mount{writableDisk, "/disk", "ext4", unix.MS_NOATIME, "noinit_itable"},
	)
	if err == nil {
		err = errors.Join(os.MkdirAll("/disk/upper", 0o755), os.MkdirAll("/disk/work", 0o700))
	}
	if err != nil {
		return err
	}
	// Without redirect_dir, a directory of the image could not be renamed.
	const options = "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on"
	return mountAll(mount{"overlay", "/root", "overlay", unix.MS_NOATIME, options})
}

func enterRoot() error {
	err := errors.Join(os.Chdir("/root"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/"))
	if err != nil {
		return fmt.Errorf("entering the root: %w", err)
	}
	const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	return mountAll(
		mount{"proc", "/proc", "proc", inert, ""},
		mount{"sysfs", "/sys", "sysfs", inert, ""},
		mount{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, ""},
		mount{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
		mount{"tmpfs", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
	)
}

func configure() error {
	return errors.Join(
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("/proc/self/fd/0", "/dev/stdin"),
		os.Symlink("/proc/self/fd/1", "/dev/stdout"),
		os.Symlink("/proc/self/fd/2", "/dev/stderr"),
		unix.Sethostname([]byte("sandbox")),
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: guestpb.MaxOpenFiles, Max: guestpb.MaxOpenFiles}),
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: guestpb.MaxProcesses, Max: guestpb.MaxProcesses}),
		StartLoopback(),
		quietIPv6(),
	)
}

// quietIPv6 keeps eth0 from probing for routers, which would wake an idle
// sandbox, and from having a link-local address that all clones share.
func quietIPv6() error {
	if err := os.WriteFile("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", []byte("1"), 0); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}
