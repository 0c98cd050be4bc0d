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
	// sendWait bounds the wait for a confirmation to be sent.
	sendWait = 20 * time.Millisecond
)

// Confirm tells the region that a client is being given these sandboxes.
//
// It returns once the request has been sent, without waiting for the answer. So the client pays
// no round trip, and yet a gateway that dies right after replying has not abandoned the sandbox.
// The request is repeated in the background until the region has committed it.
func (r *Region) Confirm(ids ...string) {
	ids = slices.Clone(ids) // they are used after the return
	r.countConfirming(ids, +1)
	sent := make(chan struct{})
	r.confirms.Go(func() {
		defer r.countConfirming(ids, -1)
		r.confirm(ids, sync.OnceFunc(func() { close(sent) }))
	})
	select {
	case <-sent:
	case <-time.After(sendWait):
	}
}

func (r *Region) countConfirming(ids []string, change int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range ids {
		r.confirming[id] += change
		if r.confirming[id] == 0 {
			delete(r.confirming, id)
		}
	}
}

// confirm repeats the request until it succeeds, confirmTimeout passes or the Set stops.
func (r *Region) confirm(ids []string, onSent func()) {
	ctx, cancel := context.WithTimeout(context.Background(), confirmTimeout)
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteRequest: func(httptrace.WroteRequestInfo) { onSent() },
	})
	for {
		_, err := Call(ctx, r, LongTimeouts, &schedulerpb.ConfirmRequest{Ids: ids}, schedulerpb.SchedulerClient.Confirm)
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
