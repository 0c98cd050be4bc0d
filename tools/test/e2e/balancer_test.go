//go:build e2e

package e2e

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"time"

	"skerry.dev/skerry/gateway/front"
)

// startBalancer passes connections on, and cuts one whose server is silent for too long.
func (w world) startBalancer(server string, idle time.Duration) (url string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.check(err)
	w.Cleanup(func() { listener.Close() })
	carry := func(client net.Conn) {
		defer client.Close()
		upstream, err := net.Dial("tcp", server)
		if err != nil {
			return
		}
		defer upstream.Close()
		go func() { _, _ = io.Copy(upstream, client) }()
		for err == nil {
			_ = upstream.SetReadDeadline(time.Now().Add(idle))
			_, err = io.CopyN(client, upstream, 1)
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go carry(client)
		}
	}()
	return "http://" + listener.Addr().String()
}

func testSlowCallsBehindABalancer(w world) {
	const idle = 2 * time.Second
	gateway, err := url.Parse(w.url())
	w.check(err)
	slow := httptest.NewServer(front.KeepAlive(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(idle + idle/2)
		httputil.NewSingleHostReverseProxy(gateway).ServeHTTP(w, r)
	}), idle/20))
	defer slow.Close()
	balancer := "E2B_API_URL=" + w.startBalancer(slow.Listener.Addr().String(), idle)

	id := w.create(options{}).SandboxID
	w.contains(w.exec("env", balancer, filepath.Join(sdks, "venv", "bin", "python"), "-B", "probes/slow.py", id),
		"None '"+id+"' SandboxNotFoundException(")
	w.contains(w.exec("env", balancer, "NODE_PATH="+filepath.Join(sdks, "node_modules"), "node", "probes/slow.cjs", id),
		"undefined "+id+" SandboxNotFoundError")
}
