package scheduler

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/replog"
	"skerry.dev/skerry/scheduler/state"
)

// maxSnapshots is for each tenant. Snapshots being taken together may pass it by a few.
const maxSnapshots = 1000

// CreateSnapshot commits once the node has the files. Files that never get their
// record are orphans for reconcile.
func (s *scheduler) CreateSnapshot(ctx context.Context, req *schedulerpb.CreateSnapshotRequest) (*state.Snapshot, error) {
	l, sandbox, err := s.owned(req.Sandbox)
	if err != nil {
		return nil, err
	}
	if err := l.busy.lock(ctx, req.Id); err != nil {
		return nil, err
	}
	defer l.busy.unlock(req.Id)
	if snapshot := s.record.GetSnapshot(req.Id); snapshot != nil {
		return snapshot, nil
	} else if len(s.record.Snapshots(sandbox.Tenant)) >= maxSnapshots {
		return nil, connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf(
			"tenant %s has its limit of %d snapshots in region %s; delete one", sandbox.Tenant, maxSnapshots, s.cfg.Region.Name))
	}
	reply, err := l.capture(ctx, sandbox, req.Id)
	if err != nil {
		return nil, rpcError(err)
	}
	snapshot := &state.Snapshot{
		Id: req.Id, Tenant: sandbox.Tenant, SandboxId: sandbox.Id, Node: sandbox.Node, Platform: reply.Report.GetPlatform(),
		Cpus: sandbox.Cpus, MemoryMb: sandbox.MemoryMb, DiskMb: sandbox.DiskMb, CostMb: reply.CostMb,
		CreatedUnixMs: time.Now().UnixMilli(), Regions: sandbox.Metadata[api.MetadataRegions],
	}
	_, err = l.commit(&statepb.Entry{Kind: &statepb.Entry_AddSnapshot{AddSnapshot: snapshot}})
	return snapshot, rpcError(err)
}

// capture asks a sandbox's node until it has the snapshot.
func (l *leader) capture(ctx context.Context, sandbox *state.Sandbox, id string) (*nodepb.Reply, error) {
	command := &nodepb.Command{Kind: &nodepb.Command_Capture{Capture: &nodepb.Capture{SandboxId: sandbox.Id, Epoch: sandbox.Epoch, SnapshotId: id}}}
	for ctx.Err() == nil {
		reply, err := l.send(sandbox.Node, command, startingTimeout)
		switch {
		case errors.Is(err, replog.ErrNotLeader):
			return nil, err
		case err != nil:
			return nil, connect.NewError(connect.CodeUnavailable, fmt.Errorf("node %s did not answer", sandbox.Node))
		case reply.Outcome == nodepb.Outcome_OUTCOME_DONE:
			return reply, nil
		case reply.Outcome == nodepb.Outcome_OUTCOME_STALE:
			return nil, state.ErrNotFound
		case reply.Outcome != nodepb.Outcome_OUTCOME_STARTING:
			return nil, connect.NewError(connect.CodeUnavailable, fmt.Errorf("node %s could not take the snapshot: %s", sandbox.Node, reply.Detail))
		}
	}
	return nil, ctx.Err()
}

// GetSnapshot treats another tenant's snapshot as one that never was.
func (s *scheduler) GetSnapshot(_ context.Context, ref *schedulerpb.Ref) (*state.Snapshot, error) {
	if _, err := s.fresh(); err != nil {
		return nil, err
	}
	if snapshot := s.record.GetSnapshot(ref.Id); snapshot != nil && snapshot.Tenant == ref.Tenant {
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

// DeleteSnapshot does not need the node to be reachable.
func (s *scheduler) DeleteSnapshot(ctx context.Context, ref *schedulerpb.Ref) (*schedulerpb.DeleteResponse, error) {
	snapshot, err := s.GetSnapshot(ctx, ref)
	if err != nil {
		return nil, err
	}
	l, err := s.leading()
	if err != nil {
		return nil, err
	}
	if err := l.forgetSnapshot(snapshot.Id); err != nil {
		return nil, rpcError(err)
	}
	l.drop(snapshot.Node, snapshot.Id)
	return &schedulerpb.DeleteResponse{}, nil
}

func (l *leader) forgetSnapshot(id string) error {
	_, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_RemoveSnapshotId{RemoveSnapshotId: id}})
	return err
}

// drop frees a snapshot's files if its node is there. Otherwise reconcile does.
func (l *leader) drop(node, id string) {
	if l.fleet.Node(node).Reachable {
		_, _ = l.send(node, &nodepb.Command{Kind: &nodepb.Command_Drop{Drop: &nodepb.Drop{SnapshotId: id}}}, commandTimeout)
	}
}

// syncSnapshots compares what a node holds with what was expected before it was asked.
func (l *leader) syncSnapshots(node string, expected []*state.Snapshot, ids []string) {
	held := map[string]bool{}
	for _, id := range ids {
		held[id] = true
		l.busy.ifFree(id, func() {
			if l.record.GetSnapshot(id) == nil && l.log.Verify() == nil {
				l.drop(node, id)
			}
		})
	}
	for _, snapshot := range expected {
		if !held[snapshot.Id] && l.record.GetSnapshot(snapshot.Id) != nil && l.forgetSnapshot(snapshot.Id) == nil {
			l.cfg.Logger.Warn("lost a snapshot, whose node no longer has it", "snapshot", snapshot.Id, "node", node)
		}
	}
}
