// Package proxy is the data plane. It carries calls to a sandbox's daemon, and requests to its
// own ports, straight to the node that runs it, and follows a sandbox that is paused, moved or
// restored meanwhile. A call that may have reached a guest is never repeated.
package proxy

import (
	"fmt"
	"net/http"
	"path"
	"strings"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/hostnames"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/nodeclient"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/transport/relay"
)

// Config is what a Proxy needs.
type Config struct {
	Router    *router.Router
	Nodes     *nodeclient.Pool
	Directory func() *directorypb.Directory
	Tokens    auth.Tokens
	// IsKey reports whether a secret is one of the deployment's API keys.
	IsKey    func(secret string) bool
	ClientIP func(*http.Request) string
	// PublicTLS says that clients reach the deployment by HTTPS.
	PublicTLS bool
}

// A Proxy is safe for concurrent use.
type Proxy struct {
	cfg     Config
	tunnels *http.Transport
	signers *signerSearch
}

// New returns a Proxy, which has to be closed.
func New(cfg Config) *Proxy {
	p := &Proxy{cfg: cfg, signers: newSignerSearch(cfg.Router, cfg.Tokens)}
	p.tunnels = p.newTunnels()
	return p
}

// Close closes the tunnels that are idle.
func (p *Proxy) Close() { p.tunnels.CloseIdleConnections() }

// IsDialogue reports whether a request's body may be quiet for any time: it is a process's
// input, or for a server in the sandbox to judge.
func IsDialogue(r *http.Request) bool {
	t, ok := hostnames.TargetOf(r)
	return ok && (!t.IsService() || r.URL.Path == "/process.Process/StreamInput")
}

// Serve carries a request into a sandbox, if it has the right to go there.
func (p *Proxy) Serve(w http.ResponseWriter, r *http.Request, t hostnames.Target) {
	if p.isName(t.ID) && (!t.IsService() || !isSigned(r)) {
		var refusal *api.Error
		t.ID, refusal = p.findNamed(r, t.ID)
		if refusal != nil {
			refusal.Write(w)
			return
		}
	}
	if !t.IsService() {
		p.servePort(w, r, t)
		return
	}
	httpx.Distrust(w)
	if isSigned(r) {
		p.serveSigned(w, r, t.ID)
		return
	}
	if refusal := p.admitToService(r, t.ID); refusal != nil {
		refusal.Write(w)
		return
	}
	if r.URL.Path == api.TCPPath {
		if refusal := p.serveTCP(w, r, t.ID); refusal != nil {
			refusal.Write(w)
		}
		return
	}
	relay.Serve(w, r, func() *api.Error { return p.forOwnerOnly(r, t.ID, p.forwardForOwner(w, r, t.ID)) })
}

func (p *Proxy) admitToService(r *http.Request, id string) *api.Error {
	if refusal := checkRoute(r); refusal != nil {
		return refusal
	}
	if refusal := p.checkID(id); refusal != nil {
		return refusal
	}
	return p.cfg.Tokens.CheckCall(r, id)
}

func checkRoute(r *http.Request) *api.Error {
	switch route := r.URL.Path; {
	case api.ServicePort(route) != "":
		return nil
	case hostnames.IsDaemonRoute(route) && route == path.Clean(route):
		return httpx.Unsupported(fmt.Sprintf("the route %.100q of a sandbox", route))
	default:
		return api.Errorf(http.StatusNotFound, "a sandbox has no route %.100q", route)
	}
}

func (p *Proxy) checkID(id string) *api.Error {
	switch {
	case id == "":
		return httpx.BadRequest("name the sandbox in the %s header", api.HeaderSandboxID)
	case p.cfg.Directory().Version == 0:
		return httpx.ErrNoDirectory
	case p.cfg.Router.BirthRegion(id) == nil:
		return api.SandboxGone("", "")
	}
	return nil
}

// forOwnerOnly takes the reason why a sandbox has ended, which may quote its console,
// out of an answer to a caller who has neither of its tokens.
func (p *Proxy) forOwnerOnly(r *http.Request, id string, refusal *api.Error) *api.Error {
	if refusal == nil || refusal.SandboxID == "" || strings.HasSuffix(refusal.Message, httpx.PausedReason) {
		return refusal
	}
	isOwner := p.cfg.Tokens.IsAccess(r.Header.Get(api.HeaderAccessToken), id) ||
		p.cfg.Tokens.IsTraffic(r.Header.Get(api.HeaderTrafficToken), id)
	if isOwner {
		return refusal
	}
	return api.SandboxGone(id, "")
}
