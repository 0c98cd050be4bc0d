package scheduler

import (
	"context"
	"fmt"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/consensus/backup"
	"skerry.dev/skerry/scheduler/state"
)

// A region that runs knows better than any backup what it has, so a restore takes nothing
// from it. It only adds what the record lacks, which Settle then checks like all the rest.

// maxAmendBytes keeps an entry small enough for Raft.
const maxAmendBytes = 256 << 10

func (b *backups) RestoreRegion(ctx context.Context, req *backuppb.RestoreRequest) (*backuppb.RestoreResponse, error) {
	b.amending.Lock()
	defer b.amending.Unlock()
	l, err := b.fresh()
	if err != nil {
		return nil, err
	}
	old := state.New()
	if err := backup.Load(req.Data, old); err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	held, isNew := l.record.OperatorState().Quarantined, old.StoreID() != "" && old.StoreID() != l.record.StoreID()
	if isNew && !held && !l.record.IsEmpty() {
		return nil, conflict("it has another store than in the backup, and has sandboxes or snapshots in that; delete those, or restore a stopped scheduler with --dir")
	}
	v := &survey{}
	if !isNew && !req.Hold {
		v.stored, _ = l.listStore(ctx) // or Settle finds out
	}
	a := additions(l.record, old, isNew, v)
	if req.DryRun || len(a.amends) == 0 && !req.Hold {
		return &backuppb.RestoreResponse{Effects: a.effects}, nil
	}
	if err := l.parts().add(old.Parts()); err != nil {
		return nil, rpcError(err)
	}
	if !held {
		if l, err = l.setHeld(ctx, true); err != nil {
			return nil, err
		}
		a = additions(l.record, old, isNew, v) // now that the record stands still
	}
	return &backuppb.RestoreResponse{Effects: a.effects}, l.amend(a.amends)
}

// An amendment is a change of the record, in small steps, with what it means to an operator.
type amendment struct {
	amends  []*statepb.Amend
	effects backuppb.Effects
}

func (a *amendment) add(amend *statepb.Amend) { a.amends = append(a.amends, amend) }

// additions returns what a backup has for a record. isNew says that the record was begun
// empty since, so that what it lacks has been forgotten, and not deleted.
func additions(record, old *state.Store, isNew bool, v *survey) (a amendment) {
	const deleted = "it has been deleted from the store; copy that back first"
	for _, s := range old.All() {
		switch {
		case record.Get(s.Id) != nil, record.Tombstone(s.Id) != nil:
		case !isNew && (!s.Asleep() || s.Durable() || s.Ownership != nil):
			a.effects.Add(backuppb.Effect_ACTION_GONE, "sandbox", s.Id, "it has ended since")
		case s.Paused() && !v.has(s.Saved):
			a.effects.Add(backuppb.Effect_ACTION_GONE, "sandbox", s.Id, deleted)
		default:
			a.effects.Add(backuppb.Effect_ACTION_RETURNS, "sandbox", s.Id, "")
			a.add(&statepb.Amend{PutSandboxes: []*state.Sandbox{s}})
		}
	}
	for _, s := range old.AllSnapshots() {
		switch {
		case record.GetSnapshot(s.Tenant, s.Id) != nil:
		case !v.has(s.Saved):
			a.effects.Add(backuppb.Effect_ACTION_GONE, "snapshot", s.Id, deleted)
		default:
			a.effects.Add(backuppb.Effect_ACTION_RETURNS, "snapshot", s.Id, "")
			a.add(&statepb.Amend{PutSnapshots: []*state.Snapshot{s}})
		}
	}
	for _, volume := range old.Volumes(func(v *state.Volume) bool { return v.Live && record.Volume(v.Id) == nil }) {
		if name := fmt.Sprintf("%s/%s", volume.Tenant, volume.Name); !isNew {
			a.effects.Add(backuppb.Effect_ACTION_GONE, "volume", name, "it has been deleted since")
		} else {
			a.effects.Add(backuppb.Effect_ACTION_RETURNS, "volume", name, "")
			a.add(&statepb.Amend{PutVolumes: []*state.Volume{volume}})
		}
	}
	if !isNew {
		return a
	}
	for _, replica := range old.Replicas() {
		if id := replica.Sandbox.Id; record.Get(id) == nil && record.Replica(id) == nil {
			a.add(&statepb.Amend{PutReplicas: []*state.Replica{replica}})
		}
	}
	// Last, since the record then no longer counts as new.
	last := &statepb.Amend{StoreId: old.StoreID()}
	for _, usage := range old.Usage("", 0) {
		last.AddMeters = append(last.AddMeters, usage.Meter)
	}
	a.add(last)
	return a
}

// amend commits steps in batches. Those of one batch must not depend on each other.
func (l *leader) amend(steps []*statepb.Amend) error {
	for len(steps) > 0 {
		batch := &statepb.Amend{}
		for size := 0; len(steps) > 0 && size < maxAmendBytes; steps = steps[1:] {
			size += proto.Size(steps[0])
			proto.Merge(batch, steps[0])
		}
		if _, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_Amend{Amend: batch}}); err != nil {
			return rpcError(err)
		}
	}
	return nil
}
