package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
)

// maxSnapshots is for each tenant. Snapshots being taken together may pass it by a few.
const maxSnapshots = 1000

// A source is the state of a sandbox, which is not garbage until it is unpinned.
type source struct {
	*nodepb.Saved
	sandbox *state.Sandbox
	// fresh says that it was captured for this, and is not the sandbox's pause.
	fresh  bool
	stored atomic.Bool // some of it may be in the store
	unpin  func()
	// rewind, if set, says that it is an earlier state than the sandbox has.
	rewind *schedulerpb.Rewind
}

// save captures a running sandbox. Of a paused one, it returns the pause.
func (l *leader) save(ctx context.Context, id string, capture *nodepb.Capture) (*source, error) {
	sandbox, err := l.acquireAwake(ctx, id)
	if err != nil {
		return nil, err
	}
	defer l.busy.unlock(id)
	return l.saveHeld(ctx, sandbox, capture)
}

// saveHeld is save, for a caller that holds the sandbox in busy. The source has no
// Saved if the capture was skipped.
func (l *leader) saveHeld(ctx context.Context, sandbox *state.Sandbox, capture *nodepb.Capture) (*source, error) {
	s := &source{Saved: sandbox.Saved, sandbox: sandbox, fresh: !sandbox.Paused()}
	if sandbox.Paused() {
		var ok bool
		if s.unpin, ok = l.pinStored(sandbox.Saved); !ok {
			return nil, state.ErrNotFound
		}
		return s, nil
	}

	job := captureJob(sandbox, capture)
	s.stored.Store(capture.Purpose != nodepb.Capture_PURPOSE_FORK)
	l.garbage.pin(job.Id)
	s.unpin = func() {
		l.garbage.unpin(job.Id)
		if s.stored.Load() && !l.record.Uses(job.Id) {
			l.garbage.notice()
		}
	}
	reply, err := l.work(ctx, sandbox.Node, job)
	switch {
	case err == nil && reply.Outcome == nodepb.Outcome_OUTCOME_DONE:
		s.Saved = reply.Saved
		if s.Saved == nil {
			s.stored.Store(false)
		}
		return s, nil
	case err == nil && reply.Outcome == nodepb.Outcome_OUTCOME_STALE:
		err = l.endedBeforeSave(sandbox, reply.Detail)
	case err == nil:
		err = unavailable("the sandbox could not be saved, and keeps running. Node %s: %s", sandbox.Node, reply.Detail)
	default:
		go l.drop(sandbox.Node, job.Id)
	}
	s.unpin()
	return nil, err
}

func (s *scheduler) CreateSnapshot(ctx context.Context, req *schedulerpb.CreateSnapshotRequest) (*state.Snapshot, error) {
	if _, whole := ids.BirthRegion(req.Id); !whole {
		req.Id = s.cfg.Region.Name + req.Id
	}
	l, sandbox, err := s.owned(req.Sandbox)
	if err != nil {
		return nil, err
	}
	if err := l.busy.lock(ctx, req.Id); err != nil {
		return nil, err
	}
	defer l.busy.unlock(req.Id)
	if snapshot := s.record.GetSnapshot(sandbox.Tenant, req.Id); snapshot != nil {
		return snapshot, nil
	}
	if len(s.record.Snapshots(sandbox.Tenant)) >= maxSnapshots {
		return nil, connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf(
			"tenant %s has its limit of %d snapshots in region %s; delete one", sandbox.Tenant, maxSnapshots, s.cfg.Region.Name))
	}
	if err := s.checkStored(sandbox.Tenant); err != nil {
		return nil, err
	}
	source, err := l.save(ctx, sandbox.Id, &nodepb.Capture{DiskOnly: req.DiskOnly})
	if err != nil {
		return nil, rpcError(err)
	}
	defer source.unpin()
	if source.DiskOnly != req.DiskOnly {
		return nil, conflict("a paused sandbox can be saved only as it was paused, with or without its memory; connect to it first")
	}
	saved := proto.CloneOf(source.Saved)
	if !source.fresh {
		saved.AddedBytes = 0 // it shares the pause's
	}
	snapshot := &state.Snapshot{
		Id: req.Id, Tenant: sandbox.Tenant, SandboxId: sandbox.Id, Name: req.Name, Saved: saved,
		CreatedUnixMs: time.Now().UnixMilli(), Regions: sandbox.Metadata[api.MetadataRegions], Mounted: len(sandbox.Mounts) > 0,
		Network: policyOf(cmp.Or(s.record.Get(sandbox.Id), source.sandbox)), // it may have changed during the capture
	}
	if _, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_AddSnapshot{AddSnapshot: snapshot}}); err != nil {
		return nil, rpcError(err)
	}
	l.labels.Note(snapshot.Tenant, snapshot.Id)
	l.awaitLabels(ctx)
	return snapshot, nil
}

// GetSnapshot treats another tenant's snapshot as one that never was.
func (s *scheduler) GetSnapshot(_ context.Context, ref *schedulerpb.Ref) (*state.Snapshot, error) {
	if _, err := s.fresh(); err != nil {
		return nil, err
	}
	if snapshot := s.record.GetSnapshot(ref.Tenant, ref.Id); snapshot != nil {
		return snapshot, nil
	}
	return nil, rpcError(state.ErrNotFound)
}

func (s *scheduler) ListSnapshots(_ context.Context, req *schedulerpb.ListSnapshotsRequest) (*schedulerpb.ListSnapshotsResponse, error) {
	if _, err := s.fresh(); err != nil {
		return nil, err
	}
	return &schedulerpb.ListSnapshotsResponse{Snapshots: s.record.Snapshots(req.Tenant)}, nil
}

// DeleteSnapshot needs neither a node nor the store.
func (s *scheduler) DeleteSnapshot(ctx context.Context, ref *schedulerpb.Ref) (*schedulerpb.DeleteResponse, error) {
	snapshot, err := s.GetSnapshot(ctx, ref)
	if err != nil {
		return nil, err
	}
	l, err := s.leading()
	if err != nil {
		return nil, err
	}
	if err := l.busy.lock(ctx, snapshot.Id); err != nil {
		return nil, err
	}
	defer l.busy.unlock(snapshot.Id)
	defer l.garbage.notice()
	defer l.labels.Note(snapshot.Tenant, snapshot.Id)
	_, err = l.commit(&statepb.Entry{Kind: &statepb.Entry_RemoveSnapshotId{RemoveSnapshotId: snapshot.Id}})
	return &schedulerpb.DeleteResponse{}, rpcError(err)
}

func (s *scheduler) ReleaseName(ctx context.Context, req *schedulerpb.ReleaseNameRequest) (*schedulerpb.ReleaseNameResponse, error) {
	l, err := s.fresh()
	if err != nil {
		return nil, err
	}
	named := s.record.GetSnapshot(req.Tenant, req.Name)
	if named == nil || named.CreatedUnixMs >= req.CreatedUnixMs {
		return &schedulerpb.ReleaseNameResponse{}, nil
	}
	// The entry would bring back a snapshot that is deleted meanwhile.
	if err := l.busy.lock(ctx, named.Id); err != nil {
		return nil, err
	}
	defer l.busy.unlock(named.Id)
	if s.record.GetSnapshot(req.Tenant, named.Id) != nil {
		_, err = l.commit(&statepb.Entry{Kind: &statepb.Entry_AddSnapshot{AddSnapshot: withoutName(named)}})
		l.labels.Note(named.Tenant, named.Id)
	}
	return &schedulerpb.ReleaseNameResponse{}, rpcError(err)
}
