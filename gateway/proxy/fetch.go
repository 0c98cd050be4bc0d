package proxy

import (
	"encoding/json"
	"io"
	"net"
	"net/http"

	"skerry.dev/skerry/gateway/nodeclient"
	"skerry.dev/skerry/proto/api"
)

// Fetch is Forward, for a call of the gateway's own. It reads a JSON answer of at most maxBytes into reply.
func (p *Proxy) Fetch(r *http.Request, id string, reply any, maxBytes int64) *api.Error {
	var failed *api.Error
	take := func(_ *http.Request, resp *http.Response, _ *nodeclient.Client, _ net.Conn) {
		defer resp.Body.Close()
		body := json.NewDecoder(io.LimitReader(resp.Body, maxBytes))
		if resp.StatusCode != http.StatusOK {
			var refusal api.Error
			_ = body.Decode(&refusal) // a guest's has no message
			failed = api.Errorf(http.StatusServiceUnavailable,
				"the sandbox has answered with status %d; try again. %.400s", resp.StatusCode, refusal.Message)
		} else if err := body.Decode(reply); err != nil {
			failed = api.Errorf(http.StatusServiceUnavailable, "the sandbox's answer broke off (%.200v); try again", err)
		}
	}
	if refusal := p.deliver(call{req: r, id: id, take: take}); refusal != nil {
		return refusal
	}
	return failed
}
