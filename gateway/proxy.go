package gateway

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/gateway/regions"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/relay"
)

const (
	// nodeWait is how long a call waits for a node that is restarting or quiet.
	nodeWait  = 4 * time.Second
	nodeRetry = 100 * time.Millisecond
)

// sandboxHost matches PORT-ID.DOMAIN, which SDKs use when they have no sandbox URL.
var sandboxHost = regexp.MustCompile(`^([0-9]{1,5})-([a-z][a-z0-9]{20,35})\.`)

// A target is a port of a sandbox. Either part may be missing.
type target struct{ id, port string }

// targetOf returns false for a request to the control plane.
func targetOf(r *http.Request) (target, bool) {
	if match := sandboxHost.FindStringSubmatch(r.Host); match != nil {
		return target{match[2], match[1]}, true
	}
	t := target{r.Header.Get(api.HeaderSandboxID), r.Header.Get(api.HeaderSandboxPort)}
	return t, api.ServicePort(r.URL.Path) != "" || t.id != "" && t.port != "" && !t.isService()
}

func (t target) isService() bool {
	return t.port == "" || t.port == api.DaemonPort || t.port == api.InterpreterPort
}

// proxy carries a call into a sandbox.
func (g *gateway) proxy(w http.ResponseWriter, r *http.Request, t target) {
	// A guest chooses what it sends. A browser must not run it as our page.
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "sandbox")
	if err := g.checkCall(r, t); err != nil {
		err.Write(w)
		return
	}
	relay.Serve(w, r, func() *api.Error { return g.forward(w, r, t.id) })
}

func (g *gateway) checkCall(r *http.Request, t target) *api.Error {
	switch {
	case !t.isService():
		return unsupported("reaching a sandbox's own ports")
	case api.ServicePort(r.URL.Path) == "":
		return api.Errorf(http.StatusNotFound, "a sandbox has no route %.100q", r.URL.Path)
	case r.URL.Path == "/files" && r.Header.Get(api.HeaderAccessToken) == "" && r.URL.Query().Has("signature"):
		return unsupported("signed URLs")
	case t.id == "":
		return badRequest("name the sandbox in the %s header", api.HeaderSandboxID)
	case g.directory.Current().Version == 0:
		return errNoDirectory
	case g.regionOf(t.id) == nil:
		return api.SandboxGone("", "")
	}
	return g.checkTokens(r, t.id)
}

// forward returns nil once it has answered. A call is tried again only if it
// was certainly not sent.
func (g *gateway) forward(w http.ResponseWriter, r *http.Request, id string) *api.Error {
	ctx, region := r.Context(), g.regionOf(id)
	route, err := g.routes.find(ctx, region, id)
	if connect.CodeOf(err) == connect.CodeNotFound {
		return api.SandboxGone(id, reasonOf(err))
	} else if err != nil {
		return regionUnavailable(region, err)
	}
	for giveUp := time.Now().Add(nodeWait); ; {
		sent, err := g.exchange(w, r, region, id, route)
		if err == nil {
			return nil
		}
		// The region may know better. If it cannot say, the old route is all we have.
		if fresh, err := g.routes.ask(ctx, region, regions.Hasty, id); connect.CodeOf(err) == connect.CodeNotFound {
			g.routes.forget(id)
			return api.SandboxGone(id, reasonOf(err))
		} else if err == nil {
			route = fresh
		}
		if sent {
			return api.Errorf(http.StatusServiceUnavailable,
				"the connection to the sandbox's node, %s, was lost (%v); the call may have taken effect", route.Node, err)
		}
		if time.Now().After(giveUp) || ctx.Err() != nil {
			return api.Errorf(http.StatusServiceUnavailable,
				"the sandbox's node, %s, is unreachable; the sandbox is kept for a while, so try again", route.Node)
		}
		time.Sleep(nodeRetry)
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
	req.Header.Set(nodepb.HeaderSandbox, id)
	req.Header.Set(nodepb.HeaderEpoch, strconv.FormatUint(route.Epoch, 10))
	resp, err := node.transport.RoundTrip(req) //nolint:bodyclose // Respond closes it
	if err != nil {
		if cause := context.Cause(ctx); cause != nil {
			err = cause
		}
		return connected.Load(), err
	}
	if resp.Header.Get(nodepb.HeaderGone) != "" {
		g.routes.forget(id)
	}
	relay.Respond(w, resp)
	return true, nil
}
