// Package proxy carries gateways' requests to the guests on a node, and their answers back. The
// gateway has checked whose sandbox it is. The proxy checks the epoch and the lease.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"skerry.dev/skerry/node/calls"
	"skerry.dev/skerry/node/history"
	"skerry.dev/skerry/node/pressure"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/e2b/filesystempb"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/region/transport/relay"
)

// callKinds has the routes whose calls are not ordinary.
var callKinds = map[string]calls.Kind{
	processpb.ProcessStartProcedure:          calls.Output,
	processpb.ProcessConnectProcedure:        calls.Output,
	filesystempb.FilesystemWatchDirProcedure: calls.Endless,
	api.TCPPath:                              calls.Endless,
	guestpb.TunnelPath:                       calls.Tunnel,
}

// A Table finds copies. *sandboxes.Table is one.
type Table interface {
	Find(sandboxes.ID) *sandboxes.Copy
	Use(sandboxes.ID) *sandboxes.Copy
	Tombstone(sandboxes.ID) sandboxes.Tombstone
}

// A Brake says why a machine is stalled. *pressure.Brake is one.
type Brake interface {
	CauseOf(pressure.Stallable) pressure.Cause
}

// A Proxy is an http.Handler for requests that are known to be a gateway's.
type Proxy struct {
	ctx       context.Context
	table     Table
	brake     Brake
	histories *history.Registry
	recorders recorders
}

// New returns a Proxy for an agent that runs until ctx ends.
func New(ctx context.Context, table Table, brake Brake, histories *history.Registry) *Proxy {
	return &Proxy{ctx: ctx, table: table, brake: brake, histories: histories}
}

// ServeHTTP implements http.Handler.
func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id := r.Header.Get(nodepb.HeaderSandbox)
	if id == "" && r.URL.Path == nodepb.PingPath {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	if read := historyReaders[r.URL.Path]; read != nil {
		p.serveHistory(w, id, read)
		return
	}
	relay.Serve(w, r, func() *api.Error { return p.forward(w, r, id) })
}

// forward returns nil once it has answered.
func (p *Proxy) forward(w http.ResponseWriter, r *http.Request, sandboxID string) *api.Error {
	path := r.URL.Path
	isForGateway := path == guestpb.DiffPath || path == guestpb.TunnelPath || path == guestpb.BatchPath
	if api.ServicePort(path) == "" && !isForGateway {
		return api.Errorf(http.StatusNotFound, "a sandbox has no route %.100q", path)
	}
	epoch, _ := strconv.ParseUint(r.Header.Get(nodepb.HeaderEpoch), 10, 64) // no sandbox has epoch 0
	id := sandboxes.ID{Sandbox: sandboxID, Epoch: epoch}
	c := p.find(id, path)
	if c == nil {
		return p.gone(w, id)
	}
	if path == api.IsolateSnapshotPath && c.Place.Spec().GetIsolate() != directorypb.IsolateJavaScript {
		return api.Errorf(http.StatusBadRequest, "only a sandbox of the template %s has a portable snapshot; "+
			"take an ordinary snapshot of this one", api.TemplateIsolateJS)
	}
	if refusal := p.awaitUnstalled(r.Context(), c); refusal != nil {
		return refusal
	}
	call, err := c.Calls.Enter(r.Context(), c.Context(), callKinds[path])
	if err != nil {
		return p.refuse(w, r, c, err)
	}
	defer call.Leave()
	if err := c.Await(r.Context()); err != nil {
		return p.refuse(w, r, c, err)
	}
	if c.AwaitLease(r.Context()) != nil {
		w.Header().Set(nodepb.HeaderGone, nodepb.GoneFenced)
		return api.Errorf(http.StatusServiceUnavailable, "%v", lease.ErrLapsed)
	}
	return p.exchange(w, r, c, call)
}

func (p *Proxy) find(id sandboxes.ID, path string) *sandboxes.Copy {
	if path == "/health" { // anybody can ask for that, so it does not show that a client has the sandbox
		return p.table.Find(id)
	}
	return p.table.Use(id)
}

// refuse explains why a call has not been passed to a guest.
func (p *Proxy) refuse(w http.ResponseWriter, r *http.Request, c *sandboxes.Copy, err error) *api.Error {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal
	}
	switch {
	case errors.Is(err, calls.ErrTooMany) && r.URL.Path == guestpb.TunnelPath:
		return api.Errorf(http.StatusTooManyRequests,
			"a sandbox's ports take at most %d connections at once", calls.MaxTunnels)
	case errors.Is(err, calls.ErrTooMany):
		return api.Errorf(http.StatusTooManyRequests,
			"a sandbox takes at most %d requests at once; close some streams", calls.Max)
	case p.hasEnded(c):
		return p.gone(w, c.ID())
	}
	return api.Errorf(http.StatusServiceUnavailable, "the sandbox's node is restarting; try again")
}

