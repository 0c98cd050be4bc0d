package boot

import (
	"fmt"
	"net/url"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// MountDisk covers a directory of the root with one that is straight on the sandbox's disk. That
// can be the upper layer of an overlay, which the root cannot. It keeps its files over a boot from the
// disk, and counts toward the disk's size. The directory must have been written to.
func (l Layers) MountDisk(dir string) error {
	if l.Disk < 0 {
		if strings.Contains(dir, ",") {
			return fmt.Errorf("%s cannot be mounted on, since it has a comma", dir)
		}
		// The option is from deploy/gvisor/patches.
		return mountAll(mount{"disk", dir, "overlay", 0, "upperof=" + dir})
	}
	source := fmt.Sprintf("/proc/self/fd/%d/mounts/%s", l.Disk, url.PathEscape(dir))
	if err := os.MkdirAll(source, 0o710); err != nil {
		return err
	}
	return mountAll(mount{source, dir, "", unix.MS_BIND, ""})
}
