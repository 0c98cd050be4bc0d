package front

import (
	"container/list"
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pires/go-proxyproto"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

// maxUnsent bounds what the kernel buffers for a client that does not read, beyond what is in
// flight. A blocked write then goes on after that much has been taken, and not after megabytes.
const maxUnsent = 256 << 10

// A listener keeps count of its connections. When it has too many, the one that has been
// without a request for longest makes room, so idle clients cannot keep others out.
type listener struct {
	net.Listener
	cfg         Config
	clock       *clock
	refusals    rate.Sometimes
	misdirected rate.Sometimes

	mu       sync.Mutex
	conns    map[*conn]struct{}
	idle     list.List // of *conn, longest first
	byClient map[netip.Prefix]int
}

func newListener(inner net.Listener, cfg Config, clock *clock) *listener {
	var files unix.Rlimit // a request takes another for its way to a node
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil && files.Cur/2 < uint64(cfg.Limits.Connections) {
		cfg.Limits.Connections = int(files.Cur / 2)
		cfg.Logger.Info("the limit on open files lowers that on connections", "connections", cfg.Limits.Connections)
	}
	return &listener{
		Listener: inner, cfg: cfg, clock: clock,
		refusals: rate.Sometimes{Interval: noiseEvery}, misdirected: rate.Sometimes{Interval: noiseEvery},
		conns: map[*conn]struct{}{}, byClient: map[netip.Prefix]int{},
	}
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		socket, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c := l.wrap(socket)
		evicted, reason := l.admit(c)
		if evicted != nil {
			evicted.Close()
		}
		if reason == "" {
			return c, nil
		}
		l.refusals.Do(func() { l.cfg.Logger.Warn("refusing connections: "+reason, slog.Any("peer", socket.RemoteAddr())) })
		socket.Close()
	}
}

func (l *listener) wrap(socket net.Conn) *conn {
	c := &conn{Conn: socket, listener: l}
	tcp, ok := socket.(*net.TCPConn)
	if !ok {
		return c
	}
	if raw, err := tcp.SyscallConn(); err == nil { // it works without, only more coarsely
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent)
		})
	}
	c.socket = tcp
	remote, _ := tcp.RemoteAddr().(*net.TCPAddr)
	peer := remote.AddrPort().Addr().Unmap().WithZone("")
	hasPeer := func(p netip.Prefix) bool { return p.Contains(peer) }
	if slices.ContainsFunc(l.cfg.Balancers, hasPeer) {
		c.Conn = proxyproto.NewConn(c.Conn, proxyproto.WithPolicy(proxyproto.REQUIRE),
			proxyproto.SetReadHeaderTimeout(l.cfg.Limits.Header))
	} else if !slices.ContainsFunc(l.cfg.Proxies, hasPeer) {
		c.client, _ = peer.Prefix(min(peer.BitLen(), 64))
	}
	return c
}

// admit returns a reason if it refuses.
func (l *listener) admit(c *conn) (evicted *conn, reason string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.client.IsValid() && l.byClient[c.client] >= l.cfg.Limits.ClientConnections {
		return nil, "one client has --max-client-connections"
	}
	if len(l.conns) >= l.cfg.Limits.Connections {
		if l.idle.Len() == 0 {
			return nil, "all of --max-connections are busy"
		}
		evicted = l.idle.Front().Value.(*conn)
		l.forget(evicted)
	}
	l.conns[c] = struct{}{}
	l.byClient[c.client]++
	return evicted, ""
}

// forget needs mu.
func (l *listener) forget(c *conn) {
	if _, ok := l.conns[c]; !ok {
		return
	}
	delete(l.conns, c)
	l.setIdle(c, false)
	l.byClient[c.client]--
	if l.byClient[c.client] == 0 {
		delete(l.byClient, c.client)
	}
}

// setIdle needs mu.
func (l *listener) setIdle(c *conn, idle bool) {
	if c.idle != nil {
		l.idle.Remove(c.idle)
		c.idle = nil
	}
	if _, open := l.conns[c]; idle && open {
		c.idle = l.idle.PushBack(c)
	}
}

// noteState is for http.Server. A connection is new or idle until all of a request's headers are there.
func (l *listener) noteState(served net.Conn, state http.ConnState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setIdle(beneath(served), state == http.StateNew || state == http.StateIdle)
}

func (l *listener) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.conns)
}

// closeWhere resets connections: a clean end could pass for that of an answer with no length.
func (l *listener) closeWhere(chosen func(*conn) bool) {
	for _, c := range keysOf(&l.mu, l.conns) {
		if !chosen(c) {
			continue
		}
		if c.socket != nil {
			_ = c.socket.SetLinger(0)
		}
		c.Close()
	}
}

func keysOf[K comparable](mu *sync.Mutex, set map[K]struct{}) []K {
	mu.Lock()
	defer mu.Unlock()
	return slices.Collect(maps.Keys(set))
}

// A conn is watched while it writes, also after an upgrade.
type conn struct {
	net.Conn
	socket   *net.TCPConn // nil if it is no TCP
	listener *listener
	client   netip.Prefix  // zero for a proxy
	idle     *list.Element // under the listener's mu
	writing  wait
	deaf     atomic.Bool // it takes no more requests
	greeted  atomic.Bool // its first byte has been read
}

func beneath(served net.Conn) *conn {
	if secure, ok := served.(*tls.Conn); ok {
		served = secure.NetConn()
	}
	return served.(*conn)
}

type connKey struct{}

func withConn(ctx context.Context, served net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, beneath(served))
}

func connOf(ctx context.Context) *conn { return ctx.Value(connKey{}).(*conn) }

func (c *conn) Read(p []byte) (int, error) {
	if c.deaf.Load() {
		return 0, io.EOF
	}
	n, err := c.Conn.Read(p)
	if n > 0 && !c.greeted.Swap(true) {
		c.listener.checkGreeting(p[0])
	}
	return n, err
}

// checkGreeting explains a failure of which the client itself can say nothing useful.
func (l *listener) checkGreeting(first byte) {
	const tlsHandshake = 0x16
	if first == tlsHandshake && l.cfg.TLS == nil {
		l.misdirected.Do(func() {
			l.cfg.Logger.Warn("a client has tried TLS, and this gateway speaks plain HTTP; " +
				"if it is one of E2B's SDKs, set E2B_SANDBOX_URL and E2B_VOLUME_API_URL to its E2B_API_URL")
		})
	}
}

func (c *conn) Write(p []byte) (int, error) { return c.writing.write(c.listener.clock, c.Conn, p) }

// CloseWrite is for net/http, which looks for it.
func (c *conn) CloseWrite() error {
	if c.socket == nil {
		return c.Close()
	}
	return c.socket.CloseWrite()
}

func (c *conn) Close() error {
	c.listener.mu.Lock()
	c.listener.forget(c)
	c.listener.mu.Unlock()
	return c.Conn.Close()
}
