package timeline

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/timelinepb"
)

// maxKinds bounds what the record has of one timeline. Only a rollback or a reboot brings another kind.
const maxKinds = 8

// addSizes gives a measure all but its position.
func (k *Keeper) addSizes(ctx context.Context, v *view, m *nodepb.Measure) error {
	timeline := v.ref.Timeline
	bytes, err := archive.Bounded(ctx, func() (map[string]int64, error) {
		return k.cfg.Steps.Bytes(ctx, v.ref.Tenant, timeline)
	})
	if err != nil {
		return err
	}
	var numbers []uint64
	for _, step := range v.steps {
		numbers = append(numbers, step.Number)
	}
	thinning := timeline.Thinning.After(numbers)
	checkpoints, err := k.checkpointsOf(ctx, v, thinning)
	if err != nil {
		return err
	}
	addCheckpoints(bytes, checkpoints)

	m.Thinning, m.Kinds = thinning, kindsOf(checkpoints)
	m.Bytes = bytes[timeline.Own().GetKey()]
	delete(bytes, timeline.Own().GetKey())
	m.InheritedBytes = bytes
	return nil
}

// hasSizesOf reports whether a record has the sizes that were measured.
func hasSizesOf(record *timelinepb.Timeline, m *nodepb.Measure) bool {
	for _, log := range record.Logs {
		if log.Bytes != m.BytesOf(record, log) {
			return false
		}
	}
	return true
}

// A measuredCheckpoint is one of a timeline's checkpoints.
type measuredCheckpoint struct {
	*footprint
	key    string // of its log
	isKept bool
}

// checkpointsOf returns those that a timeline keeps, oldest first. It adds those that forks went on from, even if
// they are thinned out here: while another timeline keeps one, it shows which layers are inherited.
func (k *Keeper) checkpointsOf(
	ctx context.Context, v *view, thinning *timelinepb.Thinning,
) ([]measuredCheckpoint, error) {
	forkedFrom := map[uint64]bool{}
	for _, step := range v.steps {
		if v.ref.Timeline.KeyOf(step.Parent) != step.Key {
			forkedFrom[step.Parent] = true
		}
	}
	var checkpoints []measuredCheckpoint
	for _, step := range v.steps {
		isKept := thinning.Keeps(step.Number)
		if !isKept && !forkedFrom[step.Number] {
			continue
		}
		f, err := k.footprintOf(ctx, step.Checkpoint(step.Number))
		if err != nil {
			return nil, err
		}
		checkpoints = append(checkpoints, measuredCheckpoint{footprint: f, key: step.Key, isKept: isKept})
	}
	return checkpoints, nil
}

// addCheckpoints adds the kept ones to the sizes of their logs. A layer counts once, for the first log that has
// it, so that forks do not count what they share with their source.
func addCheckpoints(bytes map[string]int64, checkpoints []measuredCheckpoint) {
	firstLog := map[string]string{}
	counted := map[string]bool{}
	for _, c := range checkpoints {
		if c.isKept {
			bytes[c.key] += c.bytes
		}
		for layer, size := range c.layers {
			if firstLog[layer] == "" {
				firstLog[layer] = c.key
			}
			if c.isKept && !counted[layer] {
				counted[layer] = true
				bytes[firstLog[layer]] += size
			}
		}
	}
}

// kindsOf returns the kinds of the kept checkpoints, newest first.
func kindsOf(checkpoints []measuredCheckpoint) (kinds []*nodepb.Saved) {
	for _, c := range slices.Backward(checkpoints) {
		isKnown := slices.ContainsFunc(kinds, func(kind *nodepb.Saved) bool { return proto.Equal(kind, c.kind) })
		if c.isKept && c.kind != nil && !isKnown && len(kinds) < maxKinds {
			kinds = append(kinds, c.kind)
		}
	}
	return kinds
}

// A footprint is what one checkpoint takes in the store. It is empty if there is no such checkpoint.
type footprint struct {
	layers map[string]int64 // the tenant's own, by their names
	bytes  int64            // of all else
	kind   *nodepb.Saved
}

func (k *Keeper) footprintOf(ctx context.Context, ref *nodepb.StoredRef) (*footprint, error) {
	if f, ok := k.measured.Get(ref.Id); ok {
		return f, nil
	}
	f := &footprint{}
	manifest, err := k.cfg.Snapshots.Manifest(ctx, ref)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, store.ErrCorrupt):
	case err != nil:
		return nil, err
	default:
		f.layers, f.bytes = manifest.StoredBytes()
		f.kind = &nodepb.Saved{Needs: manifest.Snapshot.Needs(), Spec: manifest.Snapshot.GetSpec()}
	}
	k.measured.Add(ref.Id, f)
	return f, nil
}
