// Package quarantine mends a region whose record has gone back in time: one that was restored from
// a backup, or started from an old copy of its files.
//
// Such a record is wrong about what may be destroyed, and about which durable sandboxes are its
// own. So the region is quarantined: its leader serves nothing and repairs nothing. An operator
// sees what ending that would cost (Review, and Finish as a dry run), and then ends it (Finish).
// The record gives way to the nodes, the store and the ownership records wherever that saves
// something, since those are as they are now.
package quarantine

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

// maxAmendBytes keeps an entry small enough for Raft.
const maxAmendBytes = 256 << 10

// A Service is one term's. Its callers let only one Restore or Finish run at a time.
type Service struct {
	Term  *term.Term
	Nodes *nodes.Client
	Store *storage.Store
	// Scheduler is this one's name.
	Scheduler string
	// AwaitNextTerm returns the term that follows, once this one has begun or ended a quarantine.
	AwaitNextTerm func(ctx context.Context) (*term.Term, error)
}

// setQuarantined ends the term, since what a leader keeps in memory is about the record as it
// was. It returns the next.
func (q *Service) setQuarantined(ctx context.Context, on bool) (*term.Term, error) {
	err := q.Term.ChangeOperatorState(ctx, func(o *schedulerpb.OperatorState) {
		o.Quarantined = on
		o.Behind = ""
		o.TermBase = state.NextTermBase(o, time.Now())
	})
	if err != nil {
		return nil, err
	}
	return q.AwaitNextTerm(ctx)
}

// Review says what the region has. It changes nothing.
func (q *Service) Review(ctx context.Context, req *backuppb.ReviewRequest) (*backuppb.ReviewResponse, error) {
	record := q.Term.Record
	operator := record.OperatorState()
	reply := &backuppb.ReviewResponse{Quarantined: operator.Quarantined, Forced: operator.Forced}
	if !operator.Quarantined {
		if req.WithStore {
			stored, _ := q.Store.List(ctx) // the reply says whether it was listed
			addImages(reply, record, stored)
		}
		// The record is right, and a listing would be behind it.
		reply.Claims = claimsOf(record, q.Term.Region, &inventory{})
		return reply, nil
	}
	found, err := q.takeInventory(ctx)
	if err != nil {
		return nil, err
	}
	adopted, err := adoptionOf(record, found)
	if err != nil {
		return nil, err
	}
	addImages(reply, adopted.record, found.stored)
	reply.Claims = claimsOf(adopted.record, q.Term.Region, found)
	return reply, nil
}

// Finish makes the record agree with the nodes, the store and the ownership records, and ends
// the quarantine. It does nothing if there is none.
func (q *Service) Finish(ctx context.Context, req *backuppb.SettleRequest) (*backuppb.SettleResponse, error) {
	if !q.Term.Record.OperatorState().Quarantined {
		return &backuppb.SettleResponse{}, nil
	}
	found, err := q.takeInventory(ctx)
	if err != nil {
		return nil, err
	}
	if err := q.checkClock(); err != nil {
		return nil, err
	}
	adopted, err := adoptionOf(q.Term.Record, found)
	if err != nil {
		return nil, err
	}
	repairs := repairsOf(adopted, q.Term.Region, found, req, time.Now())
	effects := slices.Concat(adopted.changes.effects, repairs.effects)
	reply := &backuppb.SettleResponse{Effects: effects, Doubts: found.doubts}
	if req.DryRun {
		return reply, nil
	}
	if err := adopted.changes.commit(q.Term); err != nil {
		return nil, err
	}
	if err := repairs.commit(q.Term); err != nil {
		return nil, err
	}
	for _, e := range reply.Effects {
		q.Term.Logger.Warn("finishing a restore", "action", e.Action, "kind", e.Kind, "name", e.Name, "why", e.Why)
	}
	_, err = q.setQuarantined(ctx, false)
	return reply, err
}

// checkClock fails if the record would still be behind a node once the quarantine has ended.
func (q *Service) checkClock() error {
	for _, node := range q.Nodes.Fleet.Nodes() {
		if seen := time.UnixMilli(node.Report.Watermark); seen.After(time.Now()) {
			return failure.Errorf(failure.Conflict,
				"node %s has seen changes of %s, which is later than the clock of scheduler %s; set that, or wait",
				node.Report.Node, seen.UTC().Format(time.RFC3339), q.Scheduler)
		}
	}
	return nil
}

// An amendment is a change of the record, in small steps, with what it means to an operator.
type amendment struct {
	steps   []*statepb.Amend
	effects backuppb.Effects
}

func (a *amendment) add(step *statepb.Amend) { a.steps = append(a.steps, step) }

// commit puts the steps in batches. Those of one batch must not depend on each other.
func (a *amendment) commit(t *term.Term) error {
	for steps := a.steps; len(steps) > 0; {
		batch := &statepb.Amend{}
		for size := 0; len(steps) > 0 && size < maxAmendBytes; steps = steps[1:] {
			size += proto.Size(steps[0])
			proto.Merge(batch, steps[0])
		}
		if _, err := t.Commit(&statepb.Entry{Kind: &statepb.Entry_Amend{Amend: batch}}); err != nil {
			return err
		}
	}
	return nil
}
