// Package volumes keeps a region's volumes: it makes and deletes them, and sees to it that each
// has a home node. Package homes decides when one moves.
//
// A volume is on record, and not live, from before its node makes it and until it has been
// erased. Only such a record erases it from its home or from the store, so a record that is lost
// or old costs no files.
package volumes

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/scheduler/homes"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// maxVolumes is for each tenant.
	maxVolumes         = 1000
	defaultVolumeBytes = 10 << 30
)

// ErrMounted is why a sandbox cannot leave its region.
var ErrMounted = errors.New("it has volumes mounted, and those never leave their region")

// Garbage is told when the store may have something that is no longer needed.
type Garbage interface {
	NoteGarbage()
}

// Config is what a Manager is made of.
type Config struct {
	Term    *term.Term
	Nodes   *nodes.Client
	Garbage Garbage
	// NodeGrace is how long a home may be silent before its volumes move.
	NodeGrace time.Duration
	// NewID makes a volume's ID.
	NewID func() string
}

// A Manager is one term's. It is safe for concurrent use.
type Manager struct {
	term    *term.Term
	nodes   *nodes.Client
	garbage Garbage
	grace   time.Duration
	newID   func() string
	planner homes.Planner
}

// NewManager returns a Manager.
func NewManager(cfg Config) *Manager {
	return &Manager{term: cfg.Term, nodes: cfg.Nodes, garbage: cfg.Garbage, grace: cfg.NodeGrace, newID: cfg.NewID}
}

// Create returns once a node has made the volume. It may be repeated.
func (m *Manager) Create(ctx context.Context, req *schedulerpb.CreateVolumeRequest) (*state.Volume, error) {
	m.term.AwaitDirectory(ctx, req.DirectoryVersion)
	v := req.GetVolume()
	unlockTenant, err := m.term.Locks.TenantVolumes.Lock(ctx, v.GetTenant())
	if err != nil {
		return nil, err
	}
	defer unlockTenant()
	unlock, err := m.term.Locks.Volume.Lock(ctx, v.GetId())
	if err != nil {
		return nil, err
	}
	defer unlock()

	if made := m.term.Record.Volume(v.GetId()); made != nil {
		return made, nil
	}
	if err := m.admit(v); err != nil {
		return nil, err
	}
	if err := m.chooseHome(v); err != nil {
		return nil, err
	}
	v.CreatedUnixMs = time.Now().UnixMilli()
	if err := m.put(v, false); err != nil {
		return nil, err
	}
	if _, err := order(ctx, m.nodes, v.Node, &volumepb.Order{VolumeId: v.Id, LimitBytes: v.LimitBytes}); err != nil {
		return nil, err
	}
	defer m.planner.Hurry() // its home copies nothing until it has been assigned the volume
	return v, m.put(v, true)
}

// admit checks a new volume, and gives it a limit if it has none.
func (m *Manager) admit(v *state.Volume) error {
	tenant, region := m.term.Directory.Current().Tenants[v.GetTenant()], m.term.Region
	others := m.List(v.GetTenant(), nil)
	switch {
	case tenant == nil:
		return term.ErrUnknownTenant(v.GetTenant())
	case !tenant.Allows(nil, region):
		return failure.Errorf(failure.Unavailable, "the tenant's regions do not include it")
	case m.term.Record.OperatorState().Draining:
		return failure.Errorf(failure.Unavailable, "it is draining")
	case slices.ContainsFunc(others, func(other *state.Volume) bool { return other.Name == v.Name }):
		return failure.Errorf(failure.Conflict, "a volume named %s exists already", v.Name)
	case len(others) >= maxVolumes:
		return failure.Errorf(failure.Quota,
			"tenant %s has its limit of %d volumes in region %s; delete one", v.Tenant, maxVolumes, region)
	}
	quota := tenant.MaxStoredBytes
	if v.LimitBytes == 0 {
		v.LimitBytes = int64(min(defaultVolumeBytes, cmp.Or(quota, defaultVolumeBytes)))
	}
	var promised uint64
	for _, other := range others {
		promised += uint64(other.LimitBytes)
	}
	if quota != 0 && promised+uint64(v.LimitBytes) > quota {
		return failure.Errorf(failure.Quota,
			"in region %s, the sizes of tenant %s's volumes would pass its limit of %d stored bytes (they add up to %d); "+
				"delete one, give a smaller sizeMB, or ask for a higher limit", region, v.Tenant, quota, promised)
	}
	return nil
}