// hasEnded tells a copy's own end from the agent's, which also ends its context.
func (p *Proxy) hasEnded(c *sandboxes.Copy) bool {
	return c.Context().Err() != nil && p.ctx.Err() == nil
}

// gone tells the gateway that the guest has not seen the call, so that it can follow the sandbox.
func (p *Proxy) gone(w http.ResponseWriter, id sandboxes.ID) *api.Error {
	tombstone := p.table.Tombstone(id)
	if tombstone.Paused {
		w.Header().Set(nodepb.HeaderGone, nodepb.GonePaused)
	} else {
		w.Header().Set(nodepb.HeaderGone, nodepb.GoneEnded)
	}
	return api.SandboxGone(id.Sandbox, tombstone.Reason)
}

// exchange sends a call to the guest, and its answer to w.
func (p *Proxy) exchange(w http.ResponseWriter, r *http.Request, c *sandboxes.Copy, call *calls.Call) *api.Error {
	ctx, cancel := whileLeased(r.Context(), c.Lease())
	defer cancel()
	ctx, unwatch := p.untilStalledForLong(ctx, c)
	defer unwatch()

	req := relay.Request(ctx, r, "http", "guest")
	if guestpb.IsTunnel(r.URL.Path) {
		relay.AskForTunnel(req)
	}
	answered, err := p.recorders.begin(c, req, r.Header) //nolint:bodyclose // it returns no response
	if err != nil {
		return p.refuse(w, r, c, err)
	}
	resp, err := roundTrip(c, req) //nolint:bodyclose // Respond closes it
	answered(resp, err)
	if err != nil {
		return p.explainCut(c, err)
	}
	if relay.IsTunnel(req, resp) {
		relay.Tunnel(w, resp.Body.(io.ReadWriteCloser))
		return nil
	}
	if lacksTools(r.URL.Path, resp) {
		resp.Body.Close()
		return errNoTools
	}
	resp.Body = call.Answered(resp.Body)
	resp.Body = c.History.Watch(r.URL.Path, resp)
	relay.Respond(w, resp)
	return nil
}

// explainCut is for a call that the guest may have seen, and has not answered.
func (p *Proxy) explainCut(c *sandboxes.Copy, err error) *api.Error {
	if !c.Lease().Valid() {
		return api.Errorf(http.StatusServiceUnavailable,
			"the sandbox lost its lease during the call, which may have taken effect")
	}
	if !p.hasEnded(c) {
		return api.Errorf(http.StatusServiceUnavailable, "the sandbox's daemon did not answer: %v", err)
	}
	switch tombstone := p.table.Tombstone(c.ID()); {
	case tombstone.Paused:
		return api.Errorf(http.StatusBadGateway, "the sandbox was paused during the call, which may have taken effect")
	case c.Lease() != nil && tombstone.Reason != "":
		return api.Errorf(http.StatusServiceUnavailable,
			"the sandbox ended during the call, and may come back from a checkpoint: %s", tombstone.Reason)
	default:
		return api.SandboxGone(c.Place.SandboxId, tombstone.Reason)
	}
}

// roundTrip adds the sandbox's identity to each request, until the guest has accepted one.
func roundTrip(c *sandboxes.Copy, req *http.Request) (*http.Response, error) {
	if !c.Identified.Load() {
		id := &guestpb.Identity{SandboxId: c.Place.SandboxId, TemplateId: c.Place.TemplateId, Env: c.Place.Env}
		header, err := id.Header()
		if err != nil {
			return nil, err
		}
		req.Header.Set(guestpb.IdentityHeader, header)
	}
	resp, err := c.Instance().Guest().RoundTrip(req)
	switch {
	case err != nil:
		return nil, err
	case relay.IsTunnel(req, resp):
	case resp.StatusCode < 200 || resp.StatusCode > 599:
		return nil, errors.Join(fmt.Errorf("it sent status %d", resp.StatusCode), resp.Body.Close())
	case resp.StatusCode < 300:
		c.Identified.Store(true)
	}
	if err := fenceAnswer(req.Context(), c.Lease(), resp); err != nil {
		return nil, errors.Join(err, resp.Body.Close())
	}
	return resp, nil
}
