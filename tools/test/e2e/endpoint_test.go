//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/protobuf/encoding/protojson"

	"skerry.dev/skerry/gateway/certs/acmetest"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/region/membership/identity"
	skerry "skerry.dev/skerry/sdk/go"
)

// These are on the loopback of the tests' own namespace, and no other test's.
const (
	endpointHost     = "127.0.0.1:8443"
	endpointInternal = "127.0.44.1:7400"
	endpointResolver = "127.0.44.53"

	apiDomain, sandboxDomain = "skerry.test:8443", "boxes.test:8443"
)

var endpointFlags = []string{"--domain=" + apiDomain, "--sandbox-domain=" + sandboxDomain}

// An endpoint is a `skerry serve` that gets its certificates from Pebble.
type endpoint struct {
	world
	ca *acmetest.CA
	// shared sends all names over one connection of HTTP/2, as a browser may.
	shared *http.Client
}

func TestGlobalEndpoint(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("sandboxes need root")
	}
	ca := acmetest.Start(t, acmetest.Options{DNSAddress: endpointResolver + ":53"})
	w := startDeployment(t, "serve", append(endpointFlags,
		"--listen="+endpointHost, "--internal="+endpointInternal, "--pool=1",
		"--acme-email=ops@skerry.test", "--acme-ca="+ca.URL,
		"--acme-ca-bundle="+ca.Server.File, "--acme-resolver="+ca.DNS.Address,
		"--acme-dns-server="+ca.DNS.Address, "--acme-dns-key="+ca.DNS.KeyFile)...)
	w.equal(w.url()+" "+w.env["E2B_DOMAIN"], "https://api."+apiDomain+" "+apiDomain)
	e := endpoint{world: w, ca: ca}
	e.shared = &http.Client{Transport: e.transport(true), Timeout: waitLimit}
	w.client = skerry.New(w.url(), w.env["E2B_API_KEY"], skerry.WithTransport(e.transport(true)))
	run := func(name string, test func(endpoint)) {
		w.run(name, func(w world) { test(endpoint{w, ca, e.shared}) })
	}

	var waiting sync.WaitGroup
	defer waiting.Wait()
	waiting.Go(func() { run("the official SDKs", testSDKsByDomain) })
	run("with only the API's URL", testSDKsByURLAlone)
	run("ports", testPortsOverTLS)
	run("MCP and input", testStreamsOverHTTP2)
	run("two gateways", testTwoGateways)
	run("the console behind a proxy", testConsoleBehindAProxy)
}

func (e endpoint) transport(http2 bool) *http.Transport {
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: e.ca.Roots}, ForceAttemptHTTP2: http2,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", endpointHost) },
	}
	e.Cleanup(transport.CloseIdleConnections)
	return transport
}

// asClient is the start of a command that runs a program on a host which knows the names, and the CA.
func (e endpoint) asClient(args ...string) []string {
	resolvConf := e.putFile(e.TempDir(), "resolv.conf", "nameserver "+endpointResolver+"\n")
	return append([]string{"--mount", "sh", "-c", `mount --bind "$0" /etc/resolv.conf && exec env "$@"`, resolvConf,
		"SSL_CERT_FILE=" + e.ca.RootsFile, "NODE_EXTRA_CA_CERTS=" + e.ca.RootsFile, "env"}, args...)
}

func testSDKsByDomain(e endpoint) {
	byDomain := func(args ...string) string {
		unset := []string{"-uE2B_API_URL", "-uE2B_SANDBOX_URL", "-uE2B_VOLUME_API_URL"}
		return e.exec("unshare", e.asClient(append(unset, args...)...)...)
	}
	e.Log(byDomain(filepath.Join(sdks, "venv", "bin", "python"), "-B", "-m", "pytest", "-q", "endpoint"))
	tap := byDomain("NODE_PATH="+filepath.Join(sdks, "node_modules"),
		"node", "--test-reporter=tap", "endpoint/sdk.test.cjs")
	e.contains(tap, "\nok 1 ", "# fail 0")
}

// send asks for a host on the connection that was made for the API's.
func (e endpoint) send(method, host, path string, body io.Reader, headers ...string) *http.Response {
	e.Helper()
	req, err := http.NewRequestWithContext(e.Context(), method, e.url()+path, body)
	e.check(err)
	req.Host = host
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	resp, err := e.shared.Do(req)
	e.check(err)
	e.equal(resp.Proto, "HTTP/2.0")
	return resp
}

