package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/labels"
	"skerry.dev/skerry/scheduler/state"
)

// A record that has gone back in time adopts the sandboxes and snapshots that are newer than
// it, from their labels on the nodes and in the store.

// findLabels adds them to a survey that has its copies.
func (l *leader) findLabels(ctx context.Context, v *survey) {
	stored, err := labels.ReadAll(ctx, l.workOnLabels)
	if err == nil {
		v.labels = stored
	} else if v.stored != nil && !errors.Is(err, errNoLabeller) {
		v.doubts = append(v.doubts, fmt.Sprintf("its store's labels could not be read (%s), so nothing in it is adopted", failure.Message(err)))
	}

	v.networks = map[string]*networkpb.Network{}
	var mu sync.Mutex
	var asks errgroup.Group
	asks.SetLimit(maxCommands)
	for id, copies := range v.copies {
		latest := slices.MaxFunc(copies, func(a, b foundCopy) int { return cmp.Compare(a.epoch, b.epoch) })
		if !l.fleet.Node(latest.node).Report.GetHasLabels() {
			continue
		}
		asks.Go(func() error {
			label, network, err := l.describeCopy(ctx, id, latest)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				v.doubts = append(v.doubts, fmt.Sprintf("sandbox %s could not be described (%s), so it is not adopted", id, failure.Message(err)))
				return nil
			}
			v.labels, v.networks[id] = append(v.labels, label), network
			return nil
		})
	}
	_ = asks.Wait()
}

func (l *leader) describeCopy(ctx context.Context, id string, c foundCopy) (*schedulerpb.Label, *networkpb.Network, error) {
	job := &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_Describe{Describe: &nodepb.Copy{SandboxId: id, Epoch: c.epoch}}}
	reply, err := l.complete(ctx, c.node, job)
	if err != nil {
		return nil, nil, err
	}
	label, err := labels.Decode(reply.Label)
	return label, reply.Network, err
}

// An adoption is what a record takes up. Its amendments have to be committed before any others.
type adoption struct {
	amendment
	// record is a copy that has them.
	record    *state.Store
	sandboxes map[string]bool
}

func adoptionOf(record *state.Store, v *survey) (a adoption, err error) {
	// Oldest first, so that the latest of each counts, and takes a snapshot's name.
	newer := slices.DeleteFunc(slices.Clone(v.labels), func(label *schedulerpb.Label) bool { return !record.Lacks(label.Watermark) })
	slices.SortStableFunc(newer, func(a, b *schedulerpb.Label) int { return cmp.Compare(a.Watermark, b.Watermark) })
	sandboxes := map[string]*state.Sandbox{}
	var snapshots []*state.Snapshot
	for _, label := range newer {
		if s := label.GetSandbox(); s != nil {
			sandboxes[s.Id] = s
		}
		if s := label.GetSnapshot(); s != nil && v.has(s.Saved) && record.GetSnapshot(s.Tenant, s.Id) == nil {
			snapshots = append(snapshots, s)
		}
	}

	a.sandboxes = map[string]bool{}
	for _, id := range slices.Sorted(maps.Keys(sandboxes)) {
		a.adoptSandbox(record, v, sandboxes[id])
	}
	a.adoptSnapshots(record, snapshots)
	a.record, err = record.With(a.amends)
	return a, err
}

func (a *adoption) adoptSandbox(record *state.Store, v *survey, labelled *state.Sandbox) {
	_, runs := v.copyOf(labelled)
	wasSaved := v.has(labelled.LastSaved().GetSaved()) || v.hasShutdownSave(labelled)
	if !runs && !wasSaved {
		return // it has been killed since
	}
	s := proto.CloneOf(labelled)
	s.Confirmed = true
	why := "it is newer than the record, and is adopted"
	if record.Get(s.Id) != nil {
		why = "it has changed since the record, and its newer state is adopted"
	}
	a.effects.Add(backuppb.Effect_ACTION_RETURNS, "sandbox", s.Id, why)
	a.add(&statepb.Amend{PutSandboxes: []*state.Sandbox{s}})
	a.sandboxes[s.Id] = true
}

// adoptSnapshots gives each name to the newest that has had it.
func (a *adoption) adoptSnapshots(record *state.Store, snapshots []*state.Snapshot) {
	slices.SortFunc(snapshots, func(a, b *state.Snapshot) int { return cmp.Compare(b.CreatedUnixMs, a.CreatedUnixMs) })
	for _, s := range snapshots {
		a.effects.Add(backuppb.Effect_ACTION_RETURNS, "snapshot", s.Id, "it is newer than the record, and is adopted")
		amend := &statepb.Amend{PutSnapshots: []*state.Snapshot{s}}
		// An amendment leaves a name to the snapshot that it puts first.
		if older := record.GetSnapshot(s.Tenant, s.Name); older != nil && older.CreatedUnixMs < s.CreatedUnixMs {
			amend.DropSnapshotIds = []string{older.Id}
			amend.PutSnapshots = append(amend.PutSnapshots, withoutName(older))
		}
		a.add(amend)
	}
}

func withoutName(s *state.Snapshot) *state.Snapshot {
	s = proto.CloneOf(s)
	s.Name = ""
	return s
}
