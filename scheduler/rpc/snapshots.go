package rpc

import (
	"context"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/leader"
	"skerry.dev/skerry/scheduler/state"
)

type snapshotCalls struct{ terms *leader.Terms }

func (c snapshotCalls) CreateSnapshot(
	ctx context.Context, req *schedulerpb.CreateSnapshotRequest,
) (*schedulerpb.Snapshot, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return l.Lifecycle.Snapshots.Create(ctx, req)
}

func (c snapshotCalls) GetSnapshot(_ context.Context, ref *schedulerpb.Ref) (*schedulerpb.Snapshot, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return l.Lifecycle.Snapshots.Get(ref)
}

func (c snapshotCalls) ListSnapshots(
	_ context.Context, req *schedulerpb.ListSnapshotsRequest,
) (*schedulerpb.ListSnapshotsResponse, error) {
	l, err := c.terms.Verified()
	if err != nil {
		return nil, err
	}
	return &schedulerpb.ListSnapshotsResponse{Snapshots: l.Term.Record.Snapshots(state.SnapshotOf(req.Tenant))}, nil
}

func (c snapshotCalls) DeleteSnapshot(ctx context.Context, ref *schedulerpb.Ref) (*schedulerpb.DeleteResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return &schedulerpb.DeleteResponse{}, l.Lifecycle.Snapshots.Delete(ctx, ref)
}

func (c snapshotCalls) ReleaseName(
	ctx context.Context, req *schedulerpb.ReleaseNameRequest,
) (*schedulerpb.ReleaseNameResponse, error) {
	l, err := c.terms.Verified()
	if err != nil {
		return nil, err
	}
	return &schedulerpb.ReleaseNameResponse{}, l.Lifecycle.Snapshots.ReleaseName(ctx, req)
}
