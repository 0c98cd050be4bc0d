//go:build e2e

package e2e

import (
	"skerry.dev/skerry/proto/guestpb"
	skerry "skerry.dev/skerry/sdk/go"
)

// useOwnAddress leaves a process with sockets that are bound and connected to the sandbox's own
// address. Its HTTP server, which is bound there too, answers by using each of them.
const useOwnAddress = `cat >own.py <<'END'
import http.server, os, socket, sys
own = sys.argv[1]
pairs = []
for listener in socket.create_server((own, 7001)), socket.create_server(("", 7002)):
    client = socket.create_connection((own, listener.getsockname()[1]))
    pairs.append((client, listener.accept()[0]))
datagrams = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(2)]
datagrams[0].bind((own, 7003))
datagrams[1].connect((own, 7003))
datagrams[0].connect(datagrams[1].getsockname())
pairs.append(datagrams)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        heard = b""
        for a, b in pairs:
            a.send(b".")
            b.send(b.recv(1))
            heard += a.recv(1)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + heard)
server = http.server.HTTPServer((own, 8000), Handler, bind_and_activate=False)
server.socket = socket.create_server((own, 8000))
if not os.fork():
    server.serve_forever()
END
setsid python3 own.py $(hostname -I) >/dev/null 2>&1`

func (b box) wantOwnAddressWorks() {
	b.w.Helper()
	own := guestpb.Address.Addr().String()
	b.w.equal(b.sh("echo $(hostname -I) $(curl -sS "+own+":8000)"), own+" ...")
	b.w.equal(b.visit(8000, "/"), "200 ...")
}

func testOwnAddress(w world) {
	b := w.create(options{Location: seattle})
	b.sh(useOwnAddress)
	child := b.fork(1)[0]
	b.wantOwnAddressWorks()
	child.wantOwnAddressWorks()

	child.pause()
	_, err := child.tryResume(skerry.ConnectOptions{BypassPool: true})
	w.check(err)
	child.wantOwnAddressWorks()
	_, err = child.Migrate(w.Context(), "fra")
	w.check(err)
	child.wantOwnAddressWorks()
}
