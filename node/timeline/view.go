package timeline

import (
	"cmp"
	"context"
	"slices"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/timelinepb"
)

// A view is a timeline at one moment.
type view struct {
	ref *timelinepb.Ref
	// live is nil unless this node runs the sandbox.
	live     *Timeline
	position *timelinepb.Position
	// steps are in order, and begin with step 0 if there is one. Those in queued may not be in the store yet.
	steps  []store.StepRef
	queued map[uint64]*write
	// pending are the calls in flight, under the numbers that they will get.
	pending []*timelinepb.Step
}

// liveOf returns nil unless this node runs the timeline's copy.
func (k *Keeper) liveOf(ref *timelinepb.Ref) *Timeline {
	c := k.cfg.Find(sandboxes.IDOf(ref))
	if c == nil || !c.HasStarted() || c.Place.Tenant != ref.Tenant {
		return nil
	}
	return Of(c)
}

// look returns a view that has every call which has ended, and the calls in flight. It does not wait
// for the steps that are on their way from this node to the store.
func (k *Keeper) look(ctx context.Context, ref *timelinepb.Ref) (*view, error) {
	v := k.newView(ref)
	if v.live != nil {
		v.position, v.pending = v.live.settle(ctx)
	}
	// The queues are read first, so that a step which is stored meanwhile is not missed.
	var queued []store.StepRef
	for _, l := range k.logsOf(ref) {
		for _, w := range l.queued() {
			step := store.StepRef{Log: l.name, Number: w.entry.Step.Number, Parent: w.entry.Step.Parent}
			if ref.Timeline.KeyOf(step.Number) == l.name.Key {
				v.queued[step.Number] = w
				queued = append(queued, step)
			}
		}
	}
	return v, k.list(ctx, v, queued)
}

func (k *Keeper) newView(ref *timelinepb.Ref) *view {
	return &view{ref: ref, live: k.liveOf(ref), position: ref.GetTimeline().GetPosition(), queued: map[uint64]*write{}}
}

// logsOf returns those of a timeline's logs that are open on this node.
func (k *Keeper) logsOf(ref *timelinepb.Ref) (logs []*log) {
	for _, part := range ref.GetTimeline().GetLogs() {
		if l := k.findLog(store.Log{Tenant: ref.Tenant, Key: part.Key}); l != nil {
			logs = append(logs, l)
		}
	}
	return logs
}

// list gives a view the steps in the store, and some others.
func (k *Keeper) list(ctx context.Context, v *view, others []store.StepRef) error {
	stored, err := archive.Bounded(ctx, func() ([]store.StepRef, error) {
		return k.cfg.Steps.List(ctx, v.ref.GetTenant(), v.ref.GetTimeline())
	})
	if err != nil {
		return err
	}
	v.steps = append(stored, others...)
	slices.SortFunc(v.steps, func(a, b store.StepRef) int { return cmp.Compare(a.Number, b.Number) })
	v.steps = slices.Compact(v.steps)
	if v.live != nil {
		v.steps = slices.DeleteFunc(v.steps, func(s store.StepRef) bool { return s.Number > v.position.Latest })
	} else {
		v.catchUp()
	}
	return nil
}

// read returns the entries of some of a view's steps. It waits until it is known whether each has a checkpoint.
func (k *Keeper) read(ctx context.Context, v *view, steps ...store.StepRef) ([]*timelinepb.Entry, error) {
	stored := slices.DeleteFunc(slices.Clone(steps), func(s store.StepRef) bool { return v.queued[s.Number] != nil })
	entries, err := archive.Bounded(ctx, func() ([]*timelinepb.Entry, error) { return k.cfg.Steps.Read(ctx, stored...) })
	if err != nil {
		return nil, err
	}
	for i, step := range steps {
		w := v.queued[step.Number]
		if w == nil {
			continue
		}
		select {
		case <-w.taken:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		entries = slices.Insert(entries, i, w.entry)
	}
	return entries, nil
}

// settle returns the copy's position, and the calls that follow it.
func (t *Timeline) settle(ctx context.Context) (at *timelinepb.Position, pending []*timelinepb.Step) {
	recorder := t.follower()
	if recorder == nil {
		return t.Position(), nil
	}
	recorder.Settle(ctx)
	at = t.Position()
	pending = recorder.Pending()
	if now := t.Position(); now.Latest != at.Latest { // some of them may have become steps
		return now, nil
	}
	parent := at.Head
	for i, step := range pending {
		step.Number, step.Parent = at.Latest+1+uint64(i), parent
		parent = step.Number
	}
	return at, pending
}

// catchUp is for a sandbox that does not run. It may have made steps since the record last heard of it, and
// then its state is that of the last, unless it has gone back since.
func (v *view) catchUp() {
	if len(v.steps) == 0 {
		return
	}
	last := v.steps[len(v.steps)-1].Number
	switch {
	case last <= v.position.GetLatest():
	case v.ref.Timeline.Lost:
		v.position = &timelinepb.Position{Head: v.position.GetHead(), Latest: last}
	default:
		v.position = &timelinepb.Position{Head: last, Latest: last}
	}
}

// search returns the place of the first step with at least that number, and whether it has that one.
func (v *view) search(number uint64) (int, bool) {
	return slices.BinarySearchFunc(v.steps, number, func(s store.StepRef, n uint64) int {
		return cmp.Compare(s.Number, n)
	})
}

// branch returns the steps that the sandbox's state comes from. A step that was lost is taken to
// have followed the one before it.
func (v *view) branch() map[uint64]bool {
	on := map[uint64]bool{}
	next := v.position.GetHead()
	for _, step := range slices.Backward(v.steps) {
		if step.Number <= next {
			on[step.Number] = true
			next = step.Parent
		}
	}
	return on
}

// whyNoCheckpoint returns "" for a step that has one.
func (v *view) whyNoCheckpoint(entry *timelinepb.Entry) string {
	if entry.NoCheckpoint == "" && !v.ref.Timeline.Thinning.Keeps(entry.Step.GetNumber()) {
		return timelinepb.Thinned
	}
	return entry.NoCheckpoint
}
