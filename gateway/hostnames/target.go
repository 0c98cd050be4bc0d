// Package hostnames knows the names under which clients reach the gateway: which requests are
// for a sandbox, which hosts may be used for what, and which domain a reply gives to an SDK.
package hostnames

import (
	"net/http"
	"regexp"
	"strings"

	"skerry.dev/skerry/proto/api"
)

// sandboxHost matches PORT-ID.DOMAIN, which SDKs use when they have no sandbox URL.
var sandboxHost = regexp.MustCompile(`^([0-9]{1,5})-([a-z][a-z0-9]{20,35})\.`)

// namedHost matches PORT-NAME.DOMAIN, which E2B's JavaScript SDK uses after it has connected by name.
var namedHost = regexp.MustCompile(`^([0-9]{1,5})-([a-z0-9][a-z0-9_-]*)\.`)

// daemonRoute matches what E2B's daemon and interpreter have, or may come to have.
var daemonRoute = regexp.MustCompile(
	`^/(envs$|metrics$|init$|files/|contexts/|process\.Process/|filesystem\.Filesystem/)`)

// PortVariable stands for a sandbox's port in the host that its servers are shown.
const PortVariable = "${PORT}"

// A Target is a port of a sandbox. Either part may be missing, and a name may stand for the ID.
type Target struct{ ID, Port string }

// TargetOf returns what a request is for, or false if that is the control plane.
func TargetOf(r *http.Request) (Target, bool) {
	if match := matchHost(r); match != nil {
		return Target{ID: match[2], Port: match[1]}, true
	}
	t := Target{ID: r.Header.Get(api.HeaderSandboxID), Port: r.Header.Get(api.HeaderSandboxPort)}
	if api.ServicePort(r.URL.Path) != "" {
		return t, true
	}
	return t, t.ID != "" && (!t.IsService() || IsDaemonRoute(r.URL.Path))
}

// matchHost returns the first label of a sandbox's host with its dot, the port and the sandbox, or else
// nil. The API's own host may look like PORT-NAME.DOMAIN, so that form needs another sign too.
func matchHost(r *http.Request) []string {
	host := strings.ToLower(r.Host)
	if match := sandboxHost.FindStringSubmatch(host); match != nil {
		return match
	}
	match := namedHost.FindStringSubmatch(host)
	if match != nil && (Target{Port: match[1]}.IsService() || r.Header.Get(api.HeaderTrafficToken) != "") {
		return match
	}
	return nil
}

// IsService reports whether the target is the guest's daemon or interpreter, and not a
// server of the user's.
func (t Target) IsService() bool {
	return t.Port == "" || t.Port == api.DaemonPort || t.Port == api.InterpreterPort
}

// NamesSandbox reports whether a host has the form PORT-ID.DOMAIN.
func NamesSandbox(host string) bool { return sandboxHost.MatchString(strings.ToLower(host)) }

// IsDaemonRoute reports whether E2B's daemon or interpreter has a path, or may come to have it.
func IsDaemonRoute(path string) bool { return daemonRoute.MatchString(path) }
