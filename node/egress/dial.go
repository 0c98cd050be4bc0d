package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"skerry.dev/skerry/node/egress/policy"
	"skerry.dev/skerry/node/egress/uplink"
	"skerry.dev/skerry/proto/networkpb"
)

const handshakeTimeout = 15 * time.Second

// dial returns a connection to the first of a route's destinations that takes one.
func (s *SandboxProxy) dial(ctx context.Context, r *route) (conn net.Conn, d policy.Destination, err error) {
	for _, d = range r.destinations {
		if r.config.via != nil {
			conn, err = s.dialThrough(ctx, r.config, d, r.port)
		} else {
			conn, err = s.dialLeased(ctx, func(ctx context.Context) (net.Conn, error) {
				return s.dialFromHost(ctx, d, r.port)
			})
		}
		if err == nil || ctx.Err() != nil {
			break
		}
	}
	return conn, d, uplink.Cause(err)
}

// dialFromHost dials the address that was judged, and never resolves a name again.
func (s *SandboxProxy) dialFromHost(ctx context.Context, d policy.Destination, port uint16) (net.Conn, error) {
	switch u := s.proxy.uplink; {
	case !d.Addr.IsValid() && u.ProxyResolves:
		return u.Dial(ctx, net.JoinHostPort(d.Name, strconv.Itoa(int(port))))
	case !d.Addr.IsValid():
		return nil, errNoAddress
	case s.proxy.guard.Lists(d.Addr): // the operator's own network
		return u.DialDirect(ctx, netip.AddrPortFrom(d.Addr, port).String())
	default:
		return u.DialElsewhere(ctx, netip.AddrPortFrom(d.Addr, port))
	}
}

// dialThrough goes by way of the sandbox's own proxy.
func (s *SandboxProxy) dialThrough(
	ctx context.Context, cfg *config, d policy.Destination, port uint16,
) (net.Conn, error) {
	password, err := cfg.rules.ProxyPassword(cfg.via)
	if err != nil {
		return nil, err
	}
	conn, err := s.dialOwnProxy(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("egressProxy: %w", uplink.Cause(err))
	}
	host := d.Addr.String()
	if d.Resolved {
		host = d.Name
	}
	address := net.JoinHostPort(host, strconv.Itoa(int(port)))
	if err := uplink.SOCKS(ctx, conn, address, cfg.via.Username, password); err != nil {
		conn.Close()
		return nil, fmt.Errorf("egressProxy: %w", err)
	}
	return conn, nil
}

// dialOwnProxy is bound by the operator's limits, though not by the sandbox's lists.
func (s *SandboxProxy) dialOwnProxy(ctx context.Context, cfg *config) (net.Conn, error) {
	conn, err := s.dialWithinLimits(ctx, cfg.Policy, cfg.via.Address)
	if err != nil || !cfg.via.Tls {
		return conn, err
	}
	host, _, _ := net.SplitHostPort(cfg.via.Address)
	return s.handshakeWithOwnProxy(ctx, conn, cfg.via, host)
}

// ErrRefused is in the error for a host that the operator keeps a tenant from reaching.
var ErrRefused = errors.New("refused")

// dialWithinLimits connects to a HOST:PORT that a tenant has named, if the operator allows that.
func (s *SandboxProxy) dialWithinLimits(ctx context.Context, p *policy.Policy, address string) (net.Conn, error) {
	host, portText, _ := net.SplitHostPort(address) // a bad one leads nowhere
	port, _ := strconv.ParseUint(portText, 10, 16)
	r, err := s.planWithinLimits(ctx, p, host)
	if err != nil {
		return nil, err
	}
	r.port = uint16(port)
	conn, _, err := s.dial(ctx, r)
	return conn, err
}

// planWithinLimits returns a route, without a port, to those of a host's addresses that the operator allows.
func (s *SandboxProxy) planWithinLimits(ctx context.Context, p *policy.Policy, host string) (*route, error) {
	r := &route{config: &config{}}
	name, isName := networkpb.HostName(host) // or another spelling of a name would get past its denial
	switch addr, err := netip.ParseAddr(host); {
	case err == nil:
		r.destinations = []policy.Destination{{Addr: addr.Unmap().WithZone("")}}
		r.verdict = p.CheckForOperator(r.destinations[0])
	case isName:
		r.verdict = p.CheckForOperator(policy.Destination{Name: name, Resolved: true})
		if r.verdict.Allowed {
			s.follow(ctx, r, name, p.CheckForOperator)
		}
	default:
		return nil, fmt.Errorf("%.80q is neither a domain nor an address", host)
	}
	if !r.verdict.Allowed {
		return nil, fmt.Errorf("%w by %s", ErrRefused, r.verdict.Rule)
	}
	return r, r.problem
}

// Judge returns the error that Transport would give for a host before it connects, if any.
func (p *Proxy) Judge(ctx context.Context, spec *networkpb.EgressConfig, host string) error {
	limits, err := policy.New(p.guard, spec)
	if err == nil {
		_, err = p.newSandboxProxy(netip.Addr{}).planWithinLimits(ctx, limits, host)
	}
	return err
}

// Transport is for requests that the node makes on a tenant's word. It reaches only
// what that tenant's sandboxes could.
func (p *Proxy) Transport(spec *networkpb.EgressConfig) (*http.Transport, error) {
	limits, err := policy.New(p.guard, spec)
	if err != nil {
		return nil, err
	}
	s := p.newSandboxProxy(netip.Addr{})
	return p.transport(func(ctx context.Context, address string) (net.Conn, error) {
		return s.dialWithinLimits(ctx, limits, address)
	}), nil
}

// OperatorsTransport is for addresses that the operator has named. It has no limits, and goes past
// the upstream proxy, so it must never be given an address of a tenant's.
func (p *Proxy) OperatorsTransport() *http.Transport { return p.transport(p.uplink.DialDirect) }

func (p *Proxy) transport(dial func(ctx context.Context, address string) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext:           func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) },
		TLSClientConfig:       &tls.Config{RootCAs: p.roots()},
		TLSHandshakeTimeout:   handshakeTimeout,
		ResponseHeaderTimeout: time.Minute,
	}
}

func (s *SandboxProxy) handshakeWithOwnProxy(
	ctx context.Context, conn net.Conn, via *networkpb.Proxy, host string,
) (net.Conn, error) {
	settings := &tls.Config{ServerName: host, RootCAs: s.proxy.roots()}
	if via.ServerName != "" {
		settings.ServerName = via.ServerName
	}
	if via.CaPem != "" {
		settings.RootCAs = x509.NewCertPool()
		settings.RootCAs.AppendCertsFromPEM([]byte(via.CaPem))
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	tlsConn := tls.Client(conn, settings)
	if err := tlsConn.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return tlsConn, nil
}
