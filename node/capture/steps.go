package capture

import (
	"context"
	"time"

	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/node/timeline"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/timelinepb"
	"skerry.dev/skerry/region/membership/lease"
)

const (
	// forkFlushWait is how long a fork waits for the steps that its children inherit to reach the store. It
	// works without the store, so it does not fail after that.
	forkFlushWait = 5 * time.Second
	// concludeWait is how long a guest has in all for the steps of what it has under way, which may be a large
	// install. The capture holds nothing meanwhile that other sandboxes wait for.
	concludeWait = 2 * time.Minute
	// lastStepsWait is how long it then has for the steps that have come since.
	lastStepsWait = 10 * time.Second
)

// CaptureStep takes the checkpoint of a step of a copy's timeline into the cache. It does not wait for
// the copy's turn, since a pause that has the turn waits for the last step.
func (cr *Capturer) CaptureStep(ctx context.Context, c *sandboxes.Copy, id string) (*cache.Pinned, error) {
	if err := c.Await(ctx); err != nil {
		return nil, err
	}
	if c.AwaitLeaseToSave(ctx, id) != nil {
		return nil, lease.ErrLapsed
	}
	opts := instance.SaveOptions{
		Mark: &guestpb.MarkRequest{Name: id, Kind: guestpb.MarkRequest_KIND_STEP},
		Env:  c.Place.Env,
	}
	one := &capture{cfg: &cr.cfg, saving: &cr.stateOf(c).saving, copy: c}
	return one.save(ctx, id, opts, func() {})
}

// awaitSteps returns where in its timeline the copy is, or nil if it has none. What is under way becomes
// a step first, unless the capture is a periodic one, or that takes longer than wait.
func (c *capture) awaitSteps(ctx context.Context, wait time.Duration) *timelinepb.Position {
	t := timeline.Of(c.copy)
	if t == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	await := t.Conclude
	if c.isCheckpoint() {
		await = t.Await
	}
	_ = await(c.guestContext(ctx)) // a step that is left out says that it has no checkpoint
	return t.Position()
}

// flushSteps returns once the store has the steps of the copy's timeline.
func (c *capture) flushSteps(ctx context.Context) error {
	if t := timeline.Of(c.copy); t != nil {
		return t.Flush(ctx)
	}
	return nil
}
