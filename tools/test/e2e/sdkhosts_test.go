//go:build e2e

package e2e

import (
	"net/url"
	"path/filepath"
	"slices"
)

// byURLAlone has the arguments of env that run each of E2B's SDKs with only the API's URL and key.
func byURLAlone() [][]string {
	unset := []string{"-uE2B_SANDBOX_URL", "-uE2B_VOLUME_API_URL", "-uE2B_DOMAIN"}
	return [][]string{
		slices.Concat(unset, []string{filepath.Join(sdks, "venv", "bin", "python"), "-B", "probes/hosts.py"}),
		slices.Concat(unset, []string{"NODE_PATH=" + filepath.Join(sdks, "node_modules"), "node", "probes/hosts.cjs"}),
	}
}

func (w world) wantProbed(output, sandboxes, volumes, outcome string) {
	w.Helper()
	w.Log(output)
	for _, reply := range []string{"create", "fork", "resume"} {
		w.contains(output, reply+" https://49983-ID."+sandboxes+" "+outcome)
	}
	w.contains(output, "volume https://api."+volumes+" "+outcome, "volume-again https://api."+volumes+" "+outcome)
	w.lacks(output, "e2b.app")
}

// The SDKs speak only TLS to a domain, so without it they can only fail.
func testSDKsStayAwayFromE2B(w world) {
	gateway, err := url.Parse(w.url())
	w.check(err)
	for _, args := range byURLAlone() {
		w.wantProbed(w.exec("env", args...), "localhost:"+gateway.Port(), "set-e2b-volume-api-url.invalid", "failed")
	}
}

func testSDKsByURLAlone(e endpoint) {
	for _, args := range byURLAlone() {
		e.wantProbed(e.exec("unshare", e.asClient(args...)...), sandboxDomain, apiDomain, "worked")
	}
}
