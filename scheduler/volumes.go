package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/scheduler/homes"
	"skerry.dev/skerry/scheduler/state"
)

// A volume is on record, and not live, from before its node makes it and until it has been
// erased. Only such a record erases it from its home or from the store, so a record
// that is lost or old costs no files.

const (
	// maxVolumes is for each tenant.
	maxVolumes         = 1000
	defaultVolumeBytes = 10 << 30
	maxErasures        = 4
)

// errVolumesStay is why a sandbox cannot leave its region.
var errVolumesStay = errors.New("it has volumes mounted, and those never leave their region")

func (s *scheduler) CreateVolume(ctx context.Context, req *schedulerpb.CreateVolumeRequest) (*state.Volume, error) {
	l, err := s.fresh()
	if err != nil {
		return nil, err
	}
	l.awaitDirectory(ctx, req.DirectoryVersion)
	v := req.GetVolume()
	for _, key := range []string{"the volumes of " + v.GetTenant(), v.GetId()} {
		if err := l.busy.lock(ctx, key); err != nil {
			return nil, err
		}
		defer l.busy.unlock(key)
	}
	if made := s.record.Volume(v.GetId()); made != nil {
		return made, nil
	}
	if err := l.admitVolume(v); err != nil {
		return nil, err
	}
	if err := l.chooseHome(v); err != nil {
		return nil, err
	}
	v.CreatedUnixMs = time.Now().UnixMilli()
	if err := l.putVolume(v, false); err != nil {
		return nil, rpcError(err)
	}
	if _, err := l.order(ctx, v.Node, &volumepb.Order{VolumeId: v.Id, LimitBytes: v.LimitBytes}); err != nil {
		return nil, rpcError(err)
	}
	defer l.homes.Hurry() // its home copies nothing until it has been assigned the volume
	return v, rpcError(l.putVolume(v, true))
}

// admitVolume also gives it a limit, if it has none.
func (l *leader) admitVolume(v *state.Volume) error {
	tenant, region := l.directory.Current().Tenants[v.GetTenant()], l.cfg.Region.Name
	others := l.liveVolumes(v.GetTenant())
	quota, promised := tenant.GetMaxStoredBytes(), uint64(0)
	for _, other := range others {
		promised += uint64(other.LimitBytes)
	}
	switch {
	case tenant == nil:
		return unavailable("tenant %s has not reached this region yet", v.GetTenant())
	case !tenant.Allows(nil, region):
		return unavailable("the tenant's regions do not include it")
	case l.record.OperatorState().Draining:
		return unavailable("it is draining")
	case slices.ContainsFunc(others, func(other *state.Volume) bool { return other.Name == v.Name }):
		return conflict("a volume named %s exists already", v.Name)
	case len(others) >= maxVolumes:
		return connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf(
			"tenant %s has its limit of %d volumes in region %s; delete one", v.Tenant, maxVolumes, region))
	}
	if v.LimitBytes == 0 {
		v.LimitBytes = int64(min(defaultVolumeBytes, cmp.Or(quota, defaultVolumeBytes)))
	}
	if quota != 0 && promised+uint64(v.LimitBytes) > quota {
		return connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf(
			"in region %s, the sizes of tenant %s's volumes would pass its limit of %d stored bytes (they add up to %d); delete one, give a smaller sizeMB, or ask for a higher limit",
			region, v.Tenant, quota, promised))
	}
	return nil
}

// chooseHome takes the node with the fewest volumes, or the one that an earlier try took.
func (l *leader) chooseHome(v *state.Volume) error {
	nodes := slices.DeleteFunc(l.members(), func(node string) bool { return slices.Contains(l.record.OperatorState().DrainingNodes, node) })
	if len(nodes) == 0 {
		return unavailable("no node is ready")
	}
	counts := map[string]int{}
	for _, other := range l.record.Volumes(func(*state.Volume) bool { return true }) {
		counts[other.Node]++
		if other.Id == v.Id {
			nodes = []string{other.Node}
		}
	}
	v.Node = slices.MinFunc(nodes, func(a, b string) int { return counts[a] - counts[b] })
	if counts[v.Node] >= homes.MaxPerNode {
		return unavailable("every node has its limit of %d volumes; delete some, or add a node", homes.MaxPerNode)
	}
	v.Address = l.fleet.Node(v.Node).Report.GetAddress()
	return nil
}

func (l *leader) putVolume(v *state.Volume, live bool) error {
	v = proto.CloneOf(v)
	v.Live = live
	_, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_PutVolume{PutVolume: v}})
	return err
}

func (l *leader) order(ctx context.Context, node string, order *volumepb.Order) (*volumepb.Report, error) {
	reply, err := l.complete(ctx, node, &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_Volume{Volume: order}})
	return reply.GetVolumes(), err
}

func (s *scheduler) liveVolumes(tenant string) []*state.Volume {
	return s.record.Volumes(func(v *state.Volume) bool { return v.Live && v.Tenant == tenant })
}

// addressOf returns where a volume's home is reached now, as far as that is known.
func (s *scheduler) addressOf(v *state.Volume) string {
	return cmp.Or(s.fleet.Node(v.GetNode()).Report.GetAddress(), v.GetAddress())
}

