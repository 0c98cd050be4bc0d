// Package portmux serves several protocols on one TLS port. A client names its
// protocol by ALPN, and each protocol has its own rule for who may connect.
package portmux

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"
)

const (
	handshakeTimeout = 5 * time.Second
	maxHandshakes    = 1024
)

// HTTP is the protocol of clients that name none.
const HTTP = "http/1.1"

// A Mux shares one listener.
type Mux struct {
	inner  net.Listener
	routes map[string]*listener
}

// New returns a Mux that owns inner.
func New(inner net.Listener) *Mux {
	return &Mux{inner: inner, routes: map[string]*listener{}}
}

// Listen returns the connections for a protocol, after their handshake under
// config. It must be called before Serve.
func (m *Mux) Listen(protocol string, config *tls.Config) net.Listener {
	config = config.Clone()
	config.NextProtos = []string{protocol}
	l := &listener{addr: m.inner.Addr(), config: config, conns: make(chan net.Conn), closed: make(chan struct{})}
	m.routes[protocol] = l
	return l
}

// Serve accepts connections until ctx ends, and then closes the port.
func (m *Mux) Serve(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { m.inner.Close() })()
	handshakes := make(chan struct{}, maxHandshakes)
	for {
		conn, err := m.inner.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(50 * time.Millisecond) // out of descriptors, most likely
			continue
		}
		handshakes <- struct{}{}
		go func() {
			defer func() { <-handshakes }()
			m.route(ctx, conn)
		}()
	}
}

func (m *Mux) route(ctx context.Context, raw net.Conn) {
	var route *listener
	conn := tls.Server(raw, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		protocol := HTTP
		if len(hello.SupportedProtos) > 0 {
			protocol = hello.SupportedProtos[0]
		}
		route = m.routes[protocol]
		if route == nil {
			return nil, fmt.Errorf("protocol %q is not served here", protocol)
		}
		return route.config, nil
	}})
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if conn.HandshakeContext(ctx) == nil {
		select {
		case route.conns <- conn:
			return
		case <-route.closed:
		case <-ctx.Done():
		}
	}
	conn.Close()
}

// Dial connects to a protocol of the Mux at address.
func Dial(ctx context.Context, address, protocol string, config *tls.Config) (net.Conn, error) {
	config = config.Clone()
	config.NextProtos = []string{protocol}
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		raw.Close()
		return nil, err
	}
	return conn, nil
}

type listener struct {
	addr   net.Addr
	config *tls.Config
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *listener) Addr() net.Addr { return l.addr }
