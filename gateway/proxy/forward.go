package proxy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/nodeclient"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/transport/graceful"
	"skerry.dev/skerry/region/transport/relay"
)

// A goneError is a node's answer that it has no such copy, and has passed nothing on.
type goneError struct {
	answer *api.Error
	why    string // a value of nodepb.HeaderGone
}

func (e *goneError) Error() string { return e.answer.Message }

// A call is a request on its way to a guest.
type call struct {
	req *http.Request
	id  string
	// take is given the response, which it has to close.
	take func(req *http.Request, resp *http.Response, node *nodeclient.Client, conn net.Conn)
	// tellRewind, if not nil, answers in place of a sandbox that has gone back in time.
	tellRewind func(*schedulerpb.Rewind)
}

func callTo(w http.ResponseWriter, r *http.Request, id string) call {
	respond := func(_ *http.Request, resp *http.Response, _ *nodeclient.Client, _ net.Conn) { relay.Respond(w, resp) }
	return call{req: r, id: id, take: respond}
}

// Forward carries a request to a sandbox's daemon, and returns nil once it has answered. It
// checks no token, and the router must know the ID's region.
func (p *Proxy) Forward(w http.ResponseWriter, r *http.Request, id string) *api.Error {
	return p.deliver(callTo(w, r, id))
}

// forwardForOwner is Forward, for a call of the sandbox's own client. Only that is told of a
// rewind: a visitor to a port, or the user of a signed URL, must not use the notice up.
func (p *Proxy) forwardForOwner(w http.ResponseWriter, r *http.Request, id string) *api.Error {
	if r.URL.Path == "/health" {
		return p.forwardHealth(w, r, id)
	}
	c := callTo(w, r, id)
	if r.URL.Path != api.ToolResultPath { // a client sends that by itself, and its user would not hear
		c.tellRewind = func(rewind *schedulerpb.Rewind) { writeRewind(w, r, rewind) }
	}
	return p.deliver(c)
}

