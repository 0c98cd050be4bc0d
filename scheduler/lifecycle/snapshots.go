package lifecycle

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

// maxSnapshots is for each tenant. Snapshots being taken together may pass it by a few.
const maxSnapshots = 1000

// Snapshots are those that users ask for. Each carries its source's network policy, so that its
// data gets no wider a network than it had.
type Snapshots struct {
	term   *term.Term
	lease  *leases.Region
	store  *storage.Store
	pauser *Pauser
}

// Create returns once the snapshot is in the store.
func (sn *Snapshots) Create(ctx context.Context, req *schedulerpb.CreateSnapshotRequest) (*state.Snapshot, error) {
	if _, hasRegion := ids.BirthRegion(req.Id); !hasRegion {
		req.Id = sn.term.Region + req.Id
	}
	s, err := sn.lease.FindAvailable(req.Sandbox)
	if err != nil {
		return nil, err
	}
	if err := copies.CheckNoGPUs(s, "be saved"); err != nil {
		return nil, err
	}
	unlock, err := sn.term.Locks.Snapshot.Lock(ctx, req.Id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if made := sn.term.Record.GetSnapshot(s.Tenant, req.Id); made != nil {
		return made, nil
	}
	if err := sn.checkQuota(s.Tenant); err != nil {
		return nil, err
	}
	source, err := sn.pauser.capture(ctx, s.Id, &nodepb.Capture{DiskOnly: req.DiskOnly})
	if err != nil {
		return nil, err
	}
	defer source.Pin.Release()
	if source.Saved.DiskOnly != req.DiskOnly {
		return nil, failure.Errorf(failure.Conflict,
			"a paused sandbox can be saved only as it was paused, with or without its memory; connect to it first")
	}
	snapshot := sn.newRecord(req, source)
	if err := sn.put(snapshot); err != nil {
		return nil, err
	}
	sn.store.Labels.Note(snapshot.Tenant, snapshot.Id)
	if sn.term.Record.Events.HasWaiting(s.Tenant, s.Id) { // a standby has to hear of the event
		_ = sn.pauser.durability.Replicate(ctx, s.Id) // the snapshot is made, whatever comes of this
	}
	sn.store.Labels.Await(ctx)
	return snapshot, nil
}

func (sn *Snapshots) checkQuota(tenant string) error {
	if len(sn.term.Record.Snapshots(state.SnapshotOf(tenant))) >= maxSnapshots {
		return failure.Errorf(failure.Quota,
			"tenant %s has its limit of %d snapshots in region %s; delete one", tenant, maxSnapshots, sn.term.Region)
	}
	return sn.store.CheckQuota(tenant)
}

func (sn *Snapshots) newRecord(req *schedulerpb.CreateSnapshotRequest, source *copies.Capture) *state.Snapshot {
	saved := proto.CloneOf(source.Saved)
	if !source.Fresh {
		saved.AddedBytes = 0 // it shares the pause's
	}
	s := cmp.Or(sn.term.Record.Get(source.Of.Id), source.Of) // its policy may have changed during the capture
	return &state.Snapshot{
		Id:            req.Id,
		Tenant:        s.Tenant,
		SandboxId:     s.Id,
		Name:          req.Name,
		Saved:         saved,
		CreatedUnixMs: time.Now().UnixMilli(),
		Regions:       s.Metadata[api.MetadataRegions],
		Mounted:       len(s.Mounts) > 0,
		Network:       policyOf(s),
	}
}

// policyOf is never nil, since a snapshot without a policy is one whose policy is not known.
func policyOf(s *state.Sandbox) *networkpb.Network { return cmp.Or(s.Network, &networkpb.Network{}) }

func (sn *Snapshots) put(snapshot *state.Snapshot) error {
	_, err := sn.term.Commit(&statepb.Entry{Kind: &statepb.Entry_AddSnapshot{AddSnapshot: snapshot}})
	return err
}

// Get takes an ID or a name. It treats another tenant's snapshot as one that never was.
func (sn *Snapshots) Get(ref *schedulerpb.Ref) (*state.Snapshot, error) {
	if err := sn.term.Log.Verify(); err != nil {
		return nil, err
	}
	snapshot := sn.term.Record.GetSnapshot(ref.Tenant, ref.Id)
	if snapshot == nil {
		return nil, state.ErrNotFound
	}
	return snapshot, nil
}

// Delete needs neither a node nor the store.
func (sn *Snapshots) Delete(ctx context.Context, ref *schedulerpb.Ref) error {
	snapshot, err := sn.Get(ref)
	if err != nil {
		return err
	}
	unlock, err := sn.term.Locks.Snapshot.Lock(ctx, snapshot.Id)
	if err != nil {
		return err
	}
	defer unlock()
	_, err = sn.term.Commit(&statepb.Entry{Kind: &statepb.Entry_RemoveSnapshotId{RemoveSnapshotId: snapshot.Id}})
	sn.store.Labels.Note(snapshot.Tenant, snapshot.Id)
	sn.store.Pins.NoteGarbage()
	return err
}

// ReleaseName takes a name from this region's snapshot, since a newer one elsewhere has it.
func (sn *Snapshots) ReleaseName(ctx context.Context, req *schedulerpb.ReleaseNameRequest) error {
	named := sn.term.Record.GetSnapshot(req.Tenant, req.Name)
	if named == nil || named.CreatedUnixMs >= req.CreatedUnixMs {
		return nil
	}
	// Without the lock, the entry could bring back a snapshot that is deleted meanwhile.
	unlock, err := sn.term.Locks.Snapshot.Lock(ctx, named.Id)
	if err != nil {
		return err
	}
	defer unlock()
	if sn.term.Record.GetSnapshot(req.Tenant, named.Id) == nil {
		return nil
	}
	defer sn.store.Labels.Note(named.Tenant, named.Id)
	return sn.put(state.WithoutName(named))
}

// Migrate gives the snapshots of the first release, which kept no policy, that of their source if
// the region still has it. It is called before the term serves, and so cannot bring back one
// that has just been deleted.
func (sn *Snapshots) Migrate() error {
	for _, snapshot := range sn.term.Record.Snapshots(state.Any) {
		source := sn.term.Record.Get(snapshot.SandboxId)
		if snapshot.Network != nil || source == nil {
			continue
		}
		migrated := proto.CloneOf(snapshot)
		migrated.Network = policyOf(source)
		if err := sn.put(migrated); err != nil {
			return err
		}
	}
	return nil
}
