package egress

import (
	"context"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/egress/policy"
	"skerry.dev/skerry/node/egress/sniff"
)

const (
	// maxAddresses is how many of a name's are tried.
	maxAddresses = 3
	// maxCandidates is how many of an address's names are.
	maxCandidates = 8
)

// A route is where one connection goes, and why. It does not change once it is in use.
type route struct {
	grant   *grant
	opening sniff.Opening
	// destinations are tried in order. There is at least one. One without an address
	// is for the operator's proxy to resolve.
	destinations []policy.Destination
	port         uint16
	verdict      policy.Verdict
	// problem says why there is nowhere to go, though it is allowed.
	problem error
	// underRule says that the host stands in for the server, to add headers.
	underRule bool
}

func (r *route) open() bool { return r.verdict.Allowed && r.problem == nil }

// isWeb is true of the ports on which one address may well serve strangers side by
// side, and every client names the host that it wants.
func isWeb(port uint16) bool { return port == 80 || port == 443 }

// hasRule reports whether a connection is HTTPS, to a host that has a rule.
func (g *grant) hasRule(opening sniff.Opening) bool {
	isHTTP := len(opening.ALPN) == 0 || slices.ContainsFunc(opening.ALPN, func(p string) bool { return p == "h2" || p == "http/1.1" || p == "http/1.0" })
	return opening.Protocol == sniff.TLS && opening.Name != "" && isHTTP && g.rules.For(opening.Name) != nil
}

// claimed returns a destination as the guest gives it.
func (o *SandboxProxy) claimed(name string, addr netip.Addr) policy.Destination {
	d := policy.Destination{Name: name, Addr: addr, Resolved: name != "" && slices.Contains(o.names.of(addr), name)}
	if o.proxy.uplink.ProxyResolves && standIns.Contains(addr) && name != "" {
		d.Addr, d.Resolved = netip.Addr{}, true
	}
	return d
}

// inferName is for a protocol that names no host: it goes by the guest's lookups.
func (o *SandboxProxy) inferName(g *grant, addr netip.Addr) string {
	candidates := o.names.of(addr)
	if len(candidates) == 0 {
		return ""
	}
	allowed := slices.IndexFunc(candidates[:min(len(candidates), maxCandidates)], func(name string) bool {
		return g.Check(o.claimed(name, addr)).Allowed
	})
	return candidates[max(allowed, 0)]
}

// plan decides about a connection.
func (o *SandboxProxy) plan(ctx context.Context, g *grant, to netip.AddrPort, opening sniff.Opening) *route {
	name := opening.Name
	if opening.Silent || opening.Protocol == sniff.Opaque && !isWeb(to.Port()) {
		name = o.inferName(g, to.Addr())
	}
	d := o.claimed(name, to.Addr())
	r := &route{grant: g, opening: opening, destinations: []policy.Destination{d}, port: to.Port(), verdict: g.Check(d), underRule: g.hasRule(opening)}
	if d.Resolved || name == "" {
		return r
	}
	// The guest did not have this address from us. If it is the name that counts, we
	// go where the name leads instead.
	byName := g.CheckName(name)
	if !r.verdict.Allowed && g.Allows(name) || r.underRule && byName.Allowed {
		r.verdict = byName
		o.follow(ctx, r, name, g.Check)
	}
	return r
}

// follow points a route at those of a name's addresses that check allows.
func (o *SandboxProxy) follow(ctx context.Context, r *route, name string, check func(policy.Destination) policy.Verdict) {
	r.destinations = []policy.Destination{{Name: name, Resolved: true}}
	addrs, verdict, err := o.resolve(ctx, name)
	r.problem = err
	if !verdict.Allowed {
		r.verdict = verdict
	}
	var allowed []policy.Destination
	for _, addr := range addrs {
		d := o.claimed(name, addr)
		if v := check(d); v.Allowed {
			allowed, r.verdict = append(allowed, d), v
		} else if allowed == nil {
			r.verdict = v
		}
	}
	if allowed != nil {
		r.destinations = allowed[:min(len(allowed), maxAddresses)]
	}
}

// stillAllowed judges an open connection by a new grant. One that would now take
// another path is cut too, so that its client makes a new one.
func (o *SandboxProxy) stillAllowed(g *grant, r *route) bool {
	for _, d := range r.destinations {
		if v := g.Check(d); !v.Allowed {
			o.note(string(r.opening.Protocol), d, r.port, v, nil)
			return false
		}
	}
	sameProxy := proto.Equal(g.via, r.grant.via) && (g.via == nil || g.SameCeiling(r.grant.Policy))
	return sameProxy && g.hasRule(r.opening) == r.underRule
}
