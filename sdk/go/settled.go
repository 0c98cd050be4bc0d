package skerry

import (
	"context"
	"net/http"
	"time"

	"skerry.dev/skerry/proto/api"
)

const settledPoll = 200 * time.Millisecond

// Settled says whether every scheduler and node is at work, so that one process can be
// restarted. It needs the operator's admin key.
func (c *Client) Settled(ctx context.Context) (api.Settled, error) {
	return call[api.Settled](ctx, c, http.MethodGet, "/admin/settled", nil)
}

// AwaitSettled asks until the deployment has settled or patience has run out, and returns
// the last answer. A gateway that does not answer is one more thing to wait for.
func (c *Client) AwaitSettled(ctx context.Context, patience time.Duration) (api.Settled, error) {
	for giveUp := time.Now().Add(patience); ; {
		askCtx, cancel := context.WithTimeout(ctx, 10*time.Second)
		settled, err := c.Settled(askCtx)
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
