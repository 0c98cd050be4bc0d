package federation

import (
	"cmp"
	"context"
	"errors"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
)

// An ownership record says which region may run a durable or moved sandbox, and which region is
// its standby. It changes only through the federation's log. So when an owner returns from an
// outage while its standby is taking over, the log puts their requests in an order, and only the
// first succeeds.
//
// The records are kept beside the directory and not in it, because every process has a copy of that.

const maxOwnerships = 2_000_000

// leaseStatuses are the regions' leases, by name. A region that is not listed is up, in generation zero.
type leaseStatuses = map[string]*directorypb.LeaseStatus

// A verdict is what compareAndSwap has decided.
type verdict string

const (
	created   verdict = "created"
	updated   verdict = "updated by the owner"
	deleted   verdict = "deleted by the owner"
	takenOver verdict = "taken over by the standby"

	refusedDown       verdict = "refused: the new owner's lease has lapsed"
	refusedNoRecord   verdict = "refused: there is no record to change"
	refusedStale      verdict = "refused: the record has changed since the owner read it"
	refusedStillOwned verdict = "refused: the owner's lease has not lapsed since its last claim"
	refusedNotAllowed verdict = "refused: the caller may not make that change"
)

// compareAndSwap decides a request to change one sandbox's ownership record. old is the present
// record, or nil. It returns the record as it is afterwards, or nil if there is none. A record
// that it writes gets the given serial, which has to be higher than any before it.
//
// These changes are allowed:
//
//   - A region creates a record that names itself as the owner.
//   - The owner rewrites the record, if it knows the present serial. That is how it changes the
//     standby, hands the sandbox to another region, or claims it again after an outage.
//   - The owner deletes the record.
//   - The standby makes itself the owner, if the owner's lease has lapsed since the record was
//     last written.
//
// Nothing is remembered of a deleted record. So a repeat of the request that created it, if that
// arrives after the deletion, creates it again.
//
// The function is pure. It also decides how stored logs replay, so its results must never change.
func compareAndSwap(
	old *directorypb.Ownership, change *directorypb.OwnershipChange, leases leaseStatuses, serial uint64,
) (*directorypb.Ownership, verdict) {
	// The lease of a region that is down cannot lapse again, so its standby could never take over.
	if leases[change.Owner].GetDown() {
		return old, refusedDown
	}
	next := &directorypb.Ownership{
		Owner:      change.Owner,
		Standby:    change.Standby,
		Generation: leases[change.Owner].GetGeneration(),
		Serial:     serial,
	}
	asksForItself := change.Owner == change.Caller

	if old == nil {
		if change.Serial != 0 {
			return nil, refusedNoRecord
		}
		if !asksForItself {
			return nil, refusedNotAllowed
		}
		return next, created
	}

	isOwner := change.Caller == old.Owner
	if isOwner && change.Owner == "" {
		// No serial is needed. A sandbox that has ended never comes back, so this is never out of date.
		return nil, deleted
	}
	if isOwner && change.Serial == old.Serial {
		return next, updated
	}
	if change.Caller == old.Standby && asksForItself {
		// No serial is needed here either. A new claim by the owner would have put its present
		// generation in the record.
		if leases[old.Owner].GetGeneration() > old.Generation {
			return next, takenOver
		}
		return old, refusedStillOwned
	}
	if isOwner {
		return old, refusedStale
	}
	return old, refusedNotAllowed
}

// afterForcedTakeover returns what an operator's forced takeover makes of one record. The standby
// gets each sandbox that the lost region owned. Where the lost region was the standby instead, it
// is dropped, because it has missed changes.
func afterForcedTakeover(
	old *directorypb.Ownership, takeover *directorypb.ForceTakeover, leases leaseStatuses, serial uint64,
) *directorypb.Ownership {
	if !isBetween(old, takeover.From, takeover.By) {
		return old
	}
	return &directorypb.Ownership{Owner: takeover.By, Generation: leases[takeover.By].GetGeneration(), Serial: serial}
}

// isBetween reports whether one of two regions is a record's owner, and the other its standby.
func isBetween(record *directorypb.Ownership, a, b string) bool {
	return (record.Owner == a && record.Standby == b) || (record.Owner == b && record.Standby == a)
}

// changeOwnership applies a log entry. It returns the record as it is afterwards, an empty
// record if there is none, or an error.
func (s *state) changeOwnership(change *directorypb.OwnershipChange, serial uint64) any {
	s.mu.Lock()
	defer s.mu.Unlock()
	record, verdict := compareAndSwap(s.ownerships[change.Id], change, s.current.LeaseStatuses, serial)
	if verdict == created && len(s.ownerships) >= maxOwnerships {
		return refuse("the deployment has its limit of durable and moved sandboxes; kill some")
	}
	if record == nil {
		delete(s.ownerships, change.Id)
	} else {
		s.ownerships[change.Id] = record
	}
	return cmp.Or(record, &directorypb.Ownership{})
}

// forceTakeover applies a forced takeover to every record. next is the directory that it makes.
func (s *state) forceTakeover(takeover *directorypb.ForceTakeover, next *directorypb.Directory) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, record := range s.ownerships {
		s.ownerships[id] = afterForcedTakeover(record, takeover, next.LeaseStatuses, next.Version)
	}
}

// shareASandbox reports whether one of two regions is the other's standby for some sandbox.
func (s *state) shareASandbox(a, b string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, record := range s.ownerships {
		if isBetween(record, a, b) {
			return true
		}
	}
	return false
}

// ownershipsOf returns the records of those sandboxes that have one.
func (s *state) ownershipsOf(sandboxIDs []string) map[string]*directorypb.Ownership {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := map[string]*directorypb.Ownership{}
	for _, id := range sandboxIDs {
		if record := s.ownerships[id]; record != nil {
			found[id] = record
		}
	}
	return found
}

// Retitle implements directorypb.FederationHandler. It changes an ownership record.
func (v *Voter) Retitle(ctx context.Context, change *directorypb.OwnershipChange) (*directorypb.Ownership, error) {
	caller, err := v.callingRegion(ctx)
	if err != nil {
		return nil, err
	}
	if _, ok := ids.BirthRegion(change.Id); !ok {
		return nil, connect.NewError(connect.CodeInvalidArgument, errors.New("that is no sandbox's ID"))
	}
	change.Caller = caller
	entry := &directorypb.Change{Kind: &directorypb.Change_ChangeOwnership{ChangeOwnership: change}}
	return commit[*directorypb.Ownership](v, entry)
}

// GetTitles implements directorypb.FederationHandler. It reads ownership records, also for gateways.
func (v *Voter) GetTitles(
	_ context.Context, req *directorypb.GetOwnershipsRequest,
) (*directorypb.GetOwnershipsResponse, error) {
	if v.state.isQuarantined() {
		return nil, errQuarantined
	}
	if !v.Leads() || v.log.Prove() != nil {
		return nil, errNotLeader
	}
	return &directorypb.GetOwnershipsResponse{Ownerships: v.state.ownershipsOf(req.Ids)}, nil
}