// fetch returns the status, the headers and the body.
func (e endpoint) fetch(method, host, path string, body io.Reader, headers ...string) string {
	e.Helper()
	resp := e.send(method, host, path, body, headers...)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	e.check(err)
	return fmt.Sprint(resp.Status, resp.Header, string(text))
}

func testPortsOverTLS(e endpoint) {
	b := e.create(options{})
	_, err := b.Exec(e.Context(), skerry.CommandOptions{Args: skerry.Bash(serve)}, skerry.Stdio{})
	e.check(err)
	host := "8001-" + b.SandboxID + "." + b.Domain
	get := func(host, path string, headers ...string) string { return e.fetch("GET", host, path, nil, headers...) }

	e.contains(get("api."+apiDomain, "/readyz"), "200 OK")
	e.contains(get(host, "/console"), "GET /console", "X-Forwarded-Proto: https", "Set-Cookie")
	e.contains(get("49983-"+b.SandboxID+"."+sandboxDomain, "/console"), "404", "a sandbox has no route")
	e.contains(get("www."+sandboxDomain, "/console"), "404", "only sandboxes' ports")
	e.contains(get("8001-"+b.SandboxID+"."+apiDomain, "/"), "404", "use "+host)
	onOurs := get("api."+apiDomain, "/console", "E2b-Sandbox-Id: "+b.SandboxID, "E2b-Sandbox-Port: 8001")
	e.contains(onOurs, "GET /console", "Content-Security-Policy:[sandbox]", "Cache-Control:[no-store]")
	e.lacks(onOurs, "Set-Cookie")

	data, _ := io.ReadAll(noise(5 << 20))
	e.contains(e.fetch("PUT", host, "/", strings.NewReader(string(data))), noiseSum(5<<20))
	e.contains(e.fetch("PUT", "8009-"+b.SandboxID+"."+b.Domain, "/", noise(5<<20)), "502", "not open")

	events := e.send("GET", host, "/events", nil)
	defer events.Body.Close()
	lines := bufio.NewReader(events.Body)
	wantLine := func(want string) {
		e.Helper()
		line, _ := lines.ReadString('\n')
		e.equal(line, want)
	}
	wantLine("data: first\n")
	get(host, "/proceed")
	wantLine("data: second\n")

	// As a browser does, a client that offers HTTP/2 opens a WebSocket on another connection.
	req, err := http.NewRequestWithContext(e.Context(), "GET", "https://"+host, nil)
	e.check(err)
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	socket, err := e.transport(true).RoundTrip(req)
	e.check(err)
	defer socket.Body.Close()
	lines = bufio.NewReader(socket.Body)
	wantLine("welcome\n")
	fmt.Fprintln(socket.Body.(io.Writer), "over tls")
	wantLine("OVER TLS\n")
}

// withHeader is a transport that adds one.
type withHeader struct {
	http.RoundTripper
	name, value string
}

func (h withHeader) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(h.name, h.value)
	return h.RoundTripper.RoundTrip(r)
}

func testStreamsOverHTTP2(e endpoint) {
	agent := &http.Client{Transport: withHeader{e.transport(true), api.HeaderAPIKey, e.env["E2B_API_KEY"]}}
	overHTTP := &mcp.StreamableClientTransport{Endpoint: e.url() + "/mcp", HTTPClient: agent}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(e.Context(), overHTTP, nil)
	e.check(err)
	defer session.Close()
	result, err := session.CallTool(e.Context(), &mcp.CallToolParams{
		Name:      "run_code",
		Arguments: map[string]any{"code": "6 * 7"},
	})
	e.check(err)
	e.contains(fmt.Sprint(result.Content[len(result.Content)-1]), "result:\n42")

	b := e.create(options{})
	command, err := b.StartCommand(e.Context(), skerry.CommandOptions{Args: []string{"head", "-n1"}, Stdin: true})
	e.check(err)
	owner := &http.Client{Transport: withHeader{e.transport(true), api.HeaderAccessToken, b.EnvdAccessToken}}
	input, err := processpb.NewProcessClient(owner, "https://49983-"+b.SandboxID+"."+b.Domain).StreamInput(e.Context())
	e.check(err)
	for _, text := range []string{
		fmt.Sprintf(`{"start": {"process": {"pid": %d}}}`, command.PID),
		`{"data": {"input": {"stdin": "c3RyZWFtZWQK"}}}`,
	} {
		var message processpb.StreamInputRequest
		e.check(protojson.Unmarshal([]byte(text), &message))
		e.check(input.Send(&message))
	}
	var output strings.Builder
	_, err = command.Wait(e.Context(), &output, io.Discard)
	e.check(err)
	e.equal(output.String(), "streamed\n")
	_, err = input.CloseAndReceive()
	e.check(err)
}

