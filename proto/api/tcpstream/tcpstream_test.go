package tcpstream

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tcpPair(t *testing.T) (near, far *net.TCPConn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	check(t, err)
	accepted, err := listener.Accept()
	check(t, err)
	for _, conn := range []net.Conn{dialled, accepted} {
		check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		t.Cleanup(func() { conn.Close() })
	}
	return dialled.(*net.TCPConn), accepted.(*net.TCPConn)
}

// A path is a client and a server, with a stream between them.
type path struct {
	client, server *net.TCPConn
	hop            net.Conn
	joined         chan error
}

func newPath(t *testing.T) path {
	client, local := tcpPair(t)
	remote, server := tcpPair(t)
	near, far := tcpPair(t)
	p := path{client: client, server: server, hop: near, joined: make(chan error, 1)}
	go func() { p.joined <- New(near).Join(local) }()
	go New(far).Serve(remote, io.Copy)
	return p
}

func wantWhole(t *testing.T, from, to *net.TCPConn) {
	t.Helper()
	sent := make([]byte, 3<<20)
	rand.Read(sent)
	go func() {
		_, _ = from.Write(sent) // a failure shows at the other end
		_ = from.CloseWrite()
	}()
	if got, err := io.ReadAll(to); err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("%d of %d bytes arrived: %v", len(got), len(sent), err)
	}
}

func wantReset(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v, want a reset", err)
	}
}

func TestEitherDirectionMayEndFirst(t *testing.T) {
	p := newPath(t)
	wantWhole(t, p.client, p.server)
	wantWhole(t, p.server, p.client)
	check(t, <-p.joined)

	p = newPath(t)
	wantWhole(t, p.server, p.client)
	wantWhole(t, p.client, p.server)
	check(t, <-p.joined)
}

func TestACutResetsBothEnds(t *testing.T) {
	p := newPath(t)
	p.hop.Close()
	wantReset(t, p.client)
	wantReset(t, p.server)
	if <-p.joined == nil {
		t.Error("Join saw no failure")
	}
}

func TestAResetIsPassedOn(t *testing.T) {
	p := newPath(t)
	check(t, errors.Join(p.server.SetLinger(0), p.server.Close()))
	wantReset(t, p.client)

	p = newPath(t)
	check(t, errors.Join(p.client.SetLinger(0), p.client.Close()))
	wantReset(t, p.server)
}

func TestASenderLearnsThatTheServerHasGone(t *testing.T) {
	p := newPath(t)
	p.server.Close()
	for {
		_, err := p.client.Write(make([]byte, 64<<10))
		if errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
			return
		}
		check(t, err)
	}
}

func TestOnlyTheLastFrameIsAnEnd(t *testing.T) {
	const whole = "\x00\x00\x00\x02hi\x00\x00\x00\x00"
	for length := range len(whole) + 1 {
		near, far := net.Pipe()
		go func() {
			_, _ = io.WriteString(far, whole[:length])
			far.Close()
		}()
		got, err := io.ReadAll(New(near))
		if length < len(whole) && !errors.Is(err, ErrCut) || length == len(whole) && (err != nil || string(got) != "hi") {
			t.Errorf("%d bytes gave %q, %v", length, got, err)
		}
	}
}
