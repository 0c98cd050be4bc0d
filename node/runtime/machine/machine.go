// Package machine is the contract between a node and the runtimes that isolate
// its sandboxes. The node owns everything around a machine (its directory,
// cgroup and network); a runtime owns the processes inside them.
package machine

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os/exec"

	"skerry.dev/skerry/node/host/osthread"
)

// ErrGone means that a machine's processes have ended.
var ErrGone = errors.New("the machine is not running")

// A Runtime starts machines. They outlive the process that started them.
//
// When a call fails, or a Prestarted is never used, it may leave processes in the spec's Group and
// files in its Dir. Removing those two removes everything.
type Runtime interface {
	Info() Info

	// Boot starts a new kernel, with the guest daemon as its first process.
	Boot(ctx context.Context, spec Spec) (Machine, error)
	// Launch does all of a restore that does not depend on the snapshot, so
	// that it can be done ahead of need.
	Launch(ctx context.Context, spec Spec) (Prestarted, error)
	// Adopt finds the machine that an earlier process started with spec.
	// It returns ErrGone if that machine has ended.
	Adopt(spec Spec) (Machine, error)

	// Files names the files of the snapshot in dir, each with its sparse layers. A
	// directory of these, each merged into one, restores alike.
	Files(dir string) (map[string][]string, error)
	// Kept returns this kind of runtime with the programs in dir, which are named
	// as in the Info of some release.
	Kept(dir string) (Runtime, error)
}

// Info describes a runtime.
type Info struct {
	// Name is what users see, such as "gvisor".
	Name string
	// Version differs between builds that cannot restore each other's snapshots.
	Version string
	// DiskVersion is the same for snapshots of the disk alone. It may be empty.
	DiskVersion string
	// CPUFeatures is as in nodepb.Platform.
	CPUFeatures []byte
	// Programs are the paths of all that makes this version, by relative names.
	Programs map[string]string
	// LoadsOnDemand says that a restore may start before its snapshot's layers are complete.
	LoadsOnDemand bool
	// OwnClock says that a guest's clock has to be set after it has stood still.
	OwnClock bool
	// OwnMemory says that a guest has a fixed amount, and kills a process when that is used up.
	OwnMemory bool
	// BootFiles are what a boot reads, beside the images.
	BootFiles []string
}

// A Prestarted is a runtime's host processes, with no guest in them yet.
type Prestarted interface {
	// Restore turns them into a copy of what Machine.Snapshot saved in dir,
	// which must have the same Hardware. Its files may be removed afterwards, and
	// must not be changed.
	// It is called at most once.
	Restore(ctx context.Context, dir string) (Machine, error)
}

// A Machine is one running, isolated kernel. Its methods are safe for
// concurrent use.
type Machine interface {
	// Dial connects to a port on which the guest listens for its node.
	Dial(ctx context.Context, port uint16) (net.Conn, error)
	// Address is what the guest has to give its interface, or zero if the runtime has.
	Address() netip.Prefix
	// Snapshot saves memory and disk, consistent with each other, in the empty
	// directory dir. The machine keeps running, but connections may be cut.
	// Calls must not overlap, and the machine must not be frozen. After an error
	// it runs, or has ended.
	Snapshot(ctx context.Context, dir string, opts SnapshotOptions) error
	// Freeze stops all guest code until Thaw, which does nothing to a machine that runs.
	Freeze(ctx context.Context) error
	Thaw(ctx context.Context) error

	// DiskBytes returns what its writable layer takes of the host's disk, or zero once it has ended.
	DiskBytes() int64

	// Destroy ends the machine without waiting for its memory to be freed.
	Destroy()
	// Done is closed once the machine has ended, for whatever reason.
	Done() <-chan struct{}
	// Console returns the end of what the machine logged, to explain a crash.
	// The guest may have written it.
	Console() string
}

// A Shrinker is a Machine whose kernel takes extra memory to save or restore itself, in
// proportion to its own heap, and keeps that until it is asked.
type Shrinker interface {
	// Shrink returns to the host what the kernel no longer needs.
	Shrink(ctx context.Context) error
}

