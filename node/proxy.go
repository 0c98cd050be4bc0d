package node

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/relay"
)

// maxRequests bounds the requests in flight to one sandbox.
const maxRequests = 512

// ServeHTTP carries a request from a gateway, which has checked its token, to a guest.
func (a *agent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id := r.Header.Get(nodepb.HeaderSandbox)
	if id == "" && r.URL.Path == nodepb.PingPath {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	relay.Serve(w, r, func() *api.Error { return a.forward(w, r, id) })
}

// forward returns nil once it has answered.
func (a *agent) forward(w http.ResponseWriter, r *http.Request, id string) *api.Error {
	if api.ServicePort(r.URL.Path) == "" {
		return api.Errorf(http.StatusNotFound, "a sandbox has no route %.100q", r.URL.Path)
	}
	epoch, _ := strconv.ParseUint(r.Header.Get(nodepb.HeaderEpoch), 10, 64) // no sandbox has epoch 0
	s := a.use(id, epoch, r.URL.Path != "/health")
	if s == nil {
		return a.gone(w, id)
	}
	defer s.requests.Add(-1)
	if s.requests.Add(1) > maxRequests {
		return api.Errorf(http.StatusTooManyRequests, "a sandbox takes at most %d requests at once; close some streams", maxRequests)
	}

	resp, err := s.roundTrip(relay.Request(r.Context(), r, "http", "guest")) //nolint:bodyclose // Respond closes it
	switch {
	case err == nil:
		relay.Respond(w, resp)
		return nil
	case s.ctx.Err() != nil && a.ctx.Err() == nil:
		return a.gone(w, id)
	default:
		return api.Errorf(http.StatusServiceUnavailable, "the sandbox's daemon did not answer: %v", err)
	}
}

// use returns the sandbox of that epoch, or nil. proof says that the request
// shows that a client has the sandbox; anybody can ask for its health.
func (a *agent) use(id string, epoch uint64, proof bool) *sandbox {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.sandboxes[id]
	if s == nil || s.place.Epoch != epoch {
		return nil
	}
	s.used = s.used || proof
	return s
}

func (a *agent) gone(w http.ResponseWriter, id string) *api.Error {
	a.mu.Lock()
	end, _ := a.ended.Peek(id)
	a.mu.Unlock()
	w.Header().Set(nodepb.HeaderGone, "true")
	return api.SandboxGone(id, end.reason)
}

func (s *sandbox) roundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	select {
	case <-s.running:
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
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
	case resp.StatusCode < 200 || resp.StatusCode > 599:
		return nil, errors.Join(fmt.Errorf("it sent status %d", resp.StatusCode), resp.Body.Close())
	case resp.StatusCode < 300:
		s.identified.Store(true)
	}
	return resp, nil
}
