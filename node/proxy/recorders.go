package proxy

import (
	"context"
	"net/http"
	"strings"
	"sync"

	"skerry.dev/skerry/node/recorder"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/proto/nodepb"
)

// recorders has one for each copy with a timeline that has been called, or given to Record. The zero value is empty.
type recorders struct {
	mu     sync.Mutex
	byCopy map[*sandboxes.Copy]*recorder.Recorder
}

// begin is recorder.Recorder.Begin, for a copy that may have no timeline. header is the gateway's.
func (rs *recorders) begin(
	c *sandboxes.Copy, req *http.Request, header http.Header,
) (answered func(*http.Response, error), _ error) {
	if c.Timeline == nil {
		return func(*http.Response, error) {}, nil
	}
	exchange, err := rs.of(c).Begin(req, strings.Fields(header.Get(nodepb.HeaderTokens)))
	if err != nil {
		return nil, err
	}
	return exchange.Answered, nil
}

// Record starts the recorder of a copy that runs and has a timeline, though it may have had no call. It does
// nothing until the copy has its network, whose secrets have to be masked.
func (p *Proxy) Record(c *sandboxes.Copy) {
	if c.HasNetwork() {
		p.recorders.of(c).Start()
	}
}

func (rs *recorders) of(c *sandboxes.Copy) *recorder.Recorder {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if r := rs.byCopy[c]; r != nil {
		return r
	}
	r := recorder.New(c.Context(), recorder.Config{
		Timeline: c.Timeline, Network: c.Instance().Egress(), Guest: guestOf{c}, Env: c.Place.Env,
	})
	c.Timeline.Follow(r)
	if rs.byCopy == nil {
		rs.byCopy = map[*sandboxes.Copy]*recorder.Recorder{}
	}
	rs.byCopy[c] = r
	context.AfterFunc(c.Context(), func() {
		rs.mu.Lock()
		defer rs.mu.Unlock()
		delete(rs.byCopy, c)
	})
	return r
}

// guestOf reaches a copy's guest by its present session.
type guestOf struct{ copy *sandboxes.Copy }

func (g guestOf) RoundTrip(req *http.Request) (*http.Response, error) {
	return g.copy.Instance().Guest().RoundTrip(req)
}
