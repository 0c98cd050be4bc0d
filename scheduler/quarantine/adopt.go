package quarantine

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
)

// An adoption is the sandboxes and snapshots that are newer than a record, as their labels on
// the nodes and in the store describe them.
type adoption struct {
	// changes have to be committed before any others.
	changes amendment
	// record is a copy that has them.
	record    *state.Store
	sandboxes map[string]bool
}

func adoptionOf(record *state.Store, found *inventory) (*adoption, error) {
	history := record.History()
	newer := slices.DeleteFunc(slices.Clone(found.labels), func(label *schedulerpb.Label) bool {
		return !history.Lacks(label.Watermark)
	})
	// Oldest first, so that the latest label of each sandbox counts.
	slices.SortStableFunc(newer, func(a, b *schedulerpb.Label) int { return cmp.Compare(a.Watermark, b.Watermark) })
	sandboxes := map[string]*state.Sandbox{}
	var snapshots []*state.Snapshot
	for _, label := range newer {
		if s := label.GetSandbox(); s != nil {
			sandboxes[s.Id] = s
		}
		if s := label.GetSnapshot(); s != nil && found.has(s.Saved) && record.GetSnapshot(s.Tenant, s.Id) == nil {
			snapshots = append(snapshots, s)
		}
	}

	a := &adoption{sandboxes: map[string]bool{}}
	for _, id := range slices.Sorted(maps.Keys(sandboxes)) {
		a.adoptSandbox(record, found, sandboxes[id])
	}
	a.adoptSnapshots(record, snapshots)
	var err error
	a.record, err = state.Amended(record, a.changes.steps)
	return a, err
}

func (a *adoption) adoptSandbox(record *state.Store, found *inventory, labelled *state.Sandbox) {
	_, runs := found.copyOf(labelled)
	wasSaved := found.has(labelled.LastSaved().GetSaved()) || found.hasShutdownSave(labelled)
	if !runs && !wasSaved {
		return // it has been killed since
	}
	s := proto.CloneOf(labelled)
	s.Confirmed = true
	why := "it is newer than the record, and is adopted"
	if record.Get(s.Id) != nil {
		why = "it has changed since the record, and its newer state is adopted"
	}
	a.changes.effects.Add(backuppb.Effect_ACTION_RETURNS, "sandbox", s.Id, why)
	a.changes.add(&statepb.Amend{PutSandboxes: []*state.Sandbox{s}})
	a.sandboxes[s.Id] = true
}

// adoptSnapshots gives each name to the newest snapshot that has had it.
func (a *adoption) adoptSnapshots(record *state.Store, snapshots []*state.Snapshot) {
	slices.SortFunc(snapshots, func(a, b *state.Snapshot) int { return cmp.Compare(b.CreatedUnixMs, a.CreatedUnixMs) })
	for _, s := range snapshots {
		a.changes.effects.Add(backuppb.Effect_ACTION_RETURNS, "snapshot", s.Id, "it is newer than the record, and is adopted")
		step := &statepb.Amend{PutSnapshots: []*state.Snapshot{s}}
		// An amendment leaves a name to the snapshot that it puts first.
		if older := record.GetSnapshot(s.Tenant, s.Name); older != nil && older.CreatedUnixMs < s.CreatedUnixMs {
			step.DropSnapshotIds = []string{older.Id}
			step.PutSnapshots = append(step.PutSnapshots, state.WithoutName(older))
		}
		a.changes.add(step)
	}
}
