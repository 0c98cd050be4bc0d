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
)

// ErrGone means that a machine's processes have ended.
var ErrGone = errors.New("the machine is not running")

// A Runtime starts machines. They outlive the process that started them.
//
// When a call fails, or a Shell is never used, it may leave processes in the spec's Group and
// files in its Dir. Removing those two removes everything.
type Runtime interface {
	// Name is what users see, such as "gvisor".
	Name() string
	// Version differs between builds that cannot restore each other's snapshots.
	Version() string

	// Boot starts a new kernel, with the guest daemon as its first process.
	Boot(ctx context.Context, spec Spec) (Machine, error)
	// Launch does all of a restore that does not depend on the snapshot, so
	// that it can be done ahead of need.
	Launch(ctx context.Context, spec Spec) (Shell, error)
	// Adopt finds the machine that an earlier process started with spec.
	// It returns ErrGone if that machine has ended.
	Adopt(spec Spec) (Machine, error)
}

// A Shell is a runtime's host processes, with no guest in them yet.
type Shell interface {
	// Restore turns the shell into a copy of what Machine.Snapshot saved in dir,
	// which must have the same Shape, and stay unchanged while the copy runs.
	// It is called at most once.
	Restore(ctx context.Context, dir string) (Machine, error)
}

// A Machine is one running, isolated kernel. Its methods are safe for
// concurrent use.
type Machine interface {
	// Dial connects to a port in the guest.
	Dial(ctx context.Context, port uint16) (net.Conn, error)
	// Snapshot saves memory and disk, consistent with each other, in the empty
	// directory dir. The machine keeps running, but connections may be cut.
	Snapshot(ctx context.Context, dir string) error
	// Freeze stops all guest code until Thaw.
	Freeze(ctx context.Context) error
	Thaw(ctx context.Context) error

	// Destroy ends the machine without waiting for its memory to be freed.
	Destroy()
	// Done is closed once the machine has ended, for whatever reason.
	Done() <-chan struct{}
	// Console returns the end of what the machine logged, to explain a crash.
	// The guest may have written it.
	Console() string
}

// Shape is what a snapshot fixes about a machine.
type Shape struct {
	RootImage  string // read-only erofs file, shared between machines
	GuestImage string // erofs file that holds the guest daemon
	CPUs       int
	MemoryMB   int
	DiskMB     int // size of the private writable layer
}

// Spec says what to run and where.
type Spec struct {
	Shape
	ID      string // unique on this host
	Dir     string // exists, and belongs to this machine alone
	Group   Group
	Network Network
}

// A Group confines the host processes of one machine.
type Group interface {
	// Start starts cmd inside the group.
	Start(cmd *exec.Cmd) error
}

// A Network is one machine's network namespace, seen from the host.
type Network interface {
	// Path names the namespace for other processes. It is valid until the
	// machine has started, and is empty for an adopted machine.
	Path() string
	// GuestAddr is the address of the one interface in the namespace.
	GuestAddr() netip.Addr
	// Dial opens a TCP connection to a port at that address.
	Dial(ctx context.Context, port uint16) (net.Conn, error)
}
