package timeline

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/timelinepb"
)

// readWait is how long a read waits for the latest steps to reach the store.
const readWait = 25 * time.Second

// A view is a timeline at one moment.
type view struct {
	ref *timelinepb.Ref
	// live is nil unless this node runs the sandbox.
	live     *Timeline
	position *timelinepb.Position
	// stored is in order, and begins with step 0 if there is one.
	stored []store.StepRef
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

// look returns a view that has every call which has ended, up to a step, and the calls in flight.
func (k *Keeper) look(ctx context.Context, ref *timelinepb.Ref, upTo uint64, wait time.Duration) (*view, error) {
	v := &view{ref: ref, live: k.liveOf(ref), position: ref.GetTimeline().GetPosition()}
	if v.live != nil {
		v.position, v.pending = v.live.settle(ctx)
	}
	return v, k.list(ctx, v, upTo, wait)
}

// peek is look, but leaves the recorder alone. After an error, the view still has the position.
func (k *Keeper) peek(ctx context.Context, ref *timelinepb.Ref) (*view, error) {
	v := &view{ref: ref, live: k.liveOf(ref), position: ref.GetTimeline().GetPosition()}
	if v.live != nil {
		v.position = v.live.Position()
	}
	return v, k.list(ctx, v, math.MaxUint64, measureWait)
}

// list gives a view its stored steps, once those up to a number are in the store.
func (k *Keeper) list(ctx context.Context, v *view, upTo uint64, wait time.Duration) error {
	ref := v.ref
	if v.live != nil {
		upTo = min(upTo, v.position.Latest)
	}
	if l := k.findLog(store.Log{Tenant: ref.GetTenant(), Key: ref.GetTimeline().Own().GetKey()}); l != nil {
		if err := l.flushTo(ctx, upTo, wait); err != nil {
			return err
		}
	}
	stored, err := archive.Bounded(ctx, func() ([]store.StepRef, error) {
		return k.cfg.Steps.List(ctx, ref.GetTenant(), ref.GetTimeline())
	})
	if err != nil {
		return err
	}
	v.stored = stored
	if v.live != nil {
		v.stored = slices.DeleteFunc(stored, func(s store.StepRef) bool { return s.Number > v.position.Latest })
	} else {
		v.catchUp()
	}
	return nil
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
	if len(v.stored) == 0 {
		return
	}
	last := v.stored[len(v.stored)-1].Number
	switch {
	case last <= v.position.GetLatest():
	case v.ref.Timeline.Lost:
		v.position = &timelinepb.Position{Head: v.position.GetHead(), Latest: last}
	default:
		v.position = &timelinepb.Position{Head: last, Latest: last}
	}
}

// search returns the place of the first stored step with at least that number, and whether it has that one.
func (v *view) search(number uint64) (int, bool) {
	return slices.BinarySearchFunc(v.stored, number, func(s store.StepRef, n uint64) int {
		return cmp.Compare(s.Number, n)
	})
}

// branch returns the steps that the sandbox's state comes from. A step that was lost is taken to
// have followed the one before it.
func (v *view) branch() map[uint64]bool {
	on := map[uint64]bool{}
	next := v.position.GetHead()
	for _, step := range slices.Backward(v.stored) {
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
