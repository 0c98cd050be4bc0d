package timeline

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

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
			if live.hasBegun.Load() || asked.Ref.Timeline.Position.GetLatest() > 0 {
				k.cfg.Record(live.copy) // its commands may end before it has a call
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
// A fork's child has inherited its step 0, and sizes that may be of far more steps than it has.
func (t *Timeline) isAsOnRecord(record *timelinepb.Timeline) bool {
	if !t.hasBegun.Load() && record.Position.GetLatest() == 0 && len(record.Logs) == 1 {
		return true
	}
	m := t.wholeMeasure.Load()
	return m != nil && hasSizesOf(record, m) && !record.Lost && proto.Equal(t.Position(), record.Position)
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
	switch {
	case v.live == nil:
	case err == nil && behind == nil:
		v.live.wholeMeasure.Store(proto.CloneOf(m))
	default:
		v.live.wholeMeasure.Store(nil)
	}
	return m
}
