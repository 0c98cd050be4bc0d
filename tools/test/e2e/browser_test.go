//go:build e2e

package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"

	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/proto/api"
)

// The browsers' commands.
const (
	chromium = "chromium"
	firefox  = "firefox-esr"
)

// browse runs a file of tests in a browser, which reaches the gateway at an origin on loopback and nothing else.
func (w world) browse(browser, file, origin string, scene any) {
	w.Helper()
	path, err := exec.LookPath(browser)
	if err != nil {
		w.Skipf("NOT run: %s is not on PATH", browser)
	}
	text, err := json.Marshal(scene)
	w.check(err)
	gateway, err := url.Parse(origin)
	w.check(err)
	// Chromium drops its requests whenever a network device comes or goes, and other tests add some.
	quiet, err := netns.New()
	w.check(err)
	defer quiet.Close()
	forwardFrom(w.T, quiet, gateway.Host, gateway.Host)
	output := w.exec("nsenter", "--net="+quiet.Path(),
		"env", "NODE_PATH="+filepath.Join(repo, ".tools", "console", "node_modules"),
		"BROWSER="+path, "E2B_API_URL="+origin, "SCENE="+string(text),
		"node", "--test-reporter=tap", filepath.Join("browser", file))
	w.contains(output, "\nok 1 ", "# fail 0")
	if os.Getenv("SKERRY_TEST_SCREENSHOTS") != "" {
		w.Log(output)
	}
}

// A roundRobin is a proxy that sends each request to the next gateway, and to another if that one is gone.
type roundRobin struct {
	gateways [2]string
	turn     atomic.Int64
	served   [2]atomic.Int64
}

func (p *roundRobin) RoundTrip(r *http.Request) (resp *http.Response, err error) {
	first := int(p.turn.Add(1))
	for i := range p.gateways {
		next := (first + i) % len(p.gateways)
		attempt := r.Clone(r.Context())
		attempt.URL.Scheme = "http"
		attempt.URL.Host = p.gateways[next]
		if resp, err = http.DefaultTransport.RoundTrip(attempt); err == nil {
			p.served[next].Add(1)
			break
		}
	}
	return resp, err
}

// testConsoleBehindAProxy has two gateways behind a proxy that ends TLS. The browser stops one of them.
func testConsoleBehindAProxy(e endpoint) {
	in := func(w world, browser string, gateways [2]string) {
		_, stopped := endpoint{w, e.ca, e.shared}.startOther(gateways[0])
		other, _ := endpoint{w, e.ca, e.shared}.startOther(gateways[1])
		balancer := &roundRobin{gateways: gateways}
		proxy := httptest.NewUnstartedServer(&httputil.ReverseProxy{
			Rewrite:   func(r *httputil.ProxyRequest) { r.SetXForwarded() },
			Transport: balancer,
		})
		proxy.EnableHTTP2 = true
		proxy.StartTLS()
		defer proxy.Close()

		b := other.create(options{Template: api.TemplateBase, Metadata: map[string]string{"note": hostile}})
		scene := map[string]any{"Sandbox": b.SandboxID, "Hostile": hostile, "GatewayPID": stopped.Process.Pid}
		w.browse(browser, "proxy.test.cjs", proxy.URL, scene)
		w.equal(balancer.served[0].Load() > 0 && balancer.served[1].Load() > 0, true)
	}
	e.run("in Chromium", func(w world) { in(w, chromium, [2]string{"127.0.44.3:3000", "127.0.44.4:3000"}) })
	e.run("in Firefox", func(w world) {
		long(w.T)
		in(w, firefox, [2]string{"127.0.44.5:3000", "127.0.44.6:3000"})
	})
}

// testEgressInTheConsole has one connection that the policy refuses, and one that its host does.
func testEgressInTheConsole(w online) {
	b := w.create(allowOnly(otherAddr))
	b.banner(evilAddr)
	b.sh("head -1 </dev/tcp/" + otherAddr + "/2223") // nothing listens there
	scene := map[string]string{"Sandbox": b.SandboxID, "Denied": evilAddr, "Closed": otherAddr}
	w.browse(chromium, "egress.test.cjs", w.url(), scene)
}
