//go:build e2e

package e2e

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httputil"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
)

// makePackages builds a git repository, and one package each for pip, npm and apt.
const makePackages = `
	git init -q -b main work && cd work && head -c 300000 /dev/urandom >blob && echo cloned >README
	git add . && git -c user.name=test -c user.email=test@example.test commit -qm first && cd ..
	git clone -q --bare work repo.git && git -C repo.git config http.receivepack true

	mkdir -p www/simple/tiny wheel/tiny-1.0.dist-info && cd wheel && echo 'print("from pip")' >tiny.py
	printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n' >tiny-1.0.dist-info/METADATA
	printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >tiny-1.0.dist-info/WHEEL
	touch tiny-1.0.dist-info/RECORD && python3 -m zipfile -c ../www/simple/tiny/tiny-1.0-py3-none-any.whl * && cd ..

	mkdir -p www/npm package && echo 'console.log("from npm")' >package/index.js
	echo '{"name": "tiny", "version": "1.0.0"}' >package/package.json && tar czf www/npm/tiny.tgz package
	echo '{"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
		{"name": "tiny", "version": "1.0.0", "dist": {"tarball": "https://mirror.test/npm/tiny.tgz"}}}}' >www/npm/tiny

	mkdir -p www/apt deb/DEBIAN deb/opt && echo 'from apt' >deb/opt/tiny
	printf 'Package: tiny\nVersion: 1.0\nArchitecture: all\nMaintainer: test\nDescription: test\n' >deb/DEBIAN/control
	dpkg-deb -Zgzip -b deb www/apt/tiny.deb >/dev/null && cd www/apt
	(cat ../../deb/DEBIAN/control; echo "Filename: ./tiny.deb"; echo "Size: $(wc -c <tiny.deb)"
		echo "SHA256: $(sha256sum <tiny.deb | cut -c-64)") >Packages
`

func (n *internet) addSites() {
	build := exec.Command("sh", "-ec", "umask 022"+makePackages)
	build.Dir = n.dir
	if output, err := build.CombinedOutput(); err != nil {
		n.t.Fatalf("%v: %s", err, output)
	}
	git, err := exec.LookPath("git")
	n.check(err)
	backend := &cgi.Handler{
		Path: git,
		Args: []string{"http-backend"},
		Env:  []string{"GIT_PROJECT_ROOT=" + n.dir, "GIT_HTTP_EXPORT_ALL=1"},
	}
	n.routes.HandleFunc("/repo.git/", func(w http.ResponseWriter, r *http.Request) {
		if r.Host == "api.test" && r.Header.Get("Authorization") == "" {
			http.Error(w, "this repository is private", http.StatusForbidden)
			return
		}
		body, _ := io.ReadAll(r.Body) // CGI has no chunks
		r.Body = io.NopCloser(bytes.NewReader(body))
		r.ContentLength = int64(len(body))
		r.TransferEncoding = nil
		backend.ServeHTTP(w, r)
	})
	files := http.FileServer(http.Dir(filepath.Join(n.dir, "www")))
	for _, folder := range []string{"/simple/", "/npm/", "/apt/"} {
		n.routes.Handle(folder, files)
	}
	n.routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, r.Host, "at", r.Context().Value(http.LocalAddrContextKey))
	})
	n.routes.HandleFunc("/headers", func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(r.Header)
	})
	n.routes.HandleFunc("/sum", func(w http.ResponseWriter, r *http.Request) {
		sum := sha256.New()
		_, _ = io.Copy(sum, r.Body)
		fmt.Fprintf(w, "%x %s %s\n", sum.Sum(nil), r.Header.Get("Content-Encoding"), r.URL.RawQuery)
	})
	n.routes.HandleFunc("/noise", func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.ParseInt(r.URL.RawQuery, 10, 64)
		w.Header().Set("Content-Encoding", "gzip") // which it is not, and nobody on the way may mind
		_, _ = io.Copy(w, noise(size))
	})
	n.routes.HandleFunc("/redirect", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "https://other.test/landed", http.StatusFound)
	})
	n.routes.HandleFunc("/socket", func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Yes\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, conn)
		}
	})
	// The stream goes on only once the client has acted on its first event.
	next := make(chan struct{})
	n.routes.HandleFunc("/next", func(http.ResponseWriter, *http.Request) { next <- struct{}{} })
	n.routes.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: first\n\n")
		w.(http.Flusher).Flush()
		select {
		case <-next:
			fmt.Fprint(w, "data: second\n\n")
		case <-r.Context().Done():
		}
	})
}

// The ports of serveProxies, and what they take.
const (
	httpProxyPort = 3128
	socksPort     = 1080 // and with TLS, the next
	proxyLogin    = "ada:open-sesame"
)

// serveProxies starts an HTTP proxy and a SOCKS5 proxy. They know the zone themselves.
func (n *internet) serveProxies() {
	dial := func(address string) (conn net.Conn, err error) {
		if host, port, _ := net.SplitHostPort(address); addressOf(host) != nil {
			address = net.JoinHostPort(addressOf(host).String(), port)
		}
		err = n.ns.Do(func() error {
			conn, err = net.Dial("tcp", address)
			return err
		})
		return conn, err
	}
	join := func(client net.Conn, from io.Reader, address, success string) {
		if server, err := dial(address); err == nil {
			defer server.Close()
			fmt.Fprint(client, success)
			var both sync.WaitGroup
			both.Go(func() { _, _ = io.Copy(server, from); _ = server.(*net.TCPConn).CloseWrite() })
			_, _ = io.Copy(client, server)
			client.Close()
			both.Wait()
		}
	}
	n.serveTCP(httpProxyPort, func(conn net.Conn) {
		buffered := bufio.NewReader(conn)
		req, err := http.ReadRequest(buffered)
		if err != nil {
			return
		}
		login := &http.Request{Header: http.Header{"Authorization": req.Header["Proxy-Authorization"]}}
		user, password, _ := login.BasicAuth()
		n.record("proxy %s %s", req.Method, req.RequestURI)
		switch {
		case user+":"+password != proxyLogin:
			fmt.Fprint(conn, "HTTP/1.1 407 No\r\n\r\n")
		case req.Method == http.MethodConnect:
			join(conn, buffered, req.Host, "HTTP/1.1 200 OK\r\n\r\n")
		default:
			req.Header.Set("Connection", "close")
			req.RequestURI = ""
			head, _ := httputil.DumpRequest(req, false)
			join(conn, bytes.NewReader(head), req.URL.Hostname()+":80", "")
		}
	})
	socks := func(conn net.Conn) {
		read := func(length int) []byte {
			data := make([]byte, length)
			_, _ = io.ReadFull(conn, data)
			return data
		}
		text := func() string { return string(read(int(read(1)[0]))) }
		read(1)
		text() // the methods
		fmt.Fprint(conn, "\x05\x02")
		read(1)
		if text()+":"+text() != proxyLogin {
			fmt.Fprint(conn, "\x01\x01")
			return
		}
		fmt.Fprint(conn, "\x01\x00")
		var host string
		if read(4)[3] == 1 {
			host = net.IP(read(4)).String()
		} else {
			host = text()
		}
		address := fmt.Sprintf("%s:%d", host, binary.BigEndian.Uint16(read(2)))
		n.record("socks %s", address)
		join(conn, conn, address, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
	}
	n.serveTCP(socksPort, socks)
	n.serveTCP(socksPort+1, func(conn net.Conn) { socks(tls.Server(conn, n.tlsConfig())) })
}
