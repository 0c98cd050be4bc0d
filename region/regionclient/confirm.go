package regionclient

import (
	"context"
	"maps"
	"net/http/httptrace"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/schedulerpb"
)

const (
	confirmTimeout = 30 * time.Second
	confirmRetry   = 250 * time.Millisecond
	// sendWait bounds the wait for a confirmation to leave.
	sendWait = 20 * time.Millisecond
	// With busyCalls under way, confirmations wait for gatherFor, and share a call.
	busyCalls = 8
	gatherFor = 2 * time.Millisecond
)

// A confirmation is one call.
type confirmation struct {
	ids  []string
	sent chan struct{}
}

// Confirm tells the region that a client is being given sandboxes.
//
// It returns as the message leaves, without waiting for the answer. So the
// client pays no round trip, and yet a gateway that dies right after replying
// has not abandoned the sandbox. Until the region has committed it, the message
// is repeated in the background.
func (r *Region) Confirm(ids ...string) {
	r.mu.Lock()
	for _, id := range ids {
		r.confirming[id]++
	}
	c := r.gathering
	if c == nil {
		c = &confirmation{sent: make(chan struct{})}
		r.confirmCalls++
		if r.confirmCalls > busyCalls {
			r.gathering = c
		}
		r.confirms.Go(func() { r.confirm(c) })
	}
	c.ids = append(c.ids, ids...)
	r.mu.Unlock()

	timer := time.NewTimer(sendWait)
	defer timer.Stop()
	select {
	case <-c.sent:
	case <-timer.C:
	}
}

// gather returns once nothing more can be added to c.
func (r *Region) gather(c *confirmation) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.gathering == c {
		r.mu.Unlock()
		time.Sleep(gatherFor)
		r.mu.Lock()
		r.gathering = nil
	}
	return c.ids
}

func (r *Region) confirm(c *confirmation) {
	ids, markSent := r.gather(c), sync.OnceFunc(func() { close(c.sent) })
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.confirmCalls--
		for _, id := range ids {
			r.confirming[id]--
			if r.confirming[id] == 0 {
				delete(r.confirming, id)
			}
		}
	}()
	ctx, cancel := context.WithTimeout(context.Background(), confirmTimeout)
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { markSent() }})
	for {
		_, err := Call(ctx, r, Patient, &schedulerpb.ConfirmRequest{Ids: ids}, schedulerpb.SchedulerClient.Confirm)
		if err == nil {
			return
		}
		select {
		case <-r.stopping:
		case <-ctx.Done():
		case <-time.After(confirmRetry):
			continue
		}
		r.logger.Warn("could not confirm sandboxes; each is kept only if it has been used", "sandboxes", ids, "error", err)
		return
	}
}

// Confirming returns the sandboxes whose confirmation the region may not have yet.
func (r *Region) Confirming() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.confirming))
}
