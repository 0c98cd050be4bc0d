package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
)

const (
	// directoryWait is how long a call waits for a directory that its gateway has already.
	directoryWait = time.Second
	// maxListedIDs bounds the answer to ListIDs.
	maxListedIDs = 50_000
)

// awaitDirectory lets a call see the secret or the ceiling that was set just before
// it. A region that is cut off from the federation waits once for each version.
func (l *leader) awaitDirectory(ctx context.Context, version uint64) {
	if version <= max(l.directory.Current().Version, l.awaitedInVain.Load()) {
		return
	}
	wait, cancel := context.WithTimeout(ctx, directoryWait)
	defer cancel()
	if l.directory.Await(wait, version) != nil && ctx.Err() == nil {
		l.awaitedInVain.Store(version)
	}
}

func (s *scheduler) CatchUp(ctx context.Context, req *schedulerpb.CatchUpRequest) (*schedulerpb.CatchUpResponse, error) {
	l, err := s.fresh()
	if err != nil {
		return nil, err
	}
	l.awaitDirectory(ctx, req.DirectoryVersion)
	if l.directory.Current().Version < req.DirectoryVersion {
		return nil, unavailable("it has not heard from the federation")
	}
	if err := l.killRevoked(); err != nil {
		return nil, rpcError(err)
	}
	var syncs errgroup.Group
	syncs.SetLimit(maxCommands)
	nodes := map[string]bool{}
	for _, sandbox := range l.record.OfTenant(req.Tenant) {
		if node := sandbox.Node; !sandbox.Paused() && !nodes[node] {
			nodes[node] = true
			syncs.Go(func() error { return l.syncIfBehind(ctx, node) })
		}
	}
	return &schedulerpb.CatchUpResponse{}, syncs.Wait()
}

// watchRevoked ends the sandboxes of keys that were revoked with them, also those
// whose creates were under way.
func (l *leader) watchRevoked() {
	for l.sleep(time.Second) {
		_ = l.killRevoked() // the next leader does it
	}
}

func (l *leader) killRevoked() error {
	var stops errgroup.Group
	stops.SetLimit(maxCommands)
	defer func() { _ = stops.Wait() }()
	for ids := range slices.Chunk(l.record.MadeBy(l.directory.Current().KilledKeyIds), maxBatch) {
		removed, err := l.remove(&statepb.Remove{Ids: ids, Reason: "it was killed when the key that made it was revoked"})
		if err != nil {
			return err
		}
		for _, sandbox := range removed {
			stops.Go(func() error {
				l.stop(sandbox.Node, stopOf(sandbox))
				return nil
			})
		}
	}
	return nil
}

func quotaOf(t *directorypb.Tenant) state.Share {
	return state.Share{Sandboxes: uint64(t.GetMaxSandboxes()), CPUs: uint64(t.GetMaxCpus()), MemoryMB: t.GetMaxMemoryMb()}
}

// withoutQuotas keeps what says where a tenant's sandboxes may go. It takes nil.
func withoutQuotas(t *directorypb.Tenant) *directorypb.Tenant {
	if t == nil {
		return nil
	}
	return &directorypb.Tenant{Id: t.Id, MicrovmOnly: t.MicrovmOnly, Regions: t.Regions}
}

// explainQuota makes a refusal of a state.QuotaError, and returns any other error as it is.
func (s *scheduler) explainQuota(tenant string, err error) error {
	if !errors.Is(err, state.ErrQuota) {
		return err
	}
	return connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf(
		"in region %s, tenant %s would pass %w; kill or pause a sandbox, or ask for a higher limit", s.cfg.Region.Name, tenant, err))
}

// checkStored refuses to store more for a tenant that is at its quota. How large a
// snapshot is shows only afterwards, so the one that passes the quota is kept.
func (s *scheduler) checkStored(tenant string) error {
	quota, used := s.directory.Current().Tenants[tenant].GetMaxStoredBytes(), s.record.StoredBytes(tenant)
	if quota == 0 || used < quota {
		return nil
	}
	return connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf(
		"in region %s, tenant %s has reached its limit of %d stored bytes (it has %d); delete a snapshot or a paused sandbox, or ask for a higher limit",
		s.cfg.Region.Name, tenant, quota, used))
}

func (s *scheduler) GetUsage(_ context.Context, req *schedulerpb.UsageRequest) (*schedulerpb.UsageResponse, error) {
	if _, err := s.fresh(); err != nil {
		return nil, err
	}
	return &schedulerpb.UsageResponse{Tenants: s.record.Usage(req.Tenant, time.Now().UnixMilli())}, nil
}

func (s *scheduler) ListIDs(_ context.Context, req *schedulerpb.ListIDsRequest) (*schedulerpb.ListIDsResponse, error) {
	if _, err := s.leading(); err != nil {
		return nil, err
	}
	ids, ok := s.record.IDs(int(min(req.Limit, maxListedIDs)))
	return &schedulerpb.ListIDsResponse{Ids: ids, TooMany: !ok}, nil
}
