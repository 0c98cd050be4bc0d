package instance

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/node/host/userns"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
)

// leaveTimeout bounds the removal of a cgroup that a host no longer needs.
const leaveTimeout = time.Minute

// openGroup makes the cgroup for the machines of the host in dir, and records where it is.
//
// The kernel cannot move a process's memory to another cgroup. So a host keeps the group that it
// has, wherever that is, until it starts with no sandbox in it.
func openGroup(dir string) (*cgroup.Group, error) {
	group, wanted, err := findGroups(dir)
	if err != nil {
		return nil, err
	}
	isSandbox := func(name string) bool {
		_, err := ReadClaim(filepath.Join(dir, machinesDir, name))
		return !errors.Is(err, ErrNoClaim)
	}
	if group.Dirs() != wanted.Dirs() && !slices.ContainsFunc(group.Children(), isSandbox) {
		ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
		defer cancel()
		if err := group.Destroy(ctx); err != nil {
			return nil, err
		}
		group = wanted
	}
	dirs := group.Dirs()
	err = stored.Write(filepath.Join(dir, hostFile), &nodepb.Host{
		Format: nodepb.Format, CpuCgroup: dirs.CPU, MemoryCgroup: dirs.Memory, PidsCgroup: dirs.PIDs,
	})
	if err != nil {
		return nil, err
	}
	return group, group.CreateParent()
}

// findGroups returns the cgroup that the host in dir has, and the one that it would get now.
// They are the same if it has none.
func findGroups(dir string) (current, wanted *cgroup.Group, err error) {
	saved := &nodepb.Host{}
	err = stored.Read(filepath.Join(dir, hostFile), saved, nodepb.Format)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, nil, err
	}
	// The name is checked, so that a copy of a directory cannot act on the original's sandboxes.
	name, err := groupName(dir)
	if err != nil {
		return nil, nil, err
	}
	if !userns.Inside() && len(unlimitedGroup(dir).Children()) > 0 {
		return nil, nil, fmt.Errorf("%s has an ordinary user's sandboxes, which only that user can reach; "+
			"run this without sudo, or first `skerry node purge` as that user", dir)
	}
	if CheckLimits(dir) != nil {
		wanted = unlimitedGroup(dir)
	} else if wanted, err = cgroup.Find(name); err != nil {
		return nil, nil, err
	}
	current, ok := cgroup.Reopen(cgroup.Dirs{CPU: saved.CpuCgroup, Memory: saved.MemoryCgroup, PIDs: saved.PidsCgroup})
	if ok && strings.HasPrefix(name, filepath.Base(saved.PidsCgroup)) { // one that is named by the path alone will do
		return current, wanted, nil
	}
	return wanted, wanted, nil
}

// CheckLimits returns why the host in dir runs its machines without a cgroup, if it does. Only one in
// a user namespace may: for the host's root, the lack of cgroups is an error.
func CheckLimits(dir string) error {
	if !userns.Inside() {
		return nil
	}
	if err := probeCgroups(); err != nil {
		return err
	}
	group := unlimitedGroup(dir)
	if slices.ContainsFunc(group.Children(), func(name string) bool { return len(group.Child(name).PIDs()) > 0 }) {
		return errors.New("machines that were started without one are still running; `skerry node shutdown` saves them")
	}
	return nil
}

var probeCgroups = sync.OnceValue(func() error {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	_, err := cgroup.Probe(ctx)
	return err
})

func unlimitedGroup(dir string) *cgroup.Group { return cgroup.Unlimited(filepath.Join(dir, groupsDir)) }

// GroupPrefix starts the name of the cgroup that holds a host's machines.
const GroupPrefix = "skerry-"

// groupName goes by more than the path, which the nodes in a machine's containers may share.
func groupName(dir string) (string, error) {
	real, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return "", err
	}
	var stat unix.Stat_t
	err = unix.Stat(real, &stat)
	return fmt.Sprintf("%s%.6x-%x-%x", GroupPrefix, sha256.Sum256([]byte(real)), stat.Dev, stat.Ino), err
}
