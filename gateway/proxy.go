package gateway

import (
	"net/http"
	"regexp"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/relay"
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

// distrust keeps a browser from running what a guest sends as a page of ours.
func distrust(w http.ResponseWriter) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "sandbox")
}

// proxy carries a call into a sandbox.
func (g *gateway) proxy(w http.ResponseWriter, r *http.Request, t target) {
	distrust(w)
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
