package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
	"skerry.dev/skerry/region/transport/graceful"
	"skerry.dev/skerry/region/transport/relay"
)

const (
	// nodeWait is how long a call waits for a node that is quiet. One that is restarting gets moveWait.
	nodeWait  = 4 * time.Second
	nodeRetry = 100 * time.Millisecond
	// A node that has answered within stillThere is taken to be there.
	stillThere = 250 * time.Millisecond
	// maxMoves bounds how often one call follows its sandbox to another copy.
	maxMoves = 8

	pausedReason = "it is paused; connect to it first, which resumes it"
)

// A goneError is a node's answer that it has no such copy, and has passed nothing on.
type goneError struct {
	answer *api.Error
	why    string // a value of nodepb.HeaderGone
}

func (e *goneError) Error() string { return e.answer.Message }

// A call is a request on its way to a guest.
type call struct {
	*http.Request
	id string
	// take is given the response, which it has to close.
	take func(req *http.Request, resp *http.Response, node *nodeClient, conn net.Conn)
}

// forward returns nil once it has answered.
func (g *gateway) forward(w http.ResponseWriter, r *http.Request, id string) *api.Error {
	return g.deliver(callTo(w, r, id))
}

// forwardForOwner is forward, for a call of the sandbox's own client. Only that is told of a
// rewind: a visitor to a port, or the holder of a signed URL, must not use the notice up.
func (g *gateway) forwardForOwner(w http.ResponseWriter, r *http.Request, id string) *api.Error {
	if r.URL.Path != "/health" {
		return g.deliverOrTell(callTo(w, r, id), func(rewind *schedulerpb.Rewind) { writeRewind(w, r, rewind) })
	}
	route, refusal := g.findRoute(r.Context(), id)
	switch {
	case refusal != nil:
		return refusal
	case route.Suspended: // it runs as its user sees it, and asking is no reason to wake it
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	return g.forward(w, r, id)
}

func callTo(w http.ResponseWriter, r *http.Request, id string) call {
	return call{Request: r, id: id, take: func(_ *http.Request, resp *http.Response, _ *nodeClient, _ net.Conn) { relay.Respond(w, resp) }}
}

// findRoute is for a sandbox whose ID names a region.
func (g *gateway) findRoute(ctx context.Context, id string) (*route, *api.Error) {
	if route, ok := g.routes.sandboxes.Get(id); ok {
		return route, nil
	}
	route, region, err := g.askRoute(ctx, id)
	if connect.CodeOf(err) == connect.CodeNotFound {
		return nil, api.SandboxGone(id, failure.Message(err))
	}
	if err != nil {
		return nil, regionUnavailable(region, err)
	}
	return route, nil
}

// deliver returns nil once the call has taken a response. It is tried again only if
// it certainly did not reach a guest.
func (g *gateway) deliver(c call) *api.Error { return g.deliverOrTell(c, nil) }

// deliverOrTell calls tellRewind, if that is not nil, in place of a sandbox that has gone back in time.
func (g *gateway) deliverOrTell(c call, tellRewind func(*schedulerpb.Rewind)) *api.Error {
	route, refusal := g.findRoute(c.Context(), c.id)
	for moves := 0; route != nil; moves++ {
		if moves == maxMoves {
			return api.Errorf(http.StatusServiceUnavailable, "the sandbox keeps being paused, moved or rolled back; try again")
		}
		if route.Paused {
			route, refusal = g.wake(c.Request, c.id, route)
		}
		if refusal != nil {
			break
		}
		if route.Rewind != nil && tellRewind != nil {
			if rewind := g.takeRewind(c.Context(), c.id, route); rewind != nil {
				tellRewind(rewind)
				return nil
			}
		}
		route, refusal = g.tryCopy(c, route)
	}
	return refusal
}

// wake resumes a paused sandbox for a call, if that is wanted.
func (g *gateway) wake(r *http.Request, id string, paused *route) (*route, *api.Error) {
	// Anybody can ask for its health, and SDKs do so to learn whether it runs.
	if !paused.WakeOnTraffic || r.URL.Path == "/health" && !paused.Suspended {
		if paused.Rewind != nil {
			return nil, api.SandboxGone(id, "it has gone back to its state of "+paused.Rewind.Time()+", where "+pausedReason)
		}
		return nil, api.SandboxGone(id, pausedReason)
	}
	ctx, cancel := context.WithTimeout(r.Context(), slowTimeout)
	defer cancel()
	req := &schedulerpb.ResumeRequest{Ref: &schedulerpb.Ref{Id: id}, ForTraffic: true}
	region, reply, err := callHolder(ctx, g, id, req, schedulerpb.SchedulerClient.Resume)
	switch code := connect.CodeOf(err); {
	case err == nil:
		g.routes.remember(id, reply.Route)
		return reply.Route, nil
	case code == connect.CodeNotFound, code == connect.CodeAlreadyExists:
		return nil, api.SandboxGone(id, failure.Message(err))
	case refusalStatus[code] != 0:
		return nil, api.Errorf(refusalStatus[code], "the sandbox is paused, and could not be woken: %s", failure.Message(err))
	default:
		return nil, regionUnavailable(region, err)
	}
}

// tryCopy keeps trying one copy of a sandbox. It returns a route if the sandbox
// turns out to be another by now, or paused.
func (g *gateway) tryCopy(c call, to *route) (*route, *api.Error) {
	ctx, id, patience := c.Context(), c.id, nodeWait
	if to.Durable { // it is about to be restored
		patience = moveWait
	}
	var waitBegan time.Time
	for pause := time.Millisecond; ; pause = min(2*pause, nodeRetry) {
		began := time.Now()
		sent, err := g.exchange(c, to)
		if err == nil {
			return nil, nil
		}
		gone, _ := errors.AsType[*goneError](err)
		if gone != nil {
			began = time.Now() // the call may have waited there for the whole of a pause
		}
		waitBegan = cmp.Or(waitBegan, began)
		mayRepeat := !sent && relay.Repeatable(c.Request)
		// The regions may know better. If they cannot say, the old route is all we have.
		fresh, askErr := g.askAgain(ctx, id, to, mayRepeat)
		if fresh.GetNodeRestarting() || errors.Is(err, graceful.ErrStopping) {
			patience = moveWait
		}
		switch {
		case connect.CodeOf(askErr) == connect.CodeNotFound:
			g.routes.forget(id)
			return nil, api.SandboxGone(id, failure.Message(askErr))
		case !mayRepeat:
			return nil, api.Errorf(http.StatusServiceUnavailable,
				"the connection to the sandbox's node, %s, was lost (%v); the call may have taken effect", to.Node, err)
		case askErr == nil && (fresh.Paused || fresh.Epoch != to.Epoch || fresh.Region != to.Region):
			return fresh, nil
		case errors.As(askErr, new(unlocatedError)) && (to.Durable || gone != nil):
			return nil, regionUnavailable(nil, askErr)
		case gone != nil && gone.why == nodepb.GoneEnded && !to.Durable:
			return nil, gone.answer
		case time.Since(waitBegan) < patience && ctx.Err() == nil:
			to = cmp.Or(fresh, to) // its address may be new
		case gone != nil && gone.why == nodepb.GonePaused:
			return nil, api.SandboxGone(id, pausedReason)
		case gone != nil:
			return nil, api.Errorf(http.StatusServiceUnavailable, "the sandbox has not been restored yet; try again. Node %s: %s", to.Node, gone.answer.Message)
		default:
			return nil, api.Errorf(http.StatusServiceUnavailable,
				"the sandbox's node, %s, is unreachable; the sandbox is kept until that returns, so try again. "+
					"If it has ever been paused, a fork goes on from there", to.Node)
		}
		time.Sleep(pause) // for a node to come back, or the region to hear of a pause
	}
}

// askAgain asks the region of a route that has failed. It looks further only for a call
// that can still follow the sandbox.
func (g *gateway) askAgain(ctx context.Context, id string, old *route, follow bool) (*route, error) {
	region := g.regions.Get(old.Region)
	if region == nil || follow && old.Durable {
		fresh, _, err := g.askRoute(ctx, id)
		return fresh, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	fresh, err := regionclient.Call(ctx, region, regionclient.Hasty, &schedulerpb.RouteRequest{Id: id}, schedulerpb.SchedulerClient.Route)
	switch code := connect.CodeOf(err); {
	case err == nil:
		g.routes.remember(id, fresh)
	case code == connect.CodeNotFound && region == g.regionOf(id):
	case !follow:
		g.routes.forget(id)
		return nil, errors.New("the call cannot follow it")
	case !errors.As(err, new(regionclient.DownError)) || g.survey(ctx, id).holder != nil:
		fresh, _, err = g.askRoute(ctx, id)
	}
	return fresh, err
}

// exchange makes one attempt. After an error, the call has taken nothing.
func (g *gateway) exchange(c call, route *route) (sent bool, err error) {
	if route.Address == "" {
		return false, errors.New("its address is not known")
	}
	node := g.routes.node(route)
	// A call that is written to a dead connection cannot be repeated where the sandbox comes back.
	// One that is written to a stalled node has to wait for that.
	if node.suspected.Load() || route.Durable && time.Since(time.Unix(0, node.answered.Load())) > stillThere {
		ctx, cancel := context.WithTimeout(c.Context(), regionclient.Patient.Silence)
		defer cancel()
		if err := node.pulse.Check(ctx); err != nil {
			return false, err
		}
	}
	ctx, conn, stop := (&callWatch{node: node, leased: route.Durable}).start(c.Context())
	defer stop()
	req := relay.Request(ctx, c.Request, "https", route.Address)
	isTunnel := c.URL.Path == guestpb.TunnelPath
	relay.AskFirst(req)
	if isTunnel {
		relay.AskForTunnel(req)
	}
	req.Header.Set(nodepb.HeaderSandbox, c.id)
	req.Header.Set(nodepb.HeaderEpoch, strconv.FormatUint(route.Epoch, 10))
	resp, err := node.transport.RoundTrip(req) //nolint:bodyclose // take closes it
	if errors.Is(err, graceful.ErrStopping) {
		return false, err
	}
	if err != nil {
		if cause := context.Cause(ctx); cause != nil {
			err = cause
		}
		return conn.Load() != nil && !isTunnel, err // opening a tunnel changes nothing
	}
	node.answered.Store(time.Now().UnixNano())
	node.suspected.Store(false)
	if why := resp.Header.Get(nodepb.HeaderGone); why != "" {
		defer resp.Body.Close()
		gone := &goneError{answer: api.SandboxGone(c.id, ""), why: why}
		if body, err := io.ReadAll(io.LimitReader(resp.Body, 64<<10)); err == nil {
			_ = json.Unmarshal(body, gone.answer) // it may have a reason
		}
		return false, gone
	}
	c.take(req, resp, node, *conn.Load())
	return true, nil
}
