package timeline

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/reply"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/timelinepb"
)

const (
	// measureWait is how long a measure waits for the latest steps to reach the store.
	measureWait    = 5 * time.Second
	measureTimeout = time.Minute
	measuredAtOnce = 4
	// maxKinds bounds what the record has of one timeline. Only a rollback or a reboot brings another kind.
	maxKinds = 8
)

// FindStep answers with a step's checkpoint, or with why it has none.
func (k *Keeper) FindStep(ctx context.Context, req *nodepb.FindStep) (*nodepb.Reply, error) {
	v, err := k.look(ctx, req.Ref)
	if err != nil {
		return nil, err
	}
	answer := reply.Done()
	i, exists := v.search(req.Step)
	switch {
	case slices.ContainsFunc(v.pending, func(s *timelinepb.Step) bool { return s.Number == req.Step }):
		answer.NoCheckpoint = whyRunning
		return answer, nil
	case !exists:
		answer.NoStep = true
		return answer, nil
	}
	if l := k.findLog(v.steps[i].Log); l != nil {
		if err := l.flushTo(ctx, req.Step, storeWait); err != nil {
			return nil, err
		}
	}
	clear(v.queued) // the store has the last word on the checkpoint
	entries, err := k.read(ctx, v, v.steps[i])
	if err != nil {
		return nil, err
	}
	answer.NoCheckpoint = v.whyNoCheckpoint(entries[0])
	if answer.NoCheckpoint != "" {
		return answer, nil
	}
	ref := v.steps[i].Checkpoint(req.Step)
	manifest, err := k.cfg.Snapshots.Manifest(ctx, ref)
	if errors.Is(err, fs.ErrNotExist) {
		answer.NoCheckpoint = "the store no longer has it"
		return answer, nil
	}
	if err != nil {
		return nil, err
	}
	if req.Replacing && v.live != nil {
		if err := v.live.Conclude(ctx); err != nil {
			return nil, err
		}
		v.position = v.live.Position()
		if v.live.copy.Place.Durable { // its standby is about to be sent all steps so far
			if err := v.live.Flush(ctx); err != nil {
				return nil, err
			}
		}
	}
	answer.Saved = reply.Saved(k.cfg.Node, ref.Id, manifest.Snapshot)
	answer.Saved.OwnBytes = manifest.OwnBytes()
	answer.Saved.Position = &timelinepb.Position{Head: req.Step, Latest: v.position.GetLatest()}
	return answer, nil
}

// Measure answers with what the record lacks of some timelines.
func (k *Keeper) Measure(ctx context.Context, req *nodepb.MeasureTimelines) *nodepb.Reply {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	answer := reply.Done()
	answer.Measures = make([]*nodepb.Measure, len(req.Timelines))
	var group errgroup.Group
	group.SetLimit(measuredAtOnce)
	for i, asked := range req.Timelines {
		if live := k.liveOf(asked.Ref); live != nil {
			live.quotaFull.Store(asked.QuotaFull)
			if asked.Ending {
				_ = live.Conclude(ctx) // or the last step says that it has no checkpoint
				continue
			}
			if live.isAsOnRecord(asked.Ref.Timeline) {
				continue
			}
		}
		group.Go(func() error {
			answer.Measures[i] = k.measure(ctx, asked.Ref)
			return nil
		})
	}
	_ = group.Wait()
	answer.Measures = slices.DeleteFunc(answer.Measures, func(m *nodepb.Measure) bool { return m == nil })
	return answer
}

// isAsOnRecord also spares a copy that has had no call, whose step 0 is to be the state just before the first.
func (t *Timeline) isAsOnRecord(record *timelinepb.Timeline) bool {
	if !t.hasBegun.Load() && record.Position.GetLatest() == 0 {
		return true
	}
	return t.measuredWhole.Load() && !record.Lost && proto.Equal(t.Position(), record.Position)
}

// measure gives only the position if the store cannot be read.
func (k *Keeper) measure(ctx context.Context, ref *timelinepb.Ref) *nodepb.Measure {
	v := k.newView(ref)
	if v.live != nil {
		v.position = v.live.Position()
	}
	m := &nodepb.Measure{SandboxId: ref.SandboxId, Epoch: ref.Epoch, Running: v.live != nil}
	var behind error
	if l := k.findLog(store.Log{Tenant: ref.GetTenant(), Key: ref.GetTimeline().Own().GetKey()}); l != nil {
		behind = l.flush(ctx, measureWait)
	}
	err := k.list(ctx, v, nil)
	// A sandbox that runs is measured again, so what the store has by now will do.
	if err == nil && (behind == nil || v.live != nil) {
		err = k.addSizes(ctx, v, m)
	}
	m.Position = v.position
	if v.live != nil {
		v.live.measuredWhole.Store(err == nil && behind == nil)
	}
	return m
}

// addSizes counts each layer once, however many checkpoints have it.
func (k *Keeper) addSizes(ctx context.Context, v *view, m *nodepb.Measure) error {
	own := store.Log{Tenant: v.ref.Tenant, Key: v.ref.Timeline.Own().GetKey()}
	bytes, err := archive.Bounded(ctx, func() (int64, error) { return k.cfg.Steps.Bytes(ctx, own) })
	if err != nil {
		return err
	}
	var numbers []uint64
	for _, step := range v.steps {
		numbers = append(numbers, step.Number)
	}
	thinning := v.ref.Timeline.Thinning.After(numbers)

	layers := map[string]int64{}
	var kinds []*nodepb.Saved
	for _, step := range slices.Backward(v.steps) {
		if !thinning.Keeps(step.Number) {
			continue
		}
		f, err := k.footprintOf(ctx, step.Checkpoint(step.Number))
		if err != nil {
			return err
		}
		isKnown := slices.ContainsFunc(kinds, func(kind *nodepb.Saved) bool { return proto.Equal(kind, f.kind) })
		if f.kind != nil && !isKnown && len(kinds) < maxKinds {
			kinds = append(kinds, f.kind)
		}
		if step.Log == own {
			bytes += f.bytes
			maps.Copy(layers, f.layers)
		}
	}
	for _, size := range layers {
		bytes += size
	}
	m.Thinning, m.Bytes, m.Kinds = thinning, bytes, kinds
	return nil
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
