package proxy

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"skerry.dev/skerry/node/pressure"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/proto/api"
)

const (
	// stallWait is how long a call waits for a stalled sandbox to go on, or to be suspended.
	stallWait = 45 * time.Second
	// stallCheck is how often a call in flight looks whether it is waiting for that.
	stallCheck = 5 * time.Second
	stallPoll  = 20 * time.Millisecond
)

// awaitUnstalled returns nil once a call may go ahead, or the sandbox has gone.
func (p *Proxy) awaitUnstalled(ctx context.Context, c *sandboxes.Copy) *api.Error {
	if !c.HasStarted() {
		return nil
	}
	for began := time.Now(); c.Context().Err() == nil; time.Sleep(stallPoll) {
		cause := p.brake.CauseOf(c.Instance())
		if cause == pressure.None {
			break
		}
		if ctx.Err() != nil || time.Since(began) > stallWait {
			return api.Errorf(http.StatusServiceUnavailable, "%v", stallError(cause))
		}
	}
	return nil
}

// untilStalledForLong returns a context for a call in flight, which ends if the call would hang.
func (p *Proxy) untilStalledForLong(ctx context.Context, c *sandboxes.Copy) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	// Most calls end before this starts, and cost no goroutine.
	watch := time.AfterFunc(stallCheck, func() {
		ticker := time.NewTicker(stallCheck)
		defer ticker.Stop()
		for lastRunning := time.Now(); ctx.Err() == nil; {
			if cause := p.brake.CauseOf(c.Instance()); cause == pressure.None {
				lastRunning = time.Now()
			} else if time.Since(lastRunning) > stallWait {
				cancel(stallError(cause))
			}
			select {
			case <-ctx.Done():
			case <-ticker.C:
			}
		}
	})
	return ctx, func() {
		watch.Stop()
		cancel(nil)
	}
}

func stallError(cause pressure.Cause) error {
	return fmt.Errorf("the sandbox stands still because it was growing while its node is short of %s. "+
		"It has lost nothing, and goes on when there is room; try again, or delete other sandboxes", cause)
}
