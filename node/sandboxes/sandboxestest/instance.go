package sandboxestest

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"

	"skerry.dev/skerry/node/egress/inject"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

// An Instance is a sandboxes.Machine that only records what is done to it. It cannot be saved.
type Instance struct {
	machine

	// Daemon answers calls to the guest. Without it, they fail.
	Daemon                     func(*http.Request) (*http.Response, error)
	Network                    Egress
	Claimed, Frozen, Destroyed atomic.Bool

	done chan struct{}
	end  sync.Once
}

// machine has the methods that are left out. Its name does not hide the method Machine.
type machine = sandboxes.Machine

// Crash ends the machine unasked.
func (in *Instance) Crash() { in.end.Do(func() { close(in.done) }) }

// Destroy implements sandboxes.Machine, as do the methods below.
func (in *Instance) Destroy() {
	in.Destroyed.Store(true)
	in.Crash()
}

// Claim sets Claimed.
func (in *Instance) Claim(*nodepb.Place, uint64) error {
	in.Claimed.Store(true)
	return nil
}

// FreezeWhile sets Frozen, and leaves it set if wait fails.
func (in *Instance) FreezeWhile(_ context.Context, wait func() error) error {
	in.Frozen.Store(true)
	in.Frozen.Store(wait() != nil)
	return nil
}

// Unfreeze clears Frozen.
func (in *Instance) Unfreeze(context.Context) error {
	in.Frozen.Store(false)
	return nil
}

// MayBeFrozen returns Frozen.
func (in *Instance) MayBeFrozen() bool { return in.Frozen.Load() }

// Stalled is false.
func (in *Instance) Stalled() bool { return false }

// Done is closed by Crash or Destroy.
func (in *Instance) Done() <-chan struct{} { return in.done }

// Cause is always the same.
func (in *Instance) Cause() string { return "it crashed" }

// Egress returns Network.
func (in *Instance) Egress() instance.Egress { return &in.Network }

// Park shuts Network.
func (in *Instance) Park(bool) { in.Network.Shut() }

// Guest returns a transport to Daemon.
func (in *Instance) Guest() http.RoundTripper { return daemon(in.Daemon) }

// Spec is always the same.
func (in *Instance) Spec() *directorypb.MachineSpec {
	return &directorypb.MachineSpec{Cpus: 1, MemoryMb: 512}
}

// MemoryMB is CostMB.
func (in *Instance) MemoryMB() int64 { return CostMB }

// UsedMB is CostMB.
func (in *Instance) UsedMB() int64 { return CostMB }

// OwnMemory is false.
func (in *Instance) OwnMemory() bool { return false }

// PIDs is empty.
func (in *Instance) PIDs() []int { return nil }

// WatchMemory does nothing.
func (in *Instance) WatchMemory(context.Context) {}

// Detach does nothing.
func (in *Instance) Detach() {}

type daemon func(*http.Request) (*http.Response, error)

func (d daemon) RoundTrip(req *http.Request) (*http.Response, error) {
	if d == nil {
		return nil, errors.New("the guest has no daemon")
	}
	return d(req)
}

// Egress is an instance.Egress that only records its config.
type Egress struct {
	// InForce is nil while it is shut.
	InForce atomic.Pointer[networkpb.EgressConfig]
	address netip.Addr
}

// Apply sets InForce.
func (e *Egress) Apply(_ inject.Subject, config *networkpb.EgressConfig) error {
	e.InForce.Store(config)
	return nil
}

// Shut clears InForce.
func (e *Egress) Shut() { e.InForce.Store(nil) }

// Address differs between a Node's instances.
func (e *Egress) Address() netip.Addr { return e.address }

// Log is empty.
func (e *Egress) Log() *networkpb.Log { return &networkpb.Log{} }

// TakeContacts is empty.
func (e *Egress) TakeContacts() *networkpb.Log { return &networkpb.Log{} }

// Secrets is empty.
func (e *Egress) Secrets() []string { return nil }

// Bind does nothing.
func (e *Egress) Bind(*lease.Lease) {}

// ContinueLog does nothing.
func (e *Egress) ContinueLog(*networkpb.Log) {}

// StoreConfig does nothing.
func (e *Egress) StoreConfig(*nodepb.ApplyEgress) error { return nil }

// StoreLog does nothing.
func (e *Egress) StoreLog() error { return nil }
