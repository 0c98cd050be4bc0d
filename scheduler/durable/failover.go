package durable

import (
	"context"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

// arrivalWait bounds how long the end of a move waits for the Sandbox lock.
const arrivalWait = 5 * time.Second

// Failover brings a durable sandbox back after the loss of its region or of its node.
//
// When a region is lost:
//
//  1. It cannot renew its lease, so it grants its nodes none, and they freeze their durable
//     copies (package leases).
//  2. A little later the federation marks the region as down, and raises its generation.
//  3. The standby sees that in the directory (WatchReplicas).
//  4. It asks the federation for the sandbox's ownership record (resolve). An owner that comes
//     back has to claim the record too before it may run the sandbox, and the first of the two wins.
//  5. It turns its replica into a sandbox that is in transit (adopt).
//  6. The Reconciler resumes that, like any sandbox in transit (transit.resume).
//  7. Meanwhile gateways ask every region where the sandbox is (Locator), and their calls go on here.
//
// When only a node is lost, its region waits until the node's lease has lapsed, and puts the
// sandbox in transit from its own last checkpoint (NodeLost). Step 6 follows.
type Failover struct {
	term      *term.Term
	nodes     *nodes.Client
	peers     *peers.Peers
	lease     *leases.Region
	pins      *storage.Pins
	placer    *copies.Placer
	recoverer *copies.Recoverer
	outages   Outages
	ownership *Ownership
	transit   *transit
}

// WatchReplicas takes over the sandboxes of regions whose leases have lapsed, until the term
// ends. It also drops the replicas that this region is no longer the standby for.
func (f *Failover) WatchReplicas() {
	workers := f.term.NewWorkers(term.MaxCommands)
	audited := time.Now()
	for changed := f.term.Directory.SettingsChanged(); f.term.SleepUntil(changed, time.Second); {
		changed = f.term.Directory.SettingsChanged()
		if !f.lease.MayAskFederation() {
			continue
		}
		replicas := f.term.Record.Replicas()
		var disowned map[string]bool
		if time.Since(audited) > auditEvery {
			audited = time.Now()
			disowned = f.findDisowned(replicas)
		}
		for _, r := range replicas {
			id := r.Sandbox.Id
			if f.mayTake(r) || r.Sandbox.Ownership.Leaving || disowned[id] {
				// This waits for a worker, since a whole region's sandboxes may be due at once.
				workers.QueueLocked(&f.term.Locks.Ownership, id, func() { _ = f.resolve(id) })
			}
		}
	}
}

// mayTake reports whether a replica's owner is down. A sandbox that could not run here is left
// to its owner, which may yet return.
func (f *Failover) mayTake(r *state.Replica) bool {
	if !f.peers.IsDown(r.Owner) || !f.term.Directory.Current().FailsOverFrom(r.Owner) {
		return false
	}
	if !f.peers.Allows(r.Sandbox, f.term.Region) {
		return false
	}
	return r.Sandbox.Asleep() || f.placer.HasRoomFor(r.Sandbox.Tenant, r.Checkpoint.Saved)
}

// resolve adopts, keeps or drops a replica, as its ownership record says. If the owner is down,
// it first asks for that record to be this region's. The caller holds the Ownership lock.
func (f *Failover) resolve(id string) error {
	r := f.term.Record.Replica(id)
	if r == nil {
		return nil
	}
	var record *directorypb.Ownership
	var err error
	taking := f.mayTake(r)
	if taking {
		// With a serial, the request cannot be mistaken for one to make a new record.
		record, err = f.ownership.ask(f.term.Context(), &directorypb.OwnershipChange{
			Id: id, Serial: state.SerialOf(r), Owner: f.term.Region,
		})
	} else {
		record, err = f.ownership.read(id)
	}
	if err != nil {
		return ErrNoFederation
	}

	hasEnded := record.GetSerial() == 0
	switch {
	case !hasEnded && record.Serial <= state.SerialOf(r): // the change that the replica was sent for may yet be made
		return nil
	case record.GetOwner() == f.term.Region:
		return f.adopt(r, OwnershipStateOf(record), r.Sandbox.Ownership.Leaving && !taking)
	case record.GetStandby() == f.term.Region:
		return nil
	default:
		return f.dropReplica(r, hasEnded)
	}
}

// adopt makes a replica a sandbox of this region's. planned says that it was handed over by a move.
func (f *Failover) adopt(r *state.Replica, ownership *schedulerpb.OwnershipState, planned bool) error {
	id := r.Sandbox.Id
	if !planned { // its outage began no earlier than its checkpoint
		f.outages.NoteOutage(id, time.UnixMilli(r.Checkpoint.TakenUnixMs))
	}
	_, err := f.term.Commit(&statepb.Entry{Kind: &statepb.Entry_Adopt{Adopt: &statepb.Adopt{
		Id:        id,
		Ownership: ownership,
		Epoch:     f.term.NewEpoch(r.Sandbox.Epoch),
		Region:    f.term.Region,
		Planned:   planned,
		Tell:      !planned,
	}}})
	if err == nil && !planned {
		f.term.Logger.Warn("taking over a sandbox", "sandbox", id, "from", r.Owner, "checkpoint", r.Checkpoint.Id)
	}
	return err
}

func (f *Failover) dropReplica(r *state.Replica, hasEnded bool) error {
	defer f.pins.NoteGarbage()
	drop := &statepb.DropReplica{Id: r.Sandbox.Id, Serial: state.SerialOf(r), Ended: hasEnded}
	_, err := f.term.Commit(&statepb.Entry{Kind: &statepb.Entry_DropReplica{DropReplica: drop}})
	return err
}

// findDisowned returns the IDs of the replicas whose ownership record does not name this region
// as the standby. It returns none if the federation cannot say.
func (f *Failover) findDisowned(replicas []*state.Replica) map[string]bool {
	var all []string
	for _, r := range replicas {
		all = append(all, r.Sandbox.Id)
	}
	records, err := f.ownership.federation.Ownerships(f.term.Context(), all)
	if err != nil {
		return nil
	}
	disowned := map[string]bool{}
	for _, id := range all {
		disowned[id] = records[id].GetStandby() != f.term.Region
	}
	return disowned
}

// Resolve is for another region's word that a sandbox's ownership record has changed. If the
// sandbox is now this region's, Resolve runs it and returns it; otherwise ok is false.
func (f *Failover) Resolve(ctx context.Context, id string) (_ *state.Sandbox, ok bool, _ error) {
	unlock, err := f.term.Locks.Ownership.Lock(ctx, id)
	if err != nil {
		return nil, false, err
	}
	err = f.resolve(id)
	unlock()
	if err != nil || f.term.Record.Get(id) == nil {
		return nil, false, err
	}

	// If the sandbox has come straight back, the move that sent it away holds this lock, and is
	// waiting for our caller.
	wait, cancel := context.WithTimeout(ctx, arrivalWait)
	defer cancel()
	unlock, err = f.term.Locks.Sandbox.Lock(wait, id)
	if err != nil {
		return nil, false, nil
	}
	defer unlock()
	f.transit.resume(id)
	s := f.term.Record.Get(id)
	return s, s != nil, nil
}

// NodeLost restores the durable sandboxes of a node whose lease has lapsed. One that has nowhere
// to go is left, and loses nothing if the node returns. So are those of a node that is restarting.
// The caller holds the NodeLease lock.
func (f *Failover) NodeLost(node string) {
	if f.nodes.Fleet.Node(node).Restarting {
		return
	}
	for _, s := range f.term.Record.OnNode(node) {
		if !state.HasCheckpoint(s) || !f.lease.Covers(s) {
			continue
		}
		// The node may still gossip, and so seem to have room.
		if f.placer.HasRoomFor(s.Tenant, s.Durability.Last.Saved, node) || f.transit.standbyCanRun(s) {
			f.recoverer.RecoverDurable(s)
		}
	}
}
