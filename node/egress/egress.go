// Package egress is a sandbox's only way out. It takes every connection and lookup
// that a guest makes, judges it, and makes it again from the host.
package egress

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"skerry.dev/skerry/node/egress/inject"
	"skerry.dev/skerry/node/egress/policy"
	"skerry.dev/skerry/node/egress/uplink"
	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/region/membership/identity"
)

// Config describes a node's way out. The zero value is the host's own network.
type Config struct {
	Uplink uplink.Config
	// Allow and Deny are those of policy.Guard.
	Allow, Deny []netip.Prefix
	// Roots, as PEM, are trusted beside the host's by the proxy, and beside the
	// image's by sandboxes.
	Roots []byte
	// Credentials are the node's. Without them, rules fail.
	Credentials *identity.Credentials
}

// A Proxy serves all the sandboxes of one hub. It is safe for concurrent use.
type Proxy struct {
	cfg          Config
	logger       *slog.Logger
	uplink       *uplink.Uplink
	guard        *policy.Guard
	certificates *inject.Certificates
	roots        func() *x509.CertPool
	streams      *net.TCPListener
	datagrams    *network.Datagrams
	serving      sync.WaitGroup  // the two sockets' readers
	working      sync.WaitGroup  // what those have started
	ctx          context.Context // ends with Close
	cancel       context.CancelFunc

	controlPlane atomic.Pointer[map[netip.Addr]bool]
	busy         atomic.Int64 // the sum of the sandboxes'
	maxBusy      int64
	counters     counters

	mu        sync.RWMutex
	sandboxes map[netip.Addr]*SandboxProxy
}

// Open takes the hub's traffic, which waits until Serve.
func Open(hub *network.Hub, cfg Config, logger *slog.Logger) (_ *Proxy, err error) {
	p, err := newProxy(cfg, logger)
	if err != nil {
		return nil, err
	}
	if p.streams, p.datagrams, err = hub.Intercept(); err != nil {
		p.uplink.Close()
		return nil, err
	}
	return p, nil
}

func newProxy(cfg Config, logger *slog.Logger) (_ *Proxy, err error) {
	if cfg.Credentials == nil {
		cfg.Credentials = &identity.Credentials{}
	}
	p := &Proxy{
		cfg:          cfg,
		logger:       logger,
		sandboxes:    map[netip.Addr]*SandboxProxy{},
		certificates: inject.NewCertificates(cfg.Credentials.EgressIssuer),
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	// A connection takes two sockets and a pipe. Half the descriptors are left for all else.
	p.maxBusy = int64(min(files.Cur/8, maxNodeBusy))
	if p.uplink, err = uplink.Open(cfg.Uplink); err != nil {
		return nil, err
	}
	p.SetControlPlane(nil)
	p.guard = &policy.Guard{Allow: cfg.Allow, Deny: cfg.Deny, IsHost: p.uplink.IsHost, IsControlPlane: p.isControlPlane}
	p.roots = sync.OnceValue(func() *x509.CertPool {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		roots.AppendCertsFromPEM(cfg.Roots)
		return roots
	})
	return p, nil
}

// GuestRoots returns what sandboxes have to trust beside their image's roots, as PEM.
func (p *Proxy) GuestRoots() []byte { return slices.Concat(p.cfg.Credentials.EgressRoot, p.cfg.Roots) }

// OnlyCertificates drops the rest of a PEM file. A private key beside them must not reach a guest.
func OnlyCertificates(text []byte) (certificates []byte) {
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
	return certificates
}

// SetControlPlane replaces the addresses of Skerry's own processes. It keeps addrs.
func (p *Proxy) SetControlPlane(addrs map[netip.Addr]bool) { p.controlPlane.Store(&addrs) }

func (p *Proxy) isControlPlane(addr netip.Addr) bool { return (*p.controlPlane.Load())[addr] }

// Serve starts to serve. A guest that has no SandboxProxy by then is refused.
func (p *Proxy) Serve() {
	p.serving.Go(func() { p.repeat(p.acceptStream) })
	p.serving.Go(func() {
		buffer := make([]byte, maxQueryBytes)
		p.repeat(func() error { return p.acceptDatagram(buffer) })
	})
}

// repeat takes a step until its socket is closed.
func (p *Proxy) repeat(step func() error) {
	for {
		err := step()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			p.logger.Error("taking a sandbox's traffic", "error", err)
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func (p *Proxy) acceptStream() error {
	conn, err := p.streams.AcceptTCP()
	if err != nil {
		return err
	}
	if s := p.sandboxAt(conn.RemoteAddr().(*net.TCPAddr).AddrPort()); s != nil {
		s.accept(conn, conn.LocalAddr().(*net.TCPAddr).AddrPort())
	} else {
		reset(conn)
	}
	return nil
}

func (p *Proxy) acceptDatagram(buffer []byte) error {
	n, guest, to, err := p.datagrams.Read(buffer)
	if err != nil {
		return err
	}
	if s := p.sandboxAt(guest); s != nil {
		s.receive(buffer[:n], to, func(answer []byte) {
			_ = p.datagrams.Answer(answer, to.Addr(), guest) // the guest asks again
		})
	}
	return nil
}

func (p *Proxy) sandboxAt(guest netip.AddrPort) *SandboxProxy {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.sandboxes[guest.Addr().Unmap()]
}

// Close cuts every sandbox off.
func (p *Proxy) Close() {
	p.streams.Close()
	p.datagrams.Close()
	p.serving.Wait()
	p.cancel()
	p.mu.RLock()
	for _, s := range p.sandboxes {
		s.Shut()
	}
	p.mu.RUnlock()
	p.working.Wait()
	p.uplink.Close()
}
