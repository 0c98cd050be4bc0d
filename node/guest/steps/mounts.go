package steps

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/buildpb"
)

// The files of mounts have to be on the disk, and in no layer. So they are in the root's own
// /sys, which is hidden by what is mounted there. bareRoot shows the root without its mounts.
const (
	bareRoot = "/dev/.bare-root"
	slotsDir = bareRoot + "/sys/mounts"
)

func slotOf(index int) string { return path.Join(slotsDir, strconv.Itoa(index)) }

// withSlots makes slotsDir visible for a while.
func withSlots(work func() error) error {
	if err := os.Mkdir(bareRoot, 0o700); err != nil {
		return err
	}
	defer os.Remove(bareRoot)
	if err := unix.Mount("/", bareRoot, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("making room for mounts: %w", err)
	}
	return errors.Join(work(), unix.Unmount(bareRoot, unix.MNT_DETACH))
}

// fill unpacks the files of the next command's mount.
func fill(slot string, files io.Reader) error {
	if err := errors.Join(os.RemoveAll(slot), os.MkdirAll(slot, 0o700)); err != nil {
		return err
	}
	root, err := os.OpenRoot(slot)
	if err != nil {
		return err
	}
	defer root.Close()
	for entries := tar.NewReader(files); ; {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = unpack(root, h, entries)
		}
		if err != nil {
			return err
		}
	}
}

func unpack(root *os.Root, h *tar.Header, contents io.Reader) (err error) {
	switch h.Typeflag {
	case tar.TypeDir:
		err = root.MkdirAll(h.Name, 0o700)
	case tar.TypeReg:
		err = create(root, h.Name, contents)
	case tar.TypeSymlink:
		return errors.Join(root.Symlink(h.Linkname, h.Name), root.Lchown(h.Name, h.Uid, h.Gid))
	case tar.TypeLink:
		return root.Link(h.Linkname, h.Name)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	return setAttributes(root, h.Name, owner{h.Uid, h.Gid}, h.FileInfo().Mode(), h.ModTime)
}

// drain writes what a command has left in a mount, in the form that fill takes.
func drain(slot string, to io.Writer) error {
	dir, err := os.Open(slot)
	if err != nil {
		return err
	}
	defer dir.Close()
	files := &Layers{Root: int(dir.Fd()), IsMoved: func(string) bool { return false }}
	_, err = files.write(to, nil)
	return errors.Join(err, os.RemoveAll(slot))
}

// A mounting is the mounts of one command.
type mounting struct {
	undo []func() // in the order of what they undo
}

func (m *mounting) mountAll(mounts []*buildpb.Mount) error {
	for i, mount := range mounts {
		if err := m.mount(mount, slotOf(i)); err != nil {
			return fmt.Errorf("mounting %.200s: %w", mount.Target, err)
		}
	}
	return nil
}

func (m *mounting) mount(mount *buildpb.Mount, slot string) error {
	if file := mount.GetFile(); file != nil {
		// A secret never reaches the disk. The bind mount keeps its filesystem alive.
		if err := errors.Join(os.MkdirAll(slot, 0o700), unix.Mount("tmpfs", slot, "tmpfs", 0, "")); err != nil {
			return err
		}
		defer unix.Unmount(slot, unix.MNT_DETACH) //nolint:errcheck // it goes with bareRoot anyway
		name := path.Join(slot, buildpb.MountedName)
		err := errors.Join(os.WriteFile(name, file.Contents, 0o600),
			os.Chown(name, int(file.Uid), int(file.Gid)), unix.Chmod(name, file.Mode))
		if err != nil {
			return err
		}
	}
	source, kind, flags, options := path.Join(slot, buildpb.MountedName), "", uintptr(unix.MS_BIND), ""
	isDirectory := true
	if memory := mount.GetMemory(); memory != nil {
		source, kind, flags, options = "tmpfs", "tmpfs", 0, "mode=1777"
		if memory.Bytes > 0 {
			options += fmt.Sprintf(",size=%d", memory.Bytes)
		}
	} else if info, err := os.Stat(source); err == nil {
		isDirectory = info.IsDir()
	}
	if err := m.makeTarget(mount.Target, isDirectory); err != nil {
		return err
	}
	if err := unix.Mount(source, mount.Target, kind, flags, options); err != nil {
		return err
	}
	m.undo = append(m.undo, func() { _ = unix.Unmount(mount.Target, unix.MNT_DETACH) }) // the command may have
	if mount.ReadOnly {
		return unix.Mount("", mount.Target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
	}
	return nil
}

// makeTarget makes what is missing of a mount point, for as long as it is mounted on.
func (m *mounting) makeTarget(name string, isDirectory bool) error {
	if _, err := os.Stat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	err := m.makeTarget(path.Dir(name), true)
	if err == nil && isDirectory {
		err = os.Mkdir(name, 0o755)
	} else if err == nil {
		err = os.WriteFile(name, nil, 0o644)
	}
	if err == nil {
		m.undo = append(m.undo, func() { _ = os.Remove(name) }) // a directory stays if the command has written in it
	}
	return err
}

func (m *mounting) unmountAll() {
	for _, undo := range slices.Backward(m.undo) {
		undo()
	}
}
