package relay

import (
	"io"
	"net"
	"net/http"
	"time"

	"skerry.dev/skerry/region/transport/bulk"
)

// tunnelProtocol is what a request asks to upgrade to, for a stream of bytes both ways.
const tunnelProtocol = "skerry-tunnel"

const tunnelAccepted = "HTTP/1.1 101 Switching Protocols\r\n" +
	"Connection: Upgrade\r\n" +
	"Upgrade: " + tunnelProtocol + "\r\n\r\n"

// AskForTunnel makes a request one that Tunnel can answer.
func AskForTunnel(out *http.Request) {
	out.Header.Set("Connection", "Upgrade")
	out.Header.Set("Upgrade", tunnelProtocol)
}

// IsTunnel reports whether a request has asked for a tunnel and got one. The response's
// body is then an io.ReadWriteCloser.
func IsTunnel(req *http.Request, resp *http.Response) bool {
	_, writable := resp.Body.(io.ReadWriteCloser)
	return resp.StatusCode == http.StatusSwitchingProtocols && writable && req.Header.Get("Upgrade") == tunnelProtocol
}

// AcceptTunnel returns w's connection, for one who is the tunnel's end. Its client has to wait for
// the answer before it sends more.
func AcceptTunnel(w http.ResponseWriter) (net.Conn, error) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(conn, tunnelAccepted); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// Tunnel joins w's connection to far, until either ends. It closes both. What far
// has sent is passed on first, and if far breaks, so does w's connection.
func Tunnel(w http.ResponseWriter, far io.ReadWriteCloser) {
	defer far.Close()
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer near.Close()
	// From here on a close is a reset, also if this process dies. A clean close could be taken
	// for the end of an answer that has no length.
	setLinger(near, 0)
	_ = near.SetDeadline(time.Time{})
	if _, err := io.WriteString(near, tunnelAccepted); err != nil {
		return
	}
	go func() {
		// If it is far that has stopped reading, its answer may still be on the way.
		sink := &errorWriter{Writer: far}
		_, _ = bulk.Copy(sink, buffered)
		if sink.err != nil {
			_, _ = io.Copy(io.Discard, buffered)
		}
		far.Close()
	}()
	if _, err := bulk.Copy(near, far); err == nil {
		setLinger(near, -1)
	} else {
		beneath(near).Close()
	}
}

// Abandon makes a connection's close throw away what has not reached its peer yet.
func Abandon(conn net.Conn) { setLinger(conn, 0) }

func beneath(conn net.Conn) net.Conn {
	if secure, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return secure.NetConn()
	}
	return conn
}

func setLinger(conn net.Conn, seconds int) {
	if tcp, ok := beneath(conn).(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(seconds)
	}
}

type errorWriter struct {
	io.Writer
	err error
}

func (w *errorWriter) Write(p []byte) (n int, _ error) {
	n, w.err = w.Writer.Write(p)
	return n, w.err
}
