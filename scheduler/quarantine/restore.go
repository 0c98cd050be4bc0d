package quarantine

import (
	"context"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/consensus/backup"
	"skerry.dev/skerry/scheduler/state"
)

const deletedFromStore = "it has been deleted from the store; copy that back first"

// Restore adds what a backup has and the record lacks, and quarantines the region so that Finish
// checks that like all the rest. It takes nothing away, since a region that runs knows better
// than any backup what it has.
func (q *Service) Restore(ctx context.Context, req *backuppb.RestoreRequest) (*backuppb.RestoreResponse, error) {
	record := q.Term.Record
	r := &restoration{record: record, backup: state.New(), found: &inventory{}}
	if err := backup.Load(req.Data, r.backup); err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	r.isNew = r.backup.StoreID() != "" && r.backup.StoreID() != record.StoreID()
	wasQuarantined := record.OperatorState().Quarantined
	if r.isNew && !wasQuarantined && !record.Counts().IsEmpty() {
		return nil, failure.Errorf(failure.Conflict, "it has another store than in the backup, and has sandboxes or "+
			"snapshots in that; delete those, or restore a stopped scheduler with --dir")
	}
	if !r.isNew && !req.Hold {
		r.found.stored, _ = q.Store.List(ctx) // or Finish finds out
	}
	added := r.additions()
	if req.DryRun || len(added.steps) == 0 && !req.Hold {
		return &backuppb.RestoreResponse{Effects: added.effects}, nil
	}
	if err := q.Store.Parts.Record(r.backup.Parts()); err != nil {
		return nil, err
	}
	t := q.Term
	if !wasQuarantined {
		var err error
		if t, err = q.setQuarantined(ctx, true); err != nil {
			return nil, err
		}
		added = r.additions() // again, now that the record stands still
	}
	return &backuppb.RestoreResponse{Effects: added.effects}, added.commit(t)
}

// A restoration compares a record with a backup.
type restoration struct {
	record, backup *state.Store
	found          *inventory
	// isNew says that the record was begun empty since the backup, so that what it lacks has
	// been forgotten, and not deleted.
	isNew bool
}

func (r *restoration) additions() *amendment {
	a := &amendment{}
	r.addSandboxes(a)
	r.addSnapshots(a)
	r.addVolumes(a)
	if !r.isNew {
		return a
	}
	for _, replica := range r.backup.Replicas() {
		if id := replica.Sandbox.Id; r.record.Get(id) == nil && r.record.Replica(id) == nil {
			a.add(&statepb.Amend{PutReplicas: []*state.Replica{replica}})
		}
	}
	// The store's ID comes last, since the record then no longer counts as new.
	last := &statepb.Amend{StoreId: r.backup.StoreID()}
	for _, usage := range r.backup.Usage("", 0) {
		last.AddMeters = append(last.AddMeters, usage.Meter)
	}
	a.add(last)
	return a
}

func (r *restoration) addSandboxes(a *amendment) {
	for _, s := range r.backup.All() {
		isOrdinaryPause := s.Asleep() && !s.Durable() && s.Ownership.GetSerial() == 0
		switch {
		case r.record.Get(s.Id) != nil, r.record.Tombstone(s.Id) != nil:
		case !r.isNew && !isOrdinaryPause:
			a.effects.Add(backuppb.Effect_ACTION_GONE, "sandbox", s.Id, "it has ended since")
		case s.Paused() && !r.found.has(s.Saved):
			a.effects.Add(backuppb.Effect_ACTION_GONE, "sandbox", s.Id, deletedFromStore)
		default:
			a.effects.Add(backuppb.Effect_ACTION_RETURNS, "sandbox", s.Id, "")
			a.add(&statepb.Amend{PutSandboxes: []*state.Sandbox{s}})
		}
	}
}

func (r *restoration) addSnapshots(a *amendment) {
	for _, s := range r.backup.Snapshots(state.Any) {
		switch {
		case r.record.GetSnapshot(s.Tenant, s.Id) != nil:
		case !r.found.has(s.Saved):
			a.effects.Add(backuppb.Effect_ACTION_GONE, "snapshot", s.Id, deletedFromStore)
		default:
			a.effects.Add(backuppb.Effect_ACTION_RETURNS, "snapshot", s.Id, "")
			a.add(&statepb.Amend{PutSnapshots: []*state.Snapshot{s}})
		}
	}
}

func (r *restoration) addVolumes(a *amendment) {
	for _, v := range r.backup.Volumes(func(v *state.Volume) bool { return v.Live && r.record.Volume(v.Id) == nil }) {
		name := v.Tenant + "/" + v.Name
		if !r.isNew {
			a.effects.Add(backuppb.Effect_ACTION_GONE, "volume", name, "it has been deleted since")
			continue
		}
		a.effects.Add(backuppb.Effect_ACTION_RETURNS, "volume", name, "")
		a.add(&statepb.Amend{PutVolumes: []*state.Volume{v}})
	}
}
