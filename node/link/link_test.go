package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A rig joins a Dialer to a listener over loopback, with transports to cut.
type rig struct {
	*Dialer
	listener *listener
	down     atomic.Bool // refuses dials

	mu    sync.Mutex
	conns []net.Conn
	wrap  func(net.Conn) net.Conn
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l
}

func newRig(t *testing.T, timeout time.Duration) *rig {
	r := &rig{listener: newListener(listen(t), timeout)}
	r.Dialer = NewDialer(r.dialTransport)
	r.timeout = timeout
	r.maxPause = time.Millisecond
	t.Cleanup(func() { r.Close() })
	return r
}

func (r *rig) dialTransport(ctx context.Context) (net.Conn, error) {
	if r.down.Load() {
		return nil, errors.New("network down")
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.listener.Addr().String())
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conns = append(r.conns, conn)
	if r.wrap != nil {
		conn = r.wrap(conn)
	}
	return conn, nil
}

func (r *rig) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.conns {
		c.Close()
	}
}

func (r *rig) dials() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.conns)
}

func (r *rig) open(t *testing.T) (node, guest net.Conn) {
	t.Helper()
	node, err := r.DialContext(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if guest, err = r.listener.Accept(); err != nil {
		t.Fatal(err)
	}
	for _, c := range []net.Conn{node, guest} {
		_ = c.SetDeadline(time.Now().Add(time.Minute))
		t.Cleanup(func() { c.Close() })
	}
	return node, guest
}

// A doomedConn breaks after a number of bytes, losing those in flight.
type doomedConn struct {
	net.Conn
	left  atomic.Int64
	reset bool
}

func (c *doomedConn) spend(n int) (int, error) {
	if left := c.left.Add(int64(-n)); left < 0 {
		return max(0, n+int(left)), errors.New("cut")
	}
	return n, nil
}

func (c *doomedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	n, cut := c.spend(n)
	return n, errors.Join(err, cut)
}

func (c *doomedConn) Write(p []byte) (int, error) {
	n, cut := c.spend(len(p))
	n, err := c.Conn.Write(p[:n])
	return n, errors.Join(err, cut)
}

func (c *doomedConn) Close() error {
	if c.reset {
		_ = c.Conn.(*net.TCPConn).SetLinger(0)
	}
	return c.Conn.Close()
}

func randomBytes(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func writeInPieces(w io.Writer, data []byte, rng *rand.Rand) error {
	for len(data) > 0 {
		n := min(len(data), 1+rng.IntN(1<<rng.IntN(19)))
		if _, err := w.Write(data[:n]); err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !ok(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

func TestRandomCutsLoseNothing(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			r := newRig(t, time.Minute)
			closer, other := r.open(t)
			if seed%2 == 1 {
				closer, other = other, closer
			}
			cuts := rand.New(rand.NewPCG(seed, 0))
			r.wrap = func(conn net.Conn) net.Conn {
				c := &doomedConn{Conn: conn, reset: cuts.IntN(2) == 0}
				c.left.Store(cuts.Int64N(1 << cuts.IntN(21))) // often within the handshake
				return c
			}
			r.cut()

			there, back := randomBytes(byte(seed), 3*window), randomBytes(byte(seed+100), 2*window)
			var wg sync.WaitGroup
			wg.Go(func() {
				if err := writeInPieces(other, back, rand.New(rand.NewPCG(seed, 1))); err != nil {
					t.Errorf("writing back: %v", err)
				}
			})
			wg.Go(func() {
				if got, err := io.ReadAll(other); err != nil || !bytes.Equal(got, there) {
					t.Errorf("read %d of %d bytes up to the close, error %v", len(got), len(there), err)
				}
			})
			var reading sync.WaitGroup
			reading.Go(func() {
				got := make([]byte, len(back))
				if _, err := io.ReadFull(closer, got); err != nil || !bytes.Equal(got, back) {
					t.Errorf("bytes coming back differ, error %v", err)
				}
			})
			if err := writeInPieces(closer, there, rand.New(rand.NewPCG(seed, 2))); err != nil {
				t.Errorf("writing: %v", err)
			}
			reading.Wait()
			closer.Close()
			wg.Wait()
			if r.dials() < 5 {
				t.Errorf("only %d transports were used", r.dials())
			}
		})
	}
}

func TestCloseNeedsNoNewTransportAndLeavesNothing(t *testing.T) {
	r := newRig(t, time.Minute)
	node, guest := r.open(t)
	if _, err := node.Write(make([]byte, window)); err != nil {
		t.Fatal(err)
	}
	node.Close()
	eventually(t, "the listener forgets the stream", func() bool {
		r.listener.mu.Lock()
		defer r.listener.mu.Unlock()
		return len(r.listener.streams) == 0
	})
	if _, err := guest.Write([]byte("x")); err == nil {
		t.Error("a write to a closed peer succeeded")
	}
	if got, err := io.ReadAll(guest); err != nil || len(got) != window {
		t.Errorf("read %d bytes, error %v", len(got), err)
	}
	if r.dials() != 1 {
		t.Errorf("%d transports were used", r.dials())
	}
}

func wantBroken(t *testing.T, c net.Conn) {
	t.Helper()
	if _, err := io.ReadAll(c); !errors.Is(err, ErrBroken) || errors.Is(err, io.EOF) {
		t.Errorf("read error is %v, want ErrBroken", err)
	}
	if _, err := c.Write([]byte("x")); !errors.Is(err, ErrBroken) {
		t.Errorf("write error is %v, want ErrBroken", err)
	}
}

func TestLastingCutBreaksBothEnds(t *testing.T) {
	r := newRig(t, time.Second)
	node, guest := r.open(t)
	r.down.Store(true)
	r.cut()
	wantBroken(t, node)
	wantBroken(t, guest)
}

func TestClosingTheDialerBreaksItsStreams(t *testing.T) {
	r := newRig(t, time.Minute)
	node, _ := r.open(t)
	r.Close()
	wantBroken(t, node)
	if _, err := r.DialContext(t.Context()); !errors.Is(err, ErrBroken) {
		t.Errorf("dial error is %v, want ErrBroken", err)
	}
}

func TestNewDialerReplacesTheOld(t *testing.T) {
	r := newRig(t, time.Minute)
	oldNode, oldGuest := r.open(t)
	defer r.Close()
	r.Dialer = NewDialer(r.dialTransport)
	node, guest := r.open(t) // has the same stream number as the old one
	wantBroken(t, oldGuest)
	wantBroken(t, oldNode)

	fmt.Fprint(node, "hello")
	node.Close()
	if got, err := io.ReadAll(guest); err != nil || string(got) != "hello" {
		t.Errorf("read %q, error %v", got, err)
	}
}

func TestDeadlines(t *testing.T) {
	node, guest := newRig(t, time.Minute).open(t)

	time.AfterFunc(10*time.Millisecond, func() { _ = guest.SetReadDeadline(time.Unix(1, 0)) })
	if _, err := guest.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read error is %v", err)
	}
	_ = node.SetWriteDeadline(time.Now().Add(300 * time.Millisecond))
	n, err := node.Write(make([]byte, 2*window))
	if n > window || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("wrote %d bytes that nobody reads, error %v", n, err)
	}

	node.Close()
	_ = guest.SetReadDeadline(time.Time{})
	if got, err := io.ReadAll(guest); err != nil || len(got) != n {
		t.Errorf("after the timeouts, read %d of %d bytes, error %v", len(got), n, err)
	}
}

func TestHTTPSurvivesCutsAndSeesDisconnects(t *testing.T) {
	r := newRig(t, time.Minute)
	next, cancelled := make(chan string), make(chan struct{})
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		for {
			_ = http.NewResponseController(w).Flush()
			select {
			case word := <-next:
				fmt.Fprintln(w, word)
			case <-req.Context().Done():
				close(cancelled)
				return
			}
		}
	})}
	go func() { _ = server.Serve(r.listener) }()
	defer server.Close()

	client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return r.DialContext(ctx) },
	}}
	resp, err := client.Get("http://guest/")
	if err != nil {
		t.Fatal(err)
	}
	for _, word := range []string{"one", "two", "three"} {
		r.cut()
		next <- word
		var got string
		if _, err := fmt.Fscanln(resp.Body, &got); err != nil || got != word {
			t.Fatalf("read %q, error %v; want %q", got, err, word)
		}
	}
	resp.Body.Close()
	select {
	case <-cancelled:
	case <-time.After(30 * time.Second):
		t.Error("the handler's context was not cancelled")
	}
}
