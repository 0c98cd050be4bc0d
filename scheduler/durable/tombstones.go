package durable

import (
	"context"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/term"
)

// A region keeps a tombstone of a sandbox that is off its record for as long as that has an
// ownership record. So the region that an ID names never denies a sandbox that lives elsewhere.

// CheckEnded returns nil if a sandbox that is off the record can be nowhere else either. If the
// federation cannot say, the error has the given reason.
func (o *Ownership) CheckEnded(ctx context.Context, id string, unsure failure.Reason) error {
	tombstone := o.term.Record.Tombstone(id)
	if tombstone != nil && !tombstone.Left && !tombstone.Certain {
		if err := o.end(ctx, tombstone); err != nil {
			return failure.Errorf(unsure,
				"it has been ended here, but the federation has not confirmed that its standby will not take it")
		}
		tombstone = o.term.Record.Tombstone(id)
	}
	if tombstone.GetLeft() || o.term.Record.Get(id) != nil {
		return failure.Errorf(failure.Elsewhere, "it has moved")
	}
	return nil
}

// end deletes the ownership record of a sandbox that was removed here, unless another region has
// taken it.
func (o *Ownership) end(ctx context.Context, tombstone *statepb.Tombstone) error {
	record, err := o.ask(ctx, &directorypb.OwnershipChange{Id: tombstone.Id})
	if err != nil {
		return err
	}
	o.notify(tombstone.Standby, tombstone.Id)
	return o.depart(tombstone.Id, tombstone.Serial, record)
}

// WatchTombstones ends the ownership records of removed sandboxes, and drops the tombstones that
// have none, until the term ends.
func (o *Ownership) WatchTombstones() {
	workers := o.term.NewWorkers(term.MaxCommands)
	audited := time.Now()
	for o.term.Sleep(term.Tick) {
		if !o.lease.MayAskFederation() {
			continue
		}
		var left []*statepb.Tombstone
		for _, tombstone := range o.term.Record.Tombstones() {
			if tombstone.Left {
				left = append(left, tombstone)
				continue
			}
			workers.TryLocked(&o.term.Locks.Ownership, tombstone.Id, func() { _ = o.end(o.term.Context(), tombstone) })
		}
		if time.Since(audited) >= auditEvery {
			audited = time.Now()
			o.dropEnded(left)
		}
	}
}

// dropEnded drops the tombstones of sandboxes that have ended in the region that they left for.
func (o *Ownership) dropEnded(left []*statepb.Tombstone) {
	var all []string
	for _, tombstone := range left {
		all = append(all, tombstone.Id)
	}
	records, err := o.federation.Ownerships(o.term.Context(), all)
	if err != nil {
		return
	}
	for _, tombstone := range left {
		if records[tombstone.Id] == nil && o.depart(tombstone.Id, tombstone.Serial, nil) != nil {
			return
		}
	}
}