// startOther runs a gateway with no TLS beside the endpoint's, and returns the world as seen through it.
func (e endpoint) startOther(address string, flags ...string) (world, *exec.Cmd) {
	scheduler, err := identity.Load(identity.Dir(filepath.Join(e.dir, "scheduler")), identity.Scheduler)
	e.check(err)
	dir := e.TempDir()
	e.skerry("credentials", "issue", "gateway", "other", "--authority", filepath.Join(e.dir, "authority"), "--dir", dir)
	args := []string{"gateway", "--dir", dir, "--listen", address, "--federation", scheduler.Name + "=" + endpointInternal}
	cmd := exec.Command(program, slices.Concat(args, endpointFlags, flags)...)
	e.check(cmd.Start())
	e.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	other := world{e.T, &deployment{env: maps.Clone(e.env), client: skerry.New("http://"+address, e.env["E2B_API_KEY"])}}
	other.env["E2B_API_URL"] = "http://" + address
	e.eventually("the other gateway is ready", func() bool { return other.answers("/readyz?regions=1") })
	return other, cmd
}

func (w world) answers(path string) bool {
	resp, err := http.Get(w.url() + path)
	if err == nil {
		resp.Body.Close()
	}
	return err == nil && resp.StatusCode == http.StatusOK
}

func testTwoGateways(e endpoint) {
	other, process := e.startOther("127.0.44.2:3000", "--drain-delay=2s", "--drain-timeout=1h")
	e.contains(other.http("GET", "/readyz?regions=2", "").body, "503", "fewer than 2")

	// This asks one gateway for the build, which sends the files to the other by its public URL.
	archive := e.putFile(e.TempDir(), "root.tar", string(e.tarOf(append(e.busyBox(), "note=built")...)))
	build := e.asClient("E2B_API_URL="+other.url(), program, "template", "build", "across", "--archive", archive)
	e.exec("unshare", build...)
	var first box
	e.eventually("the first gateway knows the template", func() bool {
		var err error
		first, err = e.tryCreate(options{Template: "across", IdempotencyKey: "once"})
		return err == nil
	})
	again := other.create(options{Template: "across", IdempotencyKey: "once"})
	e.equal(again.SandboxID+again.EnvdAccessToken, first.SandboxID+first.EnvdAccessToken)
	readNote := e.asClient(program, "sandbox", "exec", first.SandboxID, "--", "cat", "/note")
	e.equal(e.exec("unshare", readNote...), "built")
	withoutCA := e.asClient("SSL_CERT_FILE=", program, "sandbox", "list")
	untrusting, _ := e.command(e.Context(), "unshare", withoutCA...).CombinedOutput()
	e.contains(string(untrusting), "unknown authority", "SSL_CERT_FILE")

	// A route that one gateway has cached is out of date once the other has been at work.
	first.pause()
	first.resume()
	e.contains(other.http("GET", signedPath(again, "/note"), "").body, "built")

	command, err := again.StartCommand(e.Context(), skerry.CommandOptions{
		Args: []string{"sh", "-c", "until [ -e go ]; do sleep 0.1; done; echo outlasted"},
	})
	e.check(err)
	e.check(process.Process.Signal(syscall.SIGTERM))
	e.eventually("it is not ready", func() bool { return !other.answers("/readyz") })
	e.equal(other.answers("/healthz"), true)
	e.eventually("it takes no connections", func() bool { return !other.answers("/healthz") })
	e.check(first.WriteFile(e.Context(), "go", nil))
	var output strings.Builder
	_, err = command.Wait(e.Context(), &output, io.Discard)
	e.check(err)
	e.equal(output.String(), "outlasted\n")
	e.check(process.Wait())
}
