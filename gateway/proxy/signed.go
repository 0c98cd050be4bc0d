package proxy

import (
	"net/http"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/transport/relay"
)

func isSigned(r *http.Request) bool {
	return r.URL.Path == "/files" && r.Header.Get(api.HeaderAccessToken) == "" && r.URL.Query().Has("signature")
}

// serveSigned serves a signed URL. id is empty if the URL names no sandbox.
func (p *Proxy) serveSigned(w http.ResponseWriter, r *http.Request, id string) {
	// The URL is the whole credential, so any page may use it.
	w.Header().Set("Access-Control-Allow-Origin", "*")
	if r.Method == http.MethodOptions {
		w.Header().Set("Access-Control-Allow-Headers", "*")
		w.WriteHeader(http.StatusNoContent)
		return
	}
	id, refusal := p.signerOf(r, id)
	if refusal != nil {
		refusal.Write(w)
		return
	}
	r.Header.Del("Authorization") // it would name a user who was not signed for
	relay.Serve(w, r, func() *api.Error { return p.forOwnerOnly(r, id, p.Forward(w, r, id)) })
}

// signerOf returns the ID of the sandbox whose token has signed a URL.
func (p *Proxy) signerOf(r *http.Request, named string) (string, *api.Error) {
	signature, refusal := auth.ReadSignature(r)
	if refusal != nil {
		return "", refusal
	}
	if named == "" {
		return p.signers.find(r.Context(), signature)
	}
	if p.isName(named) {
		return p.findNamedSigner(r, named, signature)
	}
	if refusal := p.checkID(named); refusal != nil {
		return "", refusal
	}
	if !p.cfg.Tokens.HasSigned(named, signature) {
		return "", api.Errorf(http.StatusUnauthorized, "the signature is not this sandbox's, for this path, user and method")
	}
	return named, nil
}
