//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"skerry.dev/skerry/proto/api"
)

// serve starts servers that show the requests they get: on 127.0.0.1:8001, [::1]:8002,
// every address at 8003, and with TLS at 8004.
const serve = `cat >server.py <<'END'
import hashlib, http.server, os, socket, ssl, threading
proceed = threading.Event()
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if self.headers["Upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 Yes\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nwelcome\n")
            for line in self.rfile:
                self.wfile.write(line.upper())
        elif self.path == "/events":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
                             b"Connection: close\r\n\r\ndata: first\n")
            proceed.wait()
            self.wfile.write(b"data: second\n")
        else:
            if self.path == "/proceed":
                proceed.set()
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            text = f"{self.requestline}\n{self.headers}{hashlib.sha256(body).hexdigest()}  -".encode()
            self.wfile.write(b"HTTP/1.1 200 OK\r\nSet-Cookie: a=b\r\nSkerry-Gone: ended\r\n"
                             b"Content-Length: %d\r\n\r\n%s" % (len(text), text))
            return
        self.close_connection = True
    do_PUT = do_GET
class Six(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6
Four = http.server.ThreadingHTTPServer
servers = [Four(("127.0.0.1", 8001), Handler), Six(("::1", 8002), Handler),
           Four(("", 8003), Handler), Four(("", 8004), Handler)]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("server.pem")
servers[3].socket = context.wrap_socket(servers[3].socket, server_side=True)
if not os.fork():
    for server in servers:
        threading.Thread(target=server.serve_forever).start()
    threading.Event().wait()
END
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x \
    -keyout server.pem -out server.pem 2>/dev/null
setsid python3 server.py >/dev/null 2>&1`

func (b box) host(port int) string { return fmt.Sprintf("%d-%s.sandboxes.test", port, b.SandboxID) }

// open sends a request to one of the sandbox's ports, by its host name.
func (b box) open(method string, port int, path string, body io.Reader, headers ...string) *http.Response {
	b.w.Helper()
	ctx, cancel := context.WithTimeout(b.w.Context(), waitLimit)
	b.w.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, method, b.w.url()+path, body)
	b.w.check(err)
	req.Host = b.host(port)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	resp, err := http.DefaultClient.Do(req)
	b.w.check(err)
	return resp
}

// visit returns the status, and then the body.
func (b box) visit(port int, path string, headers ...string) string {
	b.w.Helper()
	resp := b.open(http.MethodGet, port, path, nil, headers...)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	b.w.check(err)
	return fmt.Sprint(resp.StatusCode, " ", string(text))
}

func testPorts(w online) {
	b := w.create(options{Offline: true, Network: api.Network{HTTPSPorts: []uint32{8004, 8003}}})
	b.sh(serve)
	// Routes that are the daemon's on its own port are not on these.
	w.contains(b.visit(8001, "/files/a%2Fb//../c?d;e", "Cookie: c=d", "X-API-Key: the app's own"),
		"200 GET /files/a%2Fb//../c?d;e", "Host: "+b.host(8001), "Cookie: c=d", "the app's own", "X-Forwarded-For: 127.0.0.1")
	w.contains(b.visit(8002, "/health")+b.visit(8004, "/secure"), "200 GET /health", "200 GET /secure")
	w.contains(b.visit(8003, "/"), "502", "does not speak TLS")
	w.contains(b.visit(8009, "/"), "502", "port 8009 is not open")
	w.contains(b.visit(49900, "/health"), "502", "cannot be reached")
	w.contains(b.visit(0, "/"), "400")

	routed := w.http("GET", "/sandboxes", "", "E2b-Sandbox-Id: "+b.SandboxID,
		"E2b-Sandbox-Port: 8001", "X-Access-Token: "+b.EnvdAccessToken)
	w.contains(routed.body, "GET /sandboxes")
	w.lacks(routed.body+routed.header.Get("Set-Cookie"), w.env["E2B_API_KEY"], b.EnvdAccessToken, "a=b")

	data, _ := io.ReadAll(noise(5 << 20))
	upload := b.open(http.MethodPut, 8001, "/", strings.NewReader(string(data)))
	defer upload.Body.Close()
	text, _ := io.ReadAll(upload.Body)
	w.contains(string(text)+upload.Header.Get("Set-Cookie"), noiseSum(5<<20), "a=b")

	events := b.open(http.MethodGet, 8001, "/events", nil)
	defer events.Body.Close()
	lines := bufio.NewReader(events.Body)
	wantLine := func(want string) {
		w.Helper()
		line, _ := lines.ReadString('\n')
		w.equal(line, want)
	}
	wantLine("data: first\n")
	b.visit(8001, "/proceed")
	wantLine("data: second\n")

	socket := b.open(http.MethodGet, 8001, "/", nil, "Connection: Upgrade", "Upgrade: websocket")
	defer socket.Body.Close()
	lines = bufio.NewReader(socket.Body)
	wantLine("welcome\n")
	b.snapshot()
	fmt.Fprintln(socket.Body.(io.Writer), "through a snapshot")
	wantLine("THROUGH A SNAPSHOT\n")
	b.pause()
	wantLine("")
	w.contains(b.visit(8001, "/"), "502", "paused")
	w.contains(b.resume().visit(8001, "/"), "200")
	w.check(b.Kill(w.Context()))
	w.equal(b.visit(8001, "/"), `502 {"code":502,"message":"The sandbox was not found","sandboxId":"`+b.SandboxID+`"}`)
}

func testPrivatePorts(w online) {
	b := w.create(options{AutoPause: true, AutoResume: true, Network: api.Network{
		AllowPublicTraffic: new(false), ExposeLocalhostPorts: new(false), MaskRequestHost: "app.test:${PORT}",
	}})
	b.sh(serve)
	child := b.fork(1)[0]
	token := api.HeaderTrafficToken + ": " + b.TrafficAccessToken
	w.contains(child.visit(8003, "/")+child.visit(8003, "/", token), "403 ")
	w.lacks(child.visit(8003, "/", token), "GET")
	w.contains(b.visit(8001, "/", token), "502", "not open")

	b.pause()
	w.contains(b.visit(8003, "/"), "403", "trafficAccessToken")
	w.equal(b.state(), api.StatePaused)
	shown := b.visit(8003, "/", token)
	w.contains(shown, "200", "Host: app.test:8003")
	w.lacks(shown, b.TrafficAccessToken)

	// However many strangers hold its ports, its owner gets in.
	refused := false
	for i := 0; i < 300 && !refused; i++ {
		conn, err := net.Dial("tcp", strings.TrimPrefix(w.url(), "http://"))
		w.check(err)
		defer conn.Close()
		fmt.Fprintf(conn, "GET /events HTTP/1.1\r\nHost: %s\r\n%s\r\n\r\n", b.host(8003), token)
		status, _ := bufio.NewReader(conn).ReadString('\n')
		refused = strings.Contains(status, "429")
	}
	w.equal(refused, true)
	w.equal(b.sh("echo in"), "in")

	// An answer that has no length must not seem whole when its sandbox ends.
	events := child.open(http.MethodGet, 8003, "/events", nil, api.HeaderTrafficToken+": "+child.TrafficAccessToken)
	defer events.Body.Close()
	w.check(child.Kill(w.Context()))
	if text, err := io.ReadAll(events.Body); err == nil {
		w.Errorf("the stream ended cleanly, after %q", text)
	}
}
