package instance

import (
	"errors"
	"net/netip"
	"os"

	"skerry.dev/skerry/node/egress"
	"skerry.dev/skerry/node/egress/inject"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

// Egress is an instance's way out to the network. It is shut at first.
type Egress interface {
	// Bind lets traffic pass only while a lease is valid. A nil one always is.
	Bind(*lease.Lease)
	// Apply opens it under a config, and Shut closes it again.
	Apply(inject.Subject, *networkpb.EgressConfig) error
	Shut()
	// Address is the source of the guest's packets.
	Address() netip.Addr

	// Log returns a copy of the egress log. ContinueLog adds the entries of an earlier one.
	Log() *networkpb.Log
	ContinueLog(*networkpb.Log)
	// TakeContacts returns what the instance has tried to reach since it was last called, or ever.
	TakeContacts() *networkpb.Log
	// Secrets returns the values that the config in force can send, in the clear, so that they can be masked.
	Secrets() []string

	// StoreConfig keeps a config for a later agent, in place of the claim's. After an error,
	// that agent has neither. Calls must not overlap.
	StoreConfig(*nodepb.ApplyEgress) error
	// StoreLog does the same for the log, if that has changed. Calls must not overlap.
	StoreLog() error
}

// storedEgress is the proxy of one machine, with the files from which a later agent restores it.
type storedEgress struct {
	*egress.SandboxProxy
	address netip.Addr
	dir     machineDir
}

func (e *storedEgress) Address() netip.Addr { return e.address }

func (e *storedEgress) Log() *networkpb.Log { return e.Journal.Log() }

func (e *storedEgress) ContinueLog(log *networkpb.Log) { e.Journal.Continue(log) }

func (e *storedEgress) TakeContacts() *networkpb.Log { return e.Journal.TakeRecent() }

func (e *storedEgress) StoreConfig(apply *nodepb.ApplyEgress) error {
	return e.dir.writeEgressConfig(apply)
}

func (e *storedEgress) StoreLog() error {
	if !e.Journal.TakeChanged() {
		return nil
	}
	err := e.dir.replace(egressLogFile, e.Log())
	if errors.Is(err, os.ErrNotExist) {
		return nil // the machine has just been destroyed
	}
	return err
}
