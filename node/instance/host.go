// Package instance puts a machine together with what it needs from the host: a
// directory, a cgroup, a network slot, a way out and a connection to its guest daemon.
//
// Everything that a Host makes can be found again from its directory and its
// cgroup, so nothing leaks when the agent dies.
package instance

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"skerry.dev/skerry/node/egress"
	"skerry.dev/skerry/node/gpu"
	"skerry.dev/skerry/node/host/bootdir"
	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/host/hostmem"
	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/node/instance/kept"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
)

// Names in a host's directory, beside those of package kept.
const (
	hostFile     = "host"
	hubFile      = "hub.netns"
	machinesDir  = "machines"
	groupsDir    = "groups" // in place of cgroups, if there are none
	isolatesDir  = "isolates"
	driverDir    = "gpu-driver"
	snapshotsDir = "snapshots" // of templates
)

// A Kit is a runtime, and the images that it boots.
type Kit struct {
	Runtime    machine.Runtime
	RootImage  string
	GuestImage string
	// ExtraImages has the paths of those that are installed, by their names.
	ExtraImages map[string]string
	// GPUs are those of the host's that machines may be given.
	GPUs gpu.Selection
}

// Config says what a Host runs.
type Config struct {
	Kit
	Dir    string
	Egress egress.Config
	Logger *slog.Logger
}

// A Host makes instances. It is safe for concurrent use.
type Host struct {
	// GPUs are those that it may give to instances.
	GPUs *gpu.Set

	cfg       Config
	lock      *os.File
	kept      *kept.Set
	built     ImageSource
	group     *cgroup.Group
	hub       *network.Hub
	egress    *egress.Proxy
	teardowns sync.WaitGroup
	resources resources

	savingWorker sync.Mutex // held while a worker's snapshot is looked for or made
}

// Open takes charge of a directory. Call Recover next, and then Egress().Serve.
func Open(cfg Config) (_ *Host, err error) {
	if cfg.Dir, err = filepath.Abs(cfg.Dir); err != nil {
		return nil, err
	}
	h := &Host{cfg: cfg}
	h.GPUs = gpu.NewSet(gpu.Config{
		Selection:   cfg.GPUs,
		Runtime:     cfg.Runtime,
		MachinesDir: h.path(machinesDir),
		ImageDir:    h.path(driverDir),
		Logger:      cfg.Logger,
	})
	defer func() {
		if err != nil {
			h.Close()
		}
	}()
	for _, dir := range []string{machinesDir, snapshotsDir} {
		if err := os.MkdirAll(h.path(dir), 0o700); err != nil {
			return nil, err
		}
	}
	if h.lock, err = stored.Lock(cfg.Dir); err != nil {
		return nil, err
	}
	if h.kept, err = kept.Open(cfg.Dir, cfg.Runtime, cfg.RootImage, cfg.GuestImage, cfg.ExtraImages); err != nil {
		return nil, err
	}
	if h.group, err = openGroup(cfg.Dir); err != nil {
		return nil, err
	}
	h.resources.open(cfg.Dir, h.group)
	if h.hub, err = network.OpenHub(h.path(hubFile)); err != nil {
		return nil, err
	}
	if h.egress, err = egress.Open(h.hub, cfg.Egress, cfg.Logger); err != nil {
		return nil, err
	}
	return h, nil
}

// Egress returns the instances' way out.
func (h *Host) Egress() *egress.Proxy { return h.egress }

func (h *Host) path(names ...string) string {
	return filepath.Join(append([]string{h.cfg.Dir}, names...)...)
}

// Platform is what runs this host's new machines.
func (h *Host) Platform() *nodepb.Platform { return kept.PlatformOf(h.cfg.Runtime) }

// Kept returns the runtimes and the images that the host can restore with.
func (h *Host) Kept() *kept.Set { return h.kept }

// Fence lets the guest at each of these addresses send for so much longer. See network.Hub.Fence.
func (h *Host) Fence(remaining map[netip.Addr]time.Duration) error { return h.hub.Fence(remaining) }

// Memory returns the meter of the host's memory.
func (h *Host) Memory() *hostmem.Meter { return h.resources.memory }

// CPU returns how many thousandths of a CPU the machines may use together, or math.MaxInt64
// if no cgroup limits that, and the time that they have used.
func (h *Host) CPU() (quotaMillis int64, used time.Duration) {
	return h.group.CPUQuota(), h.group.CPUTime()
}

// Disk returns the ledger of the filesystem under the host's directory.
func (h *Host) Disk() *diskspace.Ledger { return h.resources.disk }

// Close waits for teardowns, and lets go of the directory. Instances that were
// not destroyed keep running.
func (h *Host) Close() {
	h.teardowns.Wait()
	if h.egress != nil {
		h.egress.Close()
	}
	if h.hub != nil {
		h.hub.Close()
	}
	if h.kept != nil {
		h.kept.Close()
	}
	if h.lock != nil {
		h.lock.Close()
	}
}

// IsolatesDir returns the folder for the node's isolates. Like machines, they end with the host's boot.
func (h *Host) IsolatesDir() (string, error) { return bootdir.Open(h.path(isolatesDir)) }

// HasSandboxes reports whether the node in dir may have any.
func HasSandboxes(dir string) bool {
	machines, _ := os.ReadDir(filepath.Join(dir, machinesDir)) // a host with no node has no such folder
	isolates, _ := fs.Glob(os.DirFS(dir), isolatesDir+"/*/*")  // fails only for a bad pattern
	return len(machines)+len(isolates) > 0
}

// Purge ends every sandbox of the node in dir, which must not be running, and
// removes their files, cgroups and network. Templates stay.
func Purge(ctx context.Context, dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(dir, hostFile)); errors.Is(err, os.ErrNotExist) {
		return nil // no node has got far enough to leave anything
	}
	lock, err := stored.Lock(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	group, _, err := findGroups(dir)
	if err != nil {
		return err
	}
	return errors.Join(
		group.Destroy(ctx),
		network.RemoveHub(filepath.Join(dir, hubFile)),
		os.RemoveAll(filepath.Join(dir, machinesDir)),
		os.RemoveAll(filepath.Join(dir, isolatesDir)),
	)
}
