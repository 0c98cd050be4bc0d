package proxy

import (
	"net/http"
	"strings"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/proto/api"
)

// A call into a sandbox has no tenant, so a name alone leads nowhere. Its token or its signature says
// which sandbox is meant, and the name is only checked against that. Nothing is asked of the federation.

// isName reports whether a request calls its sandbox by something that can only be a name.
func (p *Proxy) isName(text string) bool {
	return p.cfg.Router.BirthRegion(text) == nil && api.CheckName(text) == nil && p.cfg.Directory().Version != 0
}

// findNamed returns the ID of the sandbox whose token a request has.
func (p *Proxy) findNamed(r *http.Request, name string) (string, *api.Error) {
	id := p.cfg.Tokens.IDInToken(r)
	if id == "" {
		return "", api.SandboxGone("", "a name stands for an ID only together with that sandbox's token")
	}
	return id, p.checkName(r, id, name)
}

// findNamedSigner returns the ID of the sandbox that has signed a URL.
func (p *Proxy) findNamedSigner(r *http.Request, name string, signature auth.Signature) (string, *api.Error) {
	id, refusal := p.signers.find(r.Context(), signature)
	if refusal != nil {
		return "", refusal
	}
	return id, p.forOwnerOnly(r, id, p.checkName(r, id, name))
}

func (p *Proxy) checkName(r *http.Request, id, name string) *api.Error {
	if refusal := p.checkID(id); refusal != nil {
		return refusal
	}
	route, refusal := p.cfg.Router.FindRoute(r.Context(), id)
	if refusal != nil {
		return refusal
	}
	if !strings.EqualFold(route.Name, name) { // a host name has no case
		return api.Errorf(http.StatusUnauthorized, "the token or signature is not that of a sandbox named %q", name)
	}
	return nil
}
