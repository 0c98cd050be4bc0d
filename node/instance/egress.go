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
	// Address is the source of the guest's packets. It is not valid for a sandbox that sends none.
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

// A StoredEgress is the proxy of one sandbox, with the files from which a later agent restores it.
// It implements Egress.
type StoredEgress struct {
	*egress.SandboxProxy
	address netip.Addr
	dir     machineDir
}

// AddresslessEgress returns the way out of a sandbox that has no network of its own, and whose requests
// go through RoundTrip. It writes to dir only in StoreConfig and StoreLog. Shut releases all that it holds.
func (h *Host) AddresslessEgress(dir string) *StoredEgress {
	return &StoredEgress{SandboxProxy: h.egress.ForRequests(), dir: machineDir(dir)}
}

// Recover continues the log that an earlier agent has stored for a copy. It returns the copy's last
// config, or nil if that is not known, and leaves the way out shut.
func (e *StoredEgress) Recover(place *nodepb.Place) *networkpb.EgressConfig {
	if log, err := e.dir.readEgressLog(); err == nil {
		e.ContinueLog(log)
	}
	return e.dir.readEgressConfig(place)
}

// Address implements Egress.
func (e *StoredEgress) Address() netip.Addr { return e.address }

// Log implements Egress.
func (e *StoredEgress) Log() *networkpb.Log { return e.Journal.Log() }

// ContinueLog implements Egress.
func (e *StoredEgress) ContinueLog(log *networkpb.Log) { e.Journal.Continue(log) }

// TakeContacts implements Egress.
func (e *StoredEgress) TakeContacts() *networkpb.Log { return e.Journal.TakeRecent() }

// StoreConfig implements Egress.
func (e *StoredEgress) StoreConfig(apply *nodepb.ApplyEgress) error {
	return e.dir.writeEgressConfig(apply)
}

// StoreLog implements Egress.
func (e *StoredEgress) StoreLog() error {
	if !e.Journal.TakeChanged() {
		return nil
	}
	err := e.dir.replace(egressLogFile, e.Log())
	if errors.Is(err, os.ErrNotExist) {
		return nil // the machine has just been destroyed
	}
	return err
}