func (p *Proxy) forwardHealth(w http.ResponseWriter, r *http.Request, id string) *api.Error {
	route, refusal := p.cfg.Router.FindRoute(r.Context(), id)
	if refusal != nil {
		return refusal
	}
	if route.Suspended { // it runs as its user sees it, and asking is no reason to wake it
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	return p.Forward(w, r, id)
}

// deliver returns nil once the call has been answered. It goes from one copy of the sandbox to
// the next, but only while the call has certainly not reached a guest.
func (p *Proxy) deliver(c call) *api.Error {
	route, refusal := p.cfg.Router.FindRoute(c.req.Context(), c.id)
	for moves := 0; route != nil; moves++ {
		if moves == router.MaxMoves {
			return api.Errorf(http.StatusServiceUnavailable, "the sandbox keeps being paused, moved or rolled back; try again")
		}
		if route.Paused {
			route, refusal = p.wake(c.req, c.id, route)
			if refusal != nil {
				return refusal
			}
		}
		if route.Rewind != nil && c.tellRewind != nil {
			if rewind := p.takeRewind(c.req.Context(), c.id, route); rewind != nil {
				c.tellRewind(rewind)
				return nil
			}
		}
		route, refusal = p.tryCopy(c, route)
	}
	return refusal
}

// wake resumes a paused sandbox for a call, if that is wanted.
func (p *Proxy) wake(r *http.Request, id string, paused *router.Route) (*router.Route, *api.Error) {
	if r.URL.Path == api.ToolResultPath {
		return nil, api.Errorf(http.StatusGone, "the call no longer waits: a pause of the sandbox has interrupted its cell")
	}
	// Anybody can ask for its health, and SDKs do so to learn whether it runs.
	onlyAsks := r.URL.Path == "/health" && !paused.Suspended
	if !paused.WakeOnTraffic || onlyAsks {
		reason := httpx.PausedReason
		if paused.Rewind != nil {
			reason = "it has gone back to its state of " + paused.Rewind.Time() + ", where " + reason
		}
		return nil, api.SandboxGone(id, reason)
	}
	ctx, cancel := context.WithTimeout(r.Context(), router.SlowTimeout)
	defer cancel()
	req := &schedulerpb.ResumeRequest{Ref: &schedulerpb.Ref{Id: id}, ForTraffic: true}
	region, reply, err := router.Follow(ctx, p.cfg.Router, id, req, schedulerpb.SchedulerClient.Resume)
	switch reason := failure.ReasonOf(err); {
	case err == nil:
		p.cfg.Router.Routes.Remember(id, reply.Route)
		return reply.Route, nil
	case reason == failure.NotFound, reason == failure.Conflict:
		return nil, api.SandboxGone(id, failure.Message(err))
	case router.RefusalStatus(reason) != 0:
		return nil, api.Errorf(router.RefusalStatus(reason), "the sandbox is paused, and could not be woken: %s",
			failure.Message(err))
	default:
		return nil, router.Unavailable(region, err)
	}
}

// tryCopy keeps trying one copy of a sandbox. It returns a route if the sandbox is paused by
// now, or has another copy. It returns neither a route nor a refusal once the call is answered.
//
// Only the region says that a sandbox is gone. One whose copy has ended may have been saved at
// its host's shutdown, or have a pause to go back to.
func (p *Proxy) tryCopy(c call, to *router.Route) (*router.Route, *api.Error) {
	ctx := c.req.Context()
	maxWait := nodeclient.QuietWait
	if to.Durable { // it is about to be restored
		maxWait = router.MoveWait
	}
	var waitBegan time.Time
	for pause := time.Millisecond; ; pause = min(2*pause, nodeclient.RetryPause) {
		began := time.Now()
		sent, err := p.exchange(c, to)
		if err == nil {
			return nil, nil
		}
		gone, _ := errors.AsType[*goneError](err)
		if gone != nil {
			began = time.Now() // the call may have waited there for the whole of a pause
		}
		waitBegan = cmp.Or(waitBegan, began)
		mayRepeat := !sent && relay.Repeatable(c.req)
		// The regions may know better. If they cannot say, the old route is all we have.
		fresh, askErr := p.cfg.Router.RefreshRoute(ctx, c.id, to, mayRepeat)
		if fresh.GetNodeRestarting() || errors.Is(err, graceful.ErrStopping) {
			maxWait = router.MoveWait
		}
		switch {
		case failure.ReasonOf(askErr) == failure.NotFound:
			p.cfg.Router.Routes.Forget(c.id)
			return nil, api.SandboxGone(c.id, failure.Message(askErr))
		case !mayRepeat:
			return nil, api.Errorf(http.StatusServiceUnavailable,
				"the connection to the sandbox's node, %s, was lost (%v); the call may have taken effect", to.Node, err)
		case askErr == nil && supersedes(fresh, to):
			return fresh, nil
		case router.IsUnlocated(askErr) && (to.Durable || gone != nil):
			return nil, router.Unavailable(nil, askErr)
		case time.Since(waitBegan) >= maxWait || ctx.Err() != nil:
			return nil, giveUp(c.id, to, gone)
		}
		to = cmp.Or(fresh, to) // its address may be new
		time.Sleep(pause)      // for a node to come back, or the region to hear of a pause
	}
}

// supersedes reports whether a fresh route no longer leads to the copy that an old one did.
func supersedes(fresh, old *router.Route) bool {
	return fresh.Paused || fresh.Epoch != old.Epoch || fresh.Region != old.Region
}

// giveUp explains a wait that has run out. gone is nil if the node has not answered.
func giveUp(id string, route *router.Route, gone *goneError) *api.Error {
	node := route.Node
	switch {
	case gone == nil:
		return api.Errorf(http.StatusServiceUnavailable,
			"the sandbox's node, %s, is unreachable; the sandbox is kept until that returns, so try again. "+
				"If it has ever been paused, a fork goes on from there", node)
	case gone.why == nodepb.GonePaused:
		return api.SandboxGone(id, httpx.PausedReason)
	case gone.why == nodepb.GoneEnded && !route.Durable:
		return api.Errorf(http.StatusServiceUnavailable,
			"the sandbox is no longer on node %s, and its region has yet to say what is left of it; try again", node)
	default:
		return api.Errorf(http.StatusServiceUnavailable, "the sandbox has not been restored yet; try again. Node %s: %s",
			node, gone.answer.Message)
	}
}

// exchange makes one attempt. After an error the call has taken no response, and sent says
// whether it may have reached the guest.
func (p *Proxy) exchange(c call, route *router.Route) (sent bool, err error) {
	if route.Address == "" {
		return false, errors.New("its address is not known")
	}
	node := p.cfg.Nodes.Get(nodeclient.NodeOf(route))
	if err := node.CheckAlive(c.req.Context(), route.Durable); err != nil {
		return false, err
	}
	ctx, watch := node.Watch(c.req.Context(), route.Durable)
	defer watch.Stop()
	req := relay.Request(ctx, c.req, "https", route.Address)
	isTunnel := guestpb.IsTunnel(c.req.URL.Path)
	relay.AskFirst(req)
	if isTunnel {
		relay.AskForTunnel(req)
	}
	req.Header.Set(nodepb.HeaderSandbox, c.id)
	req.Header.Set(nodepb.HeaderEpoch, strconv.FormatUint(route.Epoch, 10))
	if req.Method == http.MethodPost {
		req.Header.Set(nodepb.HeaderTokens, strings.Join(p.cfg.Tokens.OfSandbox(c.id), " "))
	}
	resp, err := node.RoundTrip(req) //nolint:bodyclose // take or readGone closes it
	if errors.Is(err, graceful.ErrStopping) {
		return false, err
	}
	if err != nil {
		if cause := context.Cause(ctx); cause != nil {
			err = cause
		}
		return watch.Conn() != nil && !isTunnel, err // opening a tunnel changes nothing
	}
	node.NoteAnswer()
	if resp.Header.Get(nodepb.HeaderGone) != "" {
		return false, readGone(c.id, resp)
	}
	c.take(req, resp, node, watch.Conn())
	return true, nil
}

func readGone(id string, resp *http.Response) *goneError {
	defer resp.Body.Close()
	gone := &goneError{answer: api.SandboxGone(id, ""), why: resp.Header.Get(nodepb.HeaderGone)}
	if body, err := io.ReadAll(io.LimitReader(resp.Body, 64<<10)); err == nil {
		_ = json.Unmarshal(body, gone.answer) // it may have a reason
	}
	return gone
}
