package quarantine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/scheduler/labels"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
	"skerry.dev/skerry/scheduler/volumes"
)

// An inventory is what a region really has, whatever its record says.
type inventory struct {
	// stored is by ID. It is nil if the store could not be listed.
	stored map[string]*nodepb.StoredRef
	// copies are by sandbox.
	copies map[string][]foundCopy
	// answered has the nodes that have.
	answered map[string]bool
	// labels are from the store and from the copies.
	labels []*schedulerpb.Label
	// networks are those that the copies run under, by sandbox.
	networks map[string]*networkpb.Network
	volumes  *volumes.Inventory
	// doubts say what could not be asked.
	doubts []string
}

type foundCopy struct {
	node  string
	epoch uint64
}

// has gives a store that could not be listed the benefit of the doubt.
func (inv *inventory) has(saved *nodepb.Saved) bool {
	return saved != nil && (inv.stored == nil || inv.stored[saved.Id] != nil)
}

// hasShutdownSave reports whether a sandbox's copy was saved when its host shut down.
func (inv *inventory) hasShutdownSave(s *state.Sandbox) bool {
	return !s.Paused() && inv.stored[nodepb.ShutdownID(s.Id, s.Epoch)] != nil
}

// latestCopy returns the zero value if a sandbox has none.
func (inv *inventory) latestCopy(id string) (latest foundCopy) {
	for _, c := range inv.copies[id] {
		if c.epoch > latest.epoch {
			latest = c
		}
	}
	return latest
}

// copyOf returns a sandbox's latest copy, unless the record knows that to be over.
func (inv *inventory) copyOf(s *state.Sandbox) (_ foundCopy, runs bool) {
	latest := inv.latestCopy(s.Id)
	return latest, latest.epoch > s.Epoch || latest.epoch == s.Epoch && !s.Paused()
}

func (inv *inventory) doubt(format string, args ...any) {
	inv.doubts = append(inv.doubts, fmt.Sprintf(format, args...))
}

// takeInventory changes nothing on any node.
func (q *Service) takeInventory(ctx context.Context) (*inventory, error) {
	// By then the nodes have been heard and admitted, and no lease from an earlier leader is left.
	if !q.Term.Sleep(time.Until(q.Term.Began.Add(lease.Wait))) {
		return nil, raftlog.ErrNotLeader
	}
	inv := &inventory{
		copies:   map[string][]foundCopy{},
		answered: map[string]bool{},
		networks: map[string]*networkpb.Network{},
	}
	q.findCopies(ctx, inv)
	q.findStored(ctx, inv)
	q.findLabelsOfCopies(ctx, inv)
	inv.volumes = volumes.TakeInventory(ctx, q.Nodes)
	if q.Term.IsOver() {
		return nil, raftlog.ErrNotLeader
	}
	return inv, ctx.Err()
}

func (q *Service) findCopies(ctx context.Context, inv *inventory) {
	expected := slices.Collect(maps.Keys(q.Term.Record.Assignments()))
	heard := q.Nodes.Fleet.Nodes()
	replies := make([]*nodepb.Reply, len(heard))
	term.ForEach(heard, func(i int, node placement.Node) {
		if node.Reachable {
			ask := &nodepb.Command{Kind: &nodepb.Command_Sync{Sync: &nodepb.Sync{}}} // with no version, it only asks
			replies[i], _ = q.Nodes.Send(ctx, node.Report.Node, ask, nodes.SlowTimeout)
		}
	})
	for i, node := range heard {
		name := node.Report.Node
		expected = append(expected, name)
		inv.answered[name] = replies[i].GetOutcome() == nodepb.Outcome_OUTCOME_DONE
		for _, c := range replies[i].GetCopies() {
			inv.copies[c.SandboxId] = append(inv.copies[c.SandboxId], foundCopy{name, c.Epoch})
		}
	}
	slices.Sort(expected)
	for _, name := range slices.Compact(expected) {
		if !inv.answered[name] {
			inv.doubt("node %s did not answer; if it returns, whatever it runs that is not on record is ended", name)
		}
	}
}

func (q *Service) findStored(ctx context.Context, inv *inventory) {
	var err error
	inv.stored, err = q.Store.List(ctx)
	if err != nil && q.Term.Record.StoreID() != "" {
		inv.doubt("its store could not be listed (%s); whatever is in it that is not on record will be deleted",
			failure.Message(err))
	}
	stored, err := q.Store.Labels.ReadAll(ctx)
	if err == nil {
		inv.labels = stored
	}
	if inv.stored == nil {
		return
	}
	if err != nil && !errors.Is(err, storage.ErrNoLabeller) {
		inv.doubt("its store's labels could not be read (%s), so nothing in it is adopted", failure.Message(err))
	}
	inv.doubts = append(inv.doubts, q.Store.PartKeeper.Lost(ctx)...)
}

func (q *Service) findLabelsOfCopies(ctx context.Context, inv *inventory) {
	var mu sync.Mutex
	term.ForEach(slices.Collect(maps.Keys(inv.copies)), func(_ int, id string) {
		latest := inv.latestCopy(id)
		if !q.Nodes.Fleet.Node(latest.node).Report.GetHasLabels() {
			return
		}
		label, network, err := q.describeCopy(ctx, id, latest)
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			inv.doubt("sandbox %s could not be described (%s), so it is not adopted", id, failure.Message(err))
			return
		}
		inv.labels = append(inv.labels, label)
		inv.networks[id] = network
	})
}

func (q *Service) describeCopy(
	ctx context.Context, id string, c foundCopy,
) (*schedulerpb.Label, *networkpb.Network, error) {
	describe := &nodepb.Job_Describe{Describe: &nodepb.Copy{SandboxId: id, Epoch: c.epoch}}
	reply, err := q.Nodes.CompleteJob(ctx, c.node, &nodepb.Job{Kind: describe})
	if err != nil {
		return nil, nil, err
	}
	label, err := labels.Decode(reply.Label)
	return label, reply.Network, err
}
