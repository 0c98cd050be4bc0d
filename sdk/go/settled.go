package skerry

import (
	"context"
	"net/http"
	"time"

	"skerry.dev/skerry/proto/api"
)

const settledPoll = 200 * time.Millisecond

// Settled says whether every scheduler and node is at work, so that one process can be
// restarted.
func (a *Admin) Settled(ctx context.Context) (api.Settled, error) {
	return call[api.Settled](ctx, a.client, http.MethodGet, "/admin/settled", nil)
}

// AwaitSettled asks until the deployment has settled or the timeout has passed, and returns
// the last answer. A gateway that does not answer is one more thing to wait for.
func (a *Admin) AwaitSettled(ctx context.Context, timeout time.Duration) (api.Settled, error) {
	giveUp := time.Now().Add(timeout)
	for {
		askCtx, cancel := context.WithTimeout(ctx, 10*time.Second)
		settled, err := a.Settled(askCtx)
		cancel()
		if status := StatusOf(err); status >= 400 && status < 500 {
			return settled, err
		}
		if err != nil {
			settled.WaitingFor = []string{"the gateway does not answer: " + err.Error()}
		}
		if settled.Settled || time.Now().After(giveUp) {
			return settled, nil
		}
		select {
		case <-ctx.Done():
			return settled, ctx.Err()
		case <-time.After(settledPoll):
		}
	}
}
