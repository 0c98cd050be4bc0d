package regions

import (
	"context"
	"maps"
	"net/http/httptrace"
	"slices"
	"time"

	"skerry.dev/skerry/proto/schedulerpb"
)

const (
	confirmTimeout = 30 * time.Second
	confirmRetry   = 250 * time.Millisecond
	// sendWait bounds the wait for a confirmation to leave.
	sendWait = 20 * time.Millisecond
)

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
	r.mu.Unlock()

	sent := make(chan struct{}, 1)
	r.confirms.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), confirmTimeout)
		defer cancel()
		r.confirm(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) {
			select {
			case sent <- struct{}{}:
			default:
			}
		}}), ids)
	})
	timer := time.NewTimer(sendWait)
	defer timer.Stop()
	select {
	case <-sent:
	case <-timer.C:
	}
}

func (r *Region) confirm(ctx context.Context, ids []string) {
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, id := range ids {
			if r.confirming[id]--; r.confirming[id] == 0 {
				delete(r.confirming, id)
			}
		}
	}()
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
