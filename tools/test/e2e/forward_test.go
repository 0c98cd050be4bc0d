//go:build e2e

package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"skerry.dev/skerry/proto/api"
)

// serveTCP starts two servers on loopback, which speak first. That of 7001 echoes, and says
// goodbye after its client's end. That of 7002 ends its own direction, and then takes a file.
const serveTCP = `cat >tcp.py <<'END'
import os, shutil, socket, socketserver, threading
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"hello\n")
        while data := self.request.recv(1 << 16):
            self.request.sendall(data)
        self.request.sendall(b"goodbye\n")
class Take(socketserver.StreamRequestHandler):
    def handle(self):
        self.request.shutdown(socket.SHUT_WR)
        with open("taking", "wb") as file:
            shutil.copyfileobj(self.rfile, file)
        os.rename("taking", "taken")
socketserver.TCPServer.request_queue_size = 128
servers = [socketserver.ThreadingTCPServer(("127.0.0.1", port), h) for port, h in ((7001, Echo), (7002, Take))]
if not os.fork():
    for server in servers:
        threading.Thread(target=server.serve_forever).start()
    threading.Event().wait()
END
setsid python3 tcp.py >/dev/null 2>&1`

// forward returns `skerry forward`, and its local addresses.
func (b box) forward(ports ...string) (_ *exec.Cmd, local []string) {
	b.w.Helper()
	cmd := b.w.prepare(append([]string{"forward", "--json", b.SandboxID}, ports...)...)
	stdout, err := cmd.StdoutPipe()
	b.w.check(errors.Join(err, cmd.Start()))
	var opened []struct{ Local string }
	b.w.check(json.NewDecoder(stdout).Decode(&opened))
	for _, o := range opened {
		local = append(local, o.Local)
	}
	return cmd, local
}

func (w world) dialTCP(address string) *net.TCPConn {
	w.Helper()
	conn, err := net.Dial("tcp", address)
	w.check(err)
	w.Cleanup(func() { conn.Close() })
	w.check(conn.SetDeadline(time.Now().Add(waitLimit)))
	return conn.(*net.TCPConn)
}

type halfCloser interface {
	io.ReadWriter
	CloseWrite() error
}

// wantHello reads the greeting of port 7001.
func (w world) wantHello(conn io.Reader) {
	w.Helper()
	greeting := make([]byte, len("hello\n"))
	_, err := io.ReadFull(conn, greeting)
	w.check(err)
	w.equal(string(greeting), "hello\n")
}

// wantEcho goes on with port 7001, to the connection's end.
func (w world) wantEcho(conn halfCloser, size int) {
	w.Helper()
	sent := make([]byte, size)
	rand.Read(sent)
	go func() {
		_, _ = conn.Write(sent) // a failure shows in the answer
		_ = conn.CloseWrite()
	}()
	got, err := io.ReadAll(conn)
	w.check(err)
	w.equal(bytes.Equal(got, append(sent[:size:size], "goodbye\n"...)), true)
}

// behindTLSProxy returns the world as the skerry command sees it through a proxy that ends TLS.
func (w world) behindTLSProxy() world {
	gateway, err := url.Parse(w.url())
	w.check(err)
	server := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(gateway))
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	w.Cleanup(server.Close)
	root := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	proxied := *w.deployment
	proxied.env = maps.Clone(w.env)
	proxied.env["E2B_API_URL"] = server.URL
	proxied.env["SSL_CERT_FILE"] = w.putFile(w.TempDir(), "root.pem", string(root))
	return world{w.T, &proxied}
}

func testForward(w world) {
	b := w.create(options{Location: seattle, Network: api.Network{
		AllowPublicTraffic: new(false), ExposeLocalhostPorts: new(false),
	}})
	b.sh(serveTCP)
	cmd, local := box{b.Sandbox, w.behindTLSProxy()}.forward("0:7001", "0:7002", "0:7003")
	w.contains(local[0], "127.0.0.1:")
	var many []*net.TCPConn
	for range 40 {
		many = append(many, w.dialTCP(local[0]))
	}
	for _, conn := range many {
		w.wantHello(conn)
	}
	w.wantEcho(many[0], 8<<20)
	for _, conn := range many[2:] {
		w.wantEcho(conn, 100)
	}

	upload := w.dialTCP(local[1])
	_, err := upload.Read(make([]byte, 1))
	w.equal(err, io.EOF)
	_, err = upload.Write(make([]byte, 3<<20))
	w.check(errors.Join(err, upload.Close()))
	w.equal(b.sh("until [ -e taken ]; do sleep 0.02; done; stat -c %s taken"), fmt.Sprint(3<<20))

	wantReset := func(conn net.Conn) {
		w.Helper()
		_, err := io.ReadAll(conn)
		w.equal(errors.Is(err, syscall.ECONNRESET), true)
	}
	wantReset(w.dialTCP(local[2]))
	b.pause()
	wantReset(many[1])
	wantReset(w.dialTCP(local[0]))
	b.resume()
	_, err = b.Migrate(w.Context(), "fra")
	w.check(err)
	later := w.dialTCP(local[0])
	w.wantHello(later)
	w.wantEcho(later, 100)

	taken := w.invoke("", "forward", b.SandboxID, strings.TrimPrefix(local[0], "127.0.0.1:")+":80")
	w.equal(taken.code, 1)
	w.contains(taken.stderr, "in use", "0:80")
	open := w.dialTCP(local[0])
	w.wantHello(open)
	w.check(cmd.Process.Signal(syscall.SIGINT))
	w.equal(w.exitCode(cmd), 0)
	wantReset(open)
}

func testDial(w world) {
	b := w.create(options{Offline: true})
	b.sh(serveTCP)
	conn, err := b.Dial(w.Context(), 7001)
	w.check(err)
	defer conn.Close()
	w.wantHello(conn)
	b.fork(1) // which the parent's connections outlast
	w.wantEcho(conn, 1<<20)

	conn, err = b.DialHost(w.Context(), "127.0.0.1", 7001)
	w.check(err)
	defer conn.Close()
	w.wantHello(conn)
	_, err = b.Dial(w.Context(), 7003)
	w.refused(err, http.StatusBadGateway, "port 7003", "nothing listens")
	_, err = b.Dial(w.Context(), 65536)
	w.refused(err, http.StatusBadRequest, "1 to 65535")
	stranger := *b.Sandbox
	stranger.EnvdAccessToken = b.TrafficAccessToken
	_, err = stranger.Dial(w.Context(), 7001)
	w.refused(err, http.StatusUnauthorized)

	w.check(b.Kill(w.Context()))
	if _, err := io.ReadAll(conn); err == nil {
		w.Error("a connection to a sandbox that was killed seems complete")
	}
}
