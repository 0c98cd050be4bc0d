package gpu

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// holdersDir has a link for each GPU that has been given out, named by its UUID. The link leads to
// the directory of a machine, which its node removes only once all of the machine's processes are
// gone. So a GPU is held for exactly that long, whatever becomes of the node's agent, and nodes that
// share a host agree on it.
const holdersDir = "/run/skerry-gpus"

// holders is the path of holdersDir.
type holders string

// of returns the directory of the machine that has a GPU, or "" if none has.
func (h holders) of(uuid string) string {
	dir, err := os.Readlink(filepath.Join(string(h), uuid))
	if err != nil {
		return ""
	}
	if _, err := os.Stat(dir); errors.Is(err, os.ErrNotExist) {
		return ""
	}
	return dir
}

// take gives a machine count of the candidates, or else none.
func (h holders) take(candidates []device, count int, machineDir string) (taken []device, _ error) {
	if err := os.MkdirAll(string(h), 0o700); err != nil {
		return nil, err
	}
	lock, err := os.Open(string(h))
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, errTooFew
	} else if err != nil {
		return nil, err
	}
	for _, d := range candidates {
		if len(taken) < count && h.of(d.UUID) == "" {
			taken = append(taken, d)
		}
	}
	if len(taken) < count {
		return nil, errTooFew
	}
	for _, d := range taken {
		link := filepath.Join(string(h), d.UUID)
		if err := errors.Join(os.RemoveAll(link), os.Symlink(machineDir, link)); err != nil {
			return nil, err
		}
	}
	return taken, nil
}
