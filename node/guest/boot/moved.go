package boot

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"
)

// IsMoved reports whether a directory, named from the root, is one of the image's under a new
// name. Linux notes that in the upper layer. gVisor copies such a directory instead.
func (l Layers) IsMoved(name string) bool {
	if l.Disk < 0 {
		return false
	}
	fd, err := unix.Openat(l.Disk, path.Join("upper", name), unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return !errors.Is(err, unix.ENOENT) // a wrong yes costs only time
	}
	defer unix.Close(fd)
	_, err = unix.Fgetxattr(fd, "trusted.overlay.redirect", nil)
	return !errors.Is(err, unix.ENODATA)
}
