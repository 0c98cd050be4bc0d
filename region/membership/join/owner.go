package join

import (
	"os"
	"path/filepath"
	"syscall"
)

// keepOwner gives a file to the owner of its directory. Root may have written it for a
// role that runs as a user of its own.
func keepOwner(dir, name string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	owner, ok := info.Sys().(*syscall.Stat_t)
	if !ok || int(owner.Uid) == os.Geteuid() {
		return nil
	}
	return os.Lchown(filepath.Join(dir, name), int(owner.Uid), int(owner.Gid))
}
