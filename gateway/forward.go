package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/gateway/regions"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/relay"
)

const (
	// nodeWait is how long a call waits for a node that is restarting or quiet.
	nodeWait  = 4 * time.Second
	nodeRetry = 100 * time.Millisecond
	// maxMoves bounds how often one call follows its sandbox to another copy.
	maxMoves = 8

	pausedReason = "it is paused; connect to it first, which resumes it"
)

// A goneError is a node's answer that it has no such copy, and has passed nothing on.
type goneError struct {
	answer *api.Error
	paused bool
}

func (e *goneError) Error() string { return e.answer.Message }

// forward returns nil once it has answered. A call is tried again only if it
// certainly did not reach a guest.
func (g *gateway) forward(w http.ResponseWriter, r *http.Request, id string) *api.Error {
	ctx, region := r.Context(), g.regionOf(id)
	route, err := g.routes.find(ctx, region, id)
	if connect.CodeOf(err) == connect.CodeNotFound {
		return api.SandboxGone(id, reasonOf(err))
	} else if err != nil {
		return regionUnavailable(region, err)
	}
	for range maxMoves {
		var refusal *api.Error
		if route.Paused {
			route, refusal = g.wake(r, region, id, route)
		}
		if refusal == nil {
			route, refusal = g.tryCopy(w, r, region, id, route)
		}
		if route == nil {
			return refusal
		}
	}
	return api.Errorf(http.StatusServiceUnavailable, "the sandbox keeps being paused or rolled back; try again")
}

// wake resumes a paused sandbox for a call, if that is wanted.
func (g *gateway) wake(r *http.Request, region *regions.Region, id string, paused *route) (*route, *api.Error) {
	// Anybody can ask for its health, and SDKs do so to learn whether it runs.
	if !paused.WakeOnTraffic || r.URL.Path == "/health" {
		return nil, api.SandboxGone(id, pausedReason)
	}
	ctx, cancel := context.WithTimeout(r.Context(), slowTimeout)
	defer cancel()
	req := &schedulerpb.ResumeRequest{Ref: &schedulerpb.Ref{Id: id}, ForTraffic: true}
	reply, err := regions.Call(ctx, region, regions.Patient, req, schedulerpb.SchedulerClient.Resume)
	switch code := connect.CodeOf(err); {
	case err == nil:
		g.routes.remember(id, reply.Route)
		return reply.Route, nil
	case code == connect.CodeNotFound, code == connect.CodeAlreadyExists:
		return nil, api.SandboxGone(id, reasonOf(err))
	case refusalStatus[code] != 0:
		return nil, api.Errorf(refusalStatus[code], "the sandbox is paused, and could not be woken: %s", reasonOf(err))
	default:
		return nil, regionUnavailable(region, err)
	}
}

// tryCopy keeps trying one copy of a sandbox. It returns a route if the sandbox
// turns out to be another by now, or paused.
func (g *gateway) tryCopy(w http.ResponseWriter, r *http.Request, region *regions.Region, id string, to *route) (*route, *api.Error) {
	ctx := r.Context()
	var giveUp time.Time
	for pause := time.Millisecond; ; pause = min(2*pause, nodeRetry) {
		began := time.Now()
		sent, err := g.exchange(w, r, region, id, to)
		if err == nil {
			return nil, nil
		}
		gone, _ := errors.AsType[*goneError](err)
		if gone != nil {
			began = time.Now() // the call may have waited there for the whole of a pause
		}
		giveUp = cmp.Or(giveUp, began.Add(nodeWait))
		// The region may know better. If it cannot say, the old route is all we have.
		fresh, askErr := g.routes.ask(ctx, region, regions.Hasty, id)
		switch {
		case connect.CodeOf(askErr) == connect.CodeNotFound:
			g.routes.forget(id)
			return nil, api.SandboxGone(id, reasonOf(askErr))
		case sent || !relay.Repeatable(r):
			return nil, api.Errorf(http.StatusServiceUnavailable,
				"the connection to the sandbox's node, %s, was lost (%v); the call may have taken effect", to.Node, err)
		case askErr == nil && (fresh.Paused || fresh.Epoch != to.Epoch):
			return fresh, nil
		case gone != nil && !gone.paused:
			return nil, gone.answer
		case gone != nil && time.Now().After(giveUp):
			return nil, api.SandboxGone(id, pausedReason)
		case time.Now().After(giveUp) || ctx.Err() != nil:
			return nil, api.Errorf(http.StatusServiceUnavailable,
				"the sandbox's node, %s, is unreachable; the sandbox is kept for a while, so try again", to.Node)
		case askErr == nil:
			to = fresh // its address may be new
		}
		time.Sleep(pause) // for a node to come back, or the region to hear of a pause
	}
}

// exchange makes one attempt. After an error, nothing has been written to w.
func (g *gateway) exchange(w http.ResponseWriter, r *http.Request, region *regions.Region, id string, route *route) (sent bool, err error) {
	if route.Address == "" {
		return false, errors.New("its address is not known")
	}
	node := g.routes.node(region.Name(), route)
	ctx, stop := node.pulse.Watch(r.Context(), nodeWait, nil)
	defer stop()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})

	req := relay.Request(ctx, r, "https", route.Address)
	relay.AskFirst(req)
	req.Header.Set(nodepb.HeaderSandbox, id)
	req.Header.Set(nodepb.HeaderEpoch, strconv.FormatUint(route.Epoch, 10))
	resp, err := node.transport.RoundTrip(req) //nolint:bodyclose // Respond closes it
	if err != nil {
		if cause := context.Cause(ctx); cause != nil {
			err = cause
		}
		return connected.Load(), err
	}
	if why := resp.Header.Get(nodepb.HeaderGone); why != "" {
		defer resp.Body.Close()
		gone := &goneError{answer: api.SandboxGone(id, ""), paused: why == nodepb.GonePaused}
		if body, err := io.ReadAll(io.LimitReader(resp.Body, 64<<10)); err == nil {
			_ = json.Unmarshal(body, gone.answer) // it may have a reason
		}
		return false, gone
	}
	relay.Respond(w, resp)
	return true, nil
}
