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
func (o *SandboxProxy) dial(ctx context.Context, r *route) (conn net.Conn, d policy.Destination, err error) {
	for _, d = range r.destinations {
		if r.grant.via != nil {
			conn, err = o.dialThrough(ctx, r.grant, d, r.port)
		} else {
			conn, err = o.dialLeased(ctx, func(ctx context.Context) (net.Conn, error) { return o.dialFromHost(ctx, d, r.port) })
		}
		if err == nil || ctx.Err() != nil {
			break
		}
	}
	return conn, d, uplink.Cause(err)
}

// dialFromHost dials the address that was judged, and never resolves a name again.
func (o *SandboxProxy) dialFromHost(ctx context.Context, d policy.Destination, port uint16) (net.Conn, error) {
	switch u := o.proxy.uplink; {
	case !d.Addr.IsValid() && u.ProxyResolves:
		return u.Dial(ctx, net.JoinHostPort(d.Name, strconv.Itoa(int(port))))
	case !d.Addr.IsValid():
		return nil, errNoAddress
	case o.proxy.guard.Lists(d.Addr): // the operator's own network
		return u.DialDirect(ctx, netip.AddrPortFrom(d.Addr, port).String())
	default:
		return u.DialElsewhere(ctx, netip.AddrPortFrom(d.Addr, port))
	}
}

// dialThrough goes by way of the sandbox's own proxy.
func (o *SandboxProxy) dialThrough(ctx context.Context, g *grant, d policy.Destination, port uint16) (net.Conn, error) {
	password, err := g.rules.ProxyPassword(g.via)
	if err != nil {
		return nil, err
	}
	conn, err := o.dialOwnProxy(ctx, g)
	if err != nil {
		return nil, fmt.Errorf("egressProxy: %w", uplink.Cause(err))
	}
	host := d.Addr.String()
	if d.Resolved {
		host = d.Name
	}
	if err := uplink.SOCKS(ctx, conn, net.JoinHostPort(host, strconv.Itoa(int(port))), g.via.Username, password); err != nil {
		conn.Close()
		return nil, fmt.Errorf("egressProxy: %w", err)
	}
	return conn, nil
}

// dialOwnProxy is bound by the operator's limits, though not by the sandbox's lists.
func (o *SandboxProxy) dialOwnProxy(ctx context.Context, g *grant) (net.Conn, error) {
	conn, err := o.dialWithinLimits(ctx, g.Policy, g.via.Address)
	if err != nil || !g.via.Tls {
		return conn, err
	}
	host, _, _ := net.SplitHostPort(g.via.Address)
	return o.secureOwnProxy(ctx, conn, g.via, host)
}

// dialWithinLimits connects to a HOST:PORT that a tenant has named, if the operator allows that.
func (o *SandboxProxy) dialWithinLimits(ctx context.Context, p *policy.Policy, address string) (net.Conn, error) {
	host, portText, _ := net.SplitHostPort(address) // a bad one leads nowhere
	port, _ := strconv.ParseUint(portText, 10, 16)
	r := &route{grant: &grant{}, port: uint16(port)}
	if addr, err := netip.ParseAddr(host); err == nil {
		r.destinations = []policy.Destination{{Addr: addr}}
		r.verdict = p.CheckForOperator(r.destinations[0])
	} else if r.verdict = p.CheckForOperator(policy.Destination{Name: host, Resolved: true}); r.verdict.Allowed {
		o.follow(ctx, r, host, p.CheckForOperator)
	}
	if !r.verdict.Allowed {
		return nil, errors.New("refused by " + r.verdict.Rule)
	}
	if r.problem != nil {
		return nil, r.problem
	}
	conn, _, err := o.dial(ctx, r)
	return conn, err
}

// Transport is for requests that the node makes on a tenant's word. It reaches only
// what that tenant's sandboxes could.
func (p *Proxy) Transport(permit *networkpb.EgressConfig) (*http.Transport, error) {
	limits, err := policy.New(p.guard, permit)
	if err != nil {
		return nil, err
	}
	o := p.newOutlet(netip.Addr{})
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return o.dialWithinLimits(ctx, limits, address)
		},
		TLSClientConfig: &tls.Config{RootCAs: p.roots()}, TLSHandshakeTimeout: handshakeTimeout, ResponseHeaderTimeout: time.Minute,
	}, nil
}

func (o *SandboxProxy) secureOwnProxy(ctx context.Context, conn net.Conn, via *networkpb.Proxy, host string) (net.Conn, error) {
	config := &tls.Config{ServerName: host, RootCAs: o.proxy.roots()}
	if via.ServerName != "" {
		config.ServerName = via.ServerName
	}
	if via.CaPem != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(via.CaPem))
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return secured, nil
}