// chooseHome takes the node with the fewest volumes, or the one that an earlier try took.
func (m *Manager) chooseHome(v *state.Volume) error {
	draining := m.term.Record.OperatorState().DrainingNodes
	open := slices.DeleteFunc(m.nodes.WithStore(), func(node string) bool { return slices.Contains(draining, node) })
	if len(open) == 0 {
		return failure.Errorf(failure.Unavailable, "no node is ready")
	}
	counts := map[string]int{}
	for _, other := range m.term.Record.Volumes(state.Any) {
		counts[other.Node]++
		if other.Id == v.Id {
			open = []string{other.Node}
		}
	}
	v.Node = slices.MinFunc(open, func(a, b string) int { return counts[a] - counts[b] })
	if counts[v.Node] >= homes.MaxPerNode {
		return failure.Errorf(failure.Unavailable,
			"every node has its limit of %d volumes; delete some, or add a node", homes.MaxPerNode)
	}
	v.Address = m.nodes.Fleet.Node(v.Node).Report.GetAddress()
	return nil
}

func (m *Manager) put(v *state.Volume, live bool) error {
	v = proto.CloneOf(v)
	v.Live = live
	_, err := m.term.Commit(&statepb.Entry{Kind: &statepb.Entry_PutVolume{PutVolume: v}})
	return err
}

func order(ctx context.Context, client *nodes.Client, node string, o *volumepb.Order) (*volumepb.Report, error) {
	reply, err := client.CompleteJob(ctx, node, &nodepb.Job{Kind: &nodepb.Job_Volume{Volume: o}})
	return reply.GetVolumes(), err
}

// List returns a tenant's volumes: those with some names, or all if there are no names.
func (m *Manager) List(tenant string, names []string) []*state.Volume {
	return m.term.Record.Volumes(func(v *state.Volume) bool {
		return v.Live && v.Tenant == tenant && (len(names) == 0 || slices.Contains(names, v.Name))
	})
}

// Get treats another tenant's volume as one that never was.
func (m *Manager) Get(ref *schedulerpb.Ref) (*state.Volume, error) {
	if err := m.term.Log.Verify(); err != nil {
		return nil, err
	}
	v := proto.CloneOf(m.term.Record.Volume(ref.Id))
	if v == nil || v.Tenant != ref.Tenant {
		return nil, state.ErrNotFound
	}
	v.Address = m.addressOf(v)
	return v, nil
}

// addressOf returns where a volume's home is reached now, as far as that is known.
func (m *Manager) addressOf(v *state.Volume) string {
	return cmp.Or(m.nodes.Fleet.Node(v.GetNode()).Report.GetAddress(), v.GetAddress())
}

// CheckMounts is for a new sandbox. One that has run is restored without its volumes if need be.
func (m *Manager) CheckMounts(tenant string, mounts []*volumepb.Mount) error {
	for _, mount := range mounts {
		v := m.term.Record.Volume(mount.VolumeId)
		if v.GetTenant() != tenant {
			return failure.Errorf(failure.Conflict, "volume %s has been deleted", mount.Name)
		}
		if m.nodes.IsUnreachable(v.Node) {
			return failure.Errorf(failure.Unavailable, "volume %s is on node %s, which is unreachable", mount.Name, v.Node)
		}
	}
	return nil
}

// Resolve adds the volumes' homes to a copy's mounts. It returns nil if a node need not look at
// them. leftovers says that the copy's memory may have mounts of another sandbox's.
func (m *Manager) Resolve(mounts []*volumepb.Mount, leftovers bool) *volumepb.Mounts {
	if len(mounts) == 0 && !leftovers {
		return nil
	}
	resolved := proto.CloneOf(&volumepb.Mounts{Mounts: mounts})
	for _, mount := range resolved.Mounts {
		v := m.term.Record.Volume(mount.VolumeId)
		mount.Node = v.GetNode()
		mount.Address = m.addressOf(v)
		mount.Epoch = v.GetEpoch()
	}
	return resolved
}