// A Watcher is a Machine that can tell from outside whether its guest's processes have run.
type Watcher interface {
	// Activity returns a number that changes whenever one does, and grows with their CPU time
	// in nanoseconds. The guest daemon does not count. It may return errors.ErrUnsupported.
	Activity(ctx context.Context) (uint64, error)
	// PID is the host process of its kernel.
	PID() int
}

// A Preparer is a Machine that can do the slow part of a snapshot while its guest works.
type Preparer interface {
	// PrepareSnapshot leaves the next Snapshot less to do. The two must not overlap, and the
	// machine must not be frozen.
	PrepareSnapshot(ctx context.Context) error
}

// A Resource is something of which a guest has a limited amount.
type Resource int

// The resources.
const (
	Memory Resource = iota
	Disk
)

// A Sharer is a Machine that maps parts of its memory and its disk from its snapshots' files.
type Sharer interface {
	// SharedBytes returns how much. Neither its cgroup nor DiskBytes counts that.
	SharedBytes(of Resource) int64
}

// SnapshotOptions vary a snapshot.
type SnapshotOptions struct {
	// DiskOnly saves what a Spec's Disk takes. The guest has to have frozen its disk.
	DiskOnly bool
	// Freeze leaves the machine frozen, having done nothing that the snapshot lacks.
	Freeze bool
}

// MaxImageLayers is what a microVM has interrupts for, since each layer is a disk.
const MaxImageLayers = 10

// Hardware is what a snapshot fixes about a machine.
type Hardware struct {
	// RootImage is read-only, and shared between machines. It is an erofs file, or a folder with up
	// to MaxImageLayers files in the order of their names, which package rootfs describes.
	RootImage  string
	GuestImage string // holds the guest daemon, in the runtime's format
	CPUs       int
	MemoryMB   int
	DiskMB     int // size of the private writable layer
}

// Spec says what to run and where.
type Spec struct {
	Hardware
	ID      string // unique on this host
	Dir     string // exists, and belongs to this machine alone
	Group   Group
	Network Network
	// KillAboveMB is for a runtime without OwnMemory. If the guest's processes have more than
	// that, the node is late, and the runtime kills the largest itself.
	KillAboveMB int64
	// Disk, if not empty, is a snapshot of a disk for Boot to start from.
	Disk string
	// GPUs, if not nil, is for the Boot of a GPURuntime.
	GPUs *GPUs
}

// A Group confines the host processes of one machine.
type Group interface {
	// Start starts cmd inside the group. prepare, if not nil, first runs on a
	// thread that then forks cmd and ends.
	Start(cmd *exec.Cmd, prepare func() error) error
}

// Unconfined is the Group of the calling process itself.
type Unconfined struct{}

// Start implements Group.
func (Unconfined) Start(cmd *exec.Cmd, prepare func() error) error {
	if prepare == nil {
		return cmd.Start()
	}
	return osthread.Disposable(func() error {
		if err := prepare(); err != nil {
			return err
		}
		return cmd.Start()
	})
}

// A Network is one machine's network namespace, seen from the host.
type Network interface {
	// Path names the namespace for other processes. It is valid until the
	// machine has started, and is empty for an adopted machine.
	Path() string
	// Number is unique among the host's namespaces, and valid when Path is.
	Number() uint64
	// GuestPrefix is the address of the one interface in the namespace.
	GuestPrefix() netip.Prefix
	// AddTap hands that interface's link to a tap device that uid may open.
	AddTap(name string, uid int) error
	// Dial opens a TCP connection to a port at that address.
	Dial(ctx context.Context, port uint16) (net.Conn, error)
}

// A OneStepRestorer is a Runtime that can do Launch and Prestarted.Restore at once, for less.
type OneStepRestorer interface {
	RestoreInOneStep(ctx context.Context, spec Spec, dir string) (Machine, error)
}

// Restore starts a machine from a snapshot, with nothing prestarted.
func Restore(ctx context.Context, runtime Runtime, spec Spec, dir string) (Machine, error) {
	if direct, ok := runtime.(OneStepRestorer); ok {
		return direct.RestoreInOneStep(ctx, spec, dir)
	}
	prestarted, err := runtime.Launch(ctx, spec)
	if err != nil {
		return nil, err
	}
	return prestarted.Restore(ctx, dir)
}
