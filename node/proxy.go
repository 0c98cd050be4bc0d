package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"skerry.dev/skerry/node/calls"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/filesystempb"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/region/transport/relay"
)

// callKinds holds the routes whose calls are not ordinary.
var callKinds = map[string]calls.Kind{
	processpb.ProcessStartProcedure:          calls.Output,
	processpb.ProcessConnectProcedure:        calls.Output,
	filesystempb.FilesystemWatchDirProcedure: calls.Endless,
	guestpb.TunnelPath:                       calls.Tunnel,
}

// ServeHTTP carries a request from a gateway, which has checked its token, to a guest.
func (a *agent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if peer, err := identity.Peer(r.TLS); err != nil || peer.Role != identity.Gateway {
		a.servePeer(w, r, peer)
		return
	}
	id := r.Header.Get(nodepb.HeaderSandbox)
	if id == "" && r.URL.Path == nodepb.PingPath {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	if read := historyReaders[r.URL.Path]; read != nil {
		a.serveHistory(w, id, read)
		return
	}
	relay.Serve(w, r, func() *api.Error { return a.forward(w, r, id) })
}

// forward returns nil once it has answered.
func (a *agent) forward(w http.ResponseWriter, r *http.Request, sandboxID string) *api.Error {
	isTunnel := r.URL.Path == guestpb.TunnelPath
	if api.ServicePort(r.URL.Path) == "" && r.URL.Path != guestpb.DiffPath && !isTunnel {
		return api.Errorf(http.StatusNotFound, "a sandbox has no route %.100q", r.URL.Path)
	}
	epoch, _ := strconv.ParseUint(r.Header.Get(nodepb.HeaderEpoch), 10, 64) // no sandbox has epoch 0
	id := copyID{sandboxID, epoch}
	s := a.use(id, r.URL.Path != "/health")
	if s == nil {
		return a.gone(w, id)
	}
	if refusal := a.awaitUnstalled(r.Context(), s); refusal != nil {
		return refusal
	}
	call, err := s.calls.Enter(r.Context(), s.ctx, callKinds[r.URL.Path])
	if err == nil {
		defer call.Leave()
		err = s.await(r.Context())
	}
	switch {
	case errors.Is(err, calls.ErrTooMany) && isTunnel:
		return api.Errorf(http.StatusTooManyRequests, "a sandbox's ports take at most %d connections at once", calls.MaxTunnels)
	case errors.Is(err, calls.ErrTooMany):
		return api.Errorf(http.StatusTooManyRequests, "a sandbox takes at most %d requests at once; close some streams", calls.Max)
	case err != nil && s.ctx.Err() != nil && a.ctx.Err() == nil:
		return a.gone(w, id)
	case err != nil:
		return api.Errorf(http.StatusServiceUnavailable, "the sandbox's node is restarting; try again")
	}

	if s.awaitLease(r.Context()) != nil {
		w.Header().Set(nodepb.HeaderGone, nodepb.GoneFenced)
		return api.Errorf(http.StatusServiceUnavailable, "%v", lease.ErrLapsed)
	}
	ctx, cancel := s.whileLeased(r.Context())
	defer cancel()
	ctx, unwatch := a.untilStalledForLong(ctx, s)
	defer unwatch()

	req := relay.Request(ctx, r, "http", "guest")
	if isTunnel {
		relay.AskForTunnel(req)
	}
	resp, err := s.roundTrip(req) //nolint:bodyclose // Respond closes it
	switch {
	case err == nil && relay.IsTunnel(req, resp):
		relay.Tunnel(w, resp.Body.(io.ReadWriteCloser))
		return nil
	case err == nil:
		resp.Body = call.Answered(resp.Body)
		resp.Body = s.history.Watch(r.URL.Path, resp)
		relay.Respond(w, resp)
		return nil
	case !s.lease.Valid():
		return api.Errorf(http.StatusServiceUnavailable, "the sandbox lost its lease during the call, which may have taken effect")
	case s.ctx.Err() == nil || a.ctx.Err() != nil:
		return api.Errorf(http.StatusServiceUnavailable, "the sandbox's daemon did not answer: %v", err)
	case a.endOf(id).paused:
		return api.Errorf(http.StatusBadGateway, "the sandbox was paused during the call, which may have taken effect")
	case s.lease != nil && a.endOf(id).reason != "":
		return api.Errorf(http.StatusServiceUnavailable, "the sandbox ended during the call, and may come back from a checkpoint: %s", a.endOf(id).reason)
	default:
		return api.SandboxGone(sandboxID, a.endOf(id).reason)
	}
}

// use returns a sandbox, or nil. proof says that the request shows that a client
// has the sandbox; anybody can ask for its health.
func (a *agent) use(id copyID, proof bool) *sandbox {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.sandboxes[id]
	if s != nil {
		s.used = s.used || proof
	}
	return s
}

func (a *agent) endOf(id copyID) ending {
	a.mu.Lock()
	defer a.mu.Unlock()
	end, _ := a.ended.Peek(id)
	return end
}

// gone answers a call that has not been passed to a guest.
func (a *agent) gone(w http.ResponseWriter, id copyID) *api.Error {
	end := a.endOf(id)
	w.Header().Set(nodepb.HeaderGone, nodepb.GoneEnded)
	if end.paused {
		w.Header().Set(nodepb.HeaderGone, nodepb.GonePaused)
	}
	return api.SandboxGone(id.sandbox, end.reason)
}

// await returns nil once the sandbox has its instance.
func (s *sandbox) await(ctx context.Context) error {
	select {
	case <-s.running:
	case <-s.ctx.Done():
	case <-ctx.Done():
	}
	return errors.Join(s.ctx.Err(), ctx.Err())
}

func (s *sandbox) roundTrip(req *http.Request) (*http.Response, error) {
	if !s.identified.Load() {
		id := &guestpb.Identity{SandboxId: s.place.SandboxId, TemplateId: s.place.TemplateId, Env: s.place.Env}
		header, err := id.Header()
		if err != nil {
			return nil, err
		}
		req.Header.Set(guestpb.IdentityHeader, header)
	}
	resp, err := s.instance.Guest().RoundTrip(req)
	switch {
	case err != nil:
		return nil, err
	case relay.IsTunnel(req, resp):
	case resp.StatusCode < 200 || resp.StatusCode > 599:
		return nil, errors.Join(fmt.Errorf("it sent status %d", resp.StatusCode), resp.Body.Close())
	case resp.StatusCode < 300:
		s.identified.Store(true)
	}
	if err := s.fenceAnswer(req.Context(), resp); err != nil {
		return nil, errors.Join(err, resp.Body.Close())
	}
	return resp, nil
}
