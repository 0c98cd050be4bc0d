package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"strings"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/transport/relay"
)

// sandboxHost matches PORT-ID.DOMAIN, which SDKs use when they have no sandbox URL.
var sandboxHost = regexp.MustCompile(`^([0-9]{1,5})-([a-z][a-z0-9]{20,35})\.`)

// daemonRoute matches what E2B's daemon and interpreter have, or may come to have.
var daemonRoute = regexp.MustCompile(`^/(envs$|metrics$|init$|files/|contexts/|process\.Process/|filesystem\.Filesystem/)`)

// A target is a port of a sandbox. Either part may be missing.
type target struct{ id, port string }

// targetOf returns false for a request to the control plane.
func targetOf(r *http.Request) (target, bool) {
	if match := sandboxHost.FindStringSubmatch(strings.ToLower(r.Host)); match != nil {
		return target{match[2], match[1]}, true
	}
	t := target{r.Header.Get(api.HeaderSandboxID), r.Header.Get(api.HeaderSandboxPort)}
	return t, api.ServicePort(r.URL.Path) != "" || t.id != "" && (!t.isService() || daemonRoute.MatchString(r.URL.Path))
}

func (t target) isService() bool {
	return t.port == "" || t.port == api.DaemonPort || t.port == api.InterpreterPort
}

// isDialogue reports whether a request's body may be quiet for any time: it is a process's
// input, or for a server in the sandbox to judge.
func isDialogue(r *http.Request) bool {
	t, ok := targetOf(r)
	return ok && (!t.isService() || r.URL.Path == "/process.Process/StreamInput")
}

// distrust keeps a browser from running what a guest sends as a page of ours.
func distrust(w http.ResponseWriter) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "sandbox")
}

// proxy carries a call into a sandbox.
func (g *gateway) proxy(w http.ResponseWriter, r *http.Request, t target) {
	if !t.isService() {
		g.servePort(w, r, t)
		return
	}
	distrust(w)
	if isSigned(r) {
		g.serveSigned(w, r, t.id)
	} else if err := cmp.Or(checkRoute(r), g.checkID(t.id), g.checkTokens(r, t.id)); err != nil {
		err.Write(w)
	} else {
		relay.Serve(w, r, func() *api.Error { return g.forOwnerOnly(r, t.id, g.forwardForOwner(w, r, t.id)) })
	}
}

func checkRoute(r *http.Request) *api.Error {
	switch route := r.URL.Path; {
	case api.ServicePort(route) != "":
		return nil
	case daemonRoute.MatchString(route) && route == path.Clean(route):
		return unsupported(fmt.Sprintf("the route %.100q of a sandbox", route))
	default:
		return api.Errorf(http.StatusNotFound, "a sandbox has no route %.100q", route)
	}
}

func (g *gateway) checkID(id string) *api.Error {
	switch {
	case id == "":
		return badRequest("name the sandbox in the %s header", api.HeaderSandboxID)
	case g.directory.Current().Version == 0:
		return errNoDirectory
	case g.regionOf(id) == nil:
		return api.SandboxGone("", "")
	}
	return nil
}

// forOwnerOnly takes the reason why a sandbox has ended, which may quote its console,
// out of an answer to a caller who has neither of its tokens.
func (g *gateway) forOwnerOnly(r *http.Request, id string, refusal *api.Error) *api.Error {
	if refusal == nil || refusal.SandboxID == "" || strings.HasSuffix(refusal.Message, pausedReason) ||
		g.isToken(r.Header.Get(api.HeaderAccessToken), accessToken, id) || g.isToken(r.Header.Get(api.HeaderTrafficToken), trafficToken, id) {
		return refusal
	}
	return api.SandboxGone(id, "")
}