// GetVolume treats another tenant's volume as one that never was.
func (s *scheduler) GetVolume(_ context.Context, ref *schedulerpb.Ref) (*state.Volume, error) {
	if _, err := s.fresh(); err != nil {
		return nil, err
	}
	v := proto.CloneOf(s.record.Volume(ref.Id))
	if v == nil || v.Tenant != ref.Tenant {
		return nil, rpcError(state.ErrNotFound)
	}
	v.Address = s.addressOf(v)
	return v, nil
}

func (s *scheduler) ListVolumes(_ context.Context, req *schedulerpb.ListVolumesRequest) (*schedulerpb.ListVolumesResponse, error) {
	if _, err := s.fresh(); err != nil {
		return nil, err
	}
	return &schedulerpb.ListVolumesResponse{Volumes: slices.DeleteFunc(s.liveVolumes(req.Tenant), func(v *state.Volume) bool {
		return len(req.Names) > 0 && !slices.Contains(req.Names, v.Name)
	})}, nil
}

func (s *scheduler) DeleteVolume(ctx context.Context, ref *schedulerpb.Ref) (*schedulerpb.DeleteResponse, error) {
	l, err := s.leading()
	if err != nil {
		return nil, err
	}
	if err := l.busy.lock(ctx, ref.Id); err != nil {
		return nil, err
	}
	defer l.busy.unlock(ref.Id)
	v, err := s.GetVolume(ctx, ref)
	if err != nil {
		return nil, err
	}
	if err := l.putVolume(v, false); err != nil {
		return nil, rpcError(err)
	}
	ctx, cancel := context.WithTimeout(ctx, startingTimeout)
	defer cancel()
	l.erase(ctx, v)
	return &schedulerpb.DeleteResponse{}, nil
}

// nodesWith returns the nodes that may have a volume's files, and are still members.
func (s *scheduler) nodesWith(v *state.Volume) []string {
	nodes := []string{v.Node}
	for _, former := range v.Former {
		nodes = append(nodes, former.Node)
	}
	return slices.DeleteFunc(nodes, func(node string) bool { return node == homes.NoNode || s.isNodeRemoved(node) })
}

func (s *scheduler) isNodeRemoved(node string) bool {
	return s.directory.Current().Removed(string(identity.Node), s.cfg.Region.Name, node)
}

// erase frees what it can now of a volume that is not live, and reports whether the store's
// copy is among that. The caller holds the volume in busy.
func (l *leader) erase(ctx context.Context, v *state.Volume) (erasedCopy bool) {
	if l.record.Volume(v.Id) != nil {
		return false
	}
	everywhere := true
	for _, node := range l.nodesWith(v) {
		if !l.fleet.Node(node).Reachable {
			everywhere = false
		} else if _, err := l.order(ctx, node, &volumepb.Order{VolumeId: v.Id, Erase: true}); err != nil {
			everywhere = false
		}
	}
	// After the nodes, since a home copies until it has erased.
	member, err := l.storeReader(v.Node)
	if err == nil {
		_, err = l.order(ctx, member, &volumepb.Order{VolumeId: v.Id, EraseCopyOfTenant: v.Tenant})
	}
	if err != nil {
		return false
	}
	l.garbage.notice()
	if everywhere {
		_, _ = l.commit(&statepb.Entry{Kind: &statepb.Entry_DropVolumeId{DropVolumeId: v.Id}}) // or it is erased again
	}
	return true
}

// eraseVolumes finishes the deletes, and undoes the creates, that were cut short.
func (l *leader) eraseVolumes() {
	erasures := l.newChores(maxErasures)
	defer erasures.finish()
	var erasedCopies memos[bool]
	isAway := func(node string) bool { return !l.fleet.Node(node).Reachable }
	for l.sleep(time.Second) {
		deleted := map[string]bool{}
		for _, v := range l.record.Volumes(func(v *state.Volume) bool { return !v.Live }) {
			deleted[v.Id] = true
			if erasedCopies.get(v.Id) && slices.ContainsFunc(l.nodesWith(v), isAway) {
				continue
			}
			erasures.try(v.Id, func() {
				erased := l.erase(l.ctx, v)
				erasedCopies.edit(v.Id, func(memo *bool) { *memo = erased })
			})
		}
		erasedCopies.keep(func(id string) bool { return deleted[id] })
	}
}

// checkMounts is for a new sandbox. One that has run keeps its place without them.
func (c *creation) checkMounts() error {
	for _, mount := range c.req.Mounts {
		switch v := c.record.Volume(mount.VolumeId); {
		case v.GetTenant() != c.req.Tenant:
			return conflict("volume %s has been deleted", mount.Name)
		case c.isUnreachable(v.Node):
			return unavailable("volume %s is on node %s, which is unreachable", mount.Name, v.Node)
		}
	}
	return nil
}

// mountsFor returns nil if a node need not look at a copy's mounts. leftovers says that
// its memory may have some of another sandbox's.
func (l *leader) mountsFor(mounts []*volumepb.Mount, leftovers bool) *volumepb.Mounts {
	if len(mounts) == 0 && !leftovers {
		return nil
	}
	placed := proto.CloneOf(&volumepb.Mounts{Mounts: mounts})
	for _, mount := range placed.Mounts {
		v := l.record.Volume(mount.VolumeId)
		mount.Node, mount.Address, mount.Epoch = v.GetNode(), l.addressOf(v), v.GetEpoch()
	}
	return placed
}
