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
	config  *config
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

// leadsToSame reports whether two routes have the same destinations.
func (r *route) leadsToSame(other *route) bool {
	return slices.EqualFunc(r.destinations, other.destinations, func(a, b policy.Destination) bool {
		return a.Addr == b.Addr && (a.Addr.IsValid() || a.Name == b.Name)
	})
}

// namesNoHost is true of a connection whose client is not expected to say which host it wants.
func namesNoHost(opening sniff.Opening, port uint16) bool {
	return opening.Silent || opening.Protocol == sniff.Opaque && !isWeb(port)
}

// isWeb is true of the ports on which one address may well serve strangers side by
// side, and every client names the host that it wants.
func isWeb(port uint16) bool { return port == 80 || port == 443 }

// hasRule reports whether a connection is HTTPS, to a host that has a rule.
func (cfg *config) hasRule(opening sniff.Opening) bool {
	isHTTP := len(opening.ALPN) == 0 || slices.ContainsFunc(opening.ALPN, func(p string) bool {
		return p == "h2" || p == "http/1.1" || p == "http/1.0"
	})
	return opening.Protocol == sniff.TLS && opening.Name != "" && isHTTP && cfg.rules.For(opening.Name) != nil
}

// claimed returns a destination as the guest gives it.
func (s *SandboxProxy) claimed(name string, addr netip.Addr) policy.Destination {
	d := policy.Destination{Name: name, Addr: addr, Resolved: name != "" && slices.Contains(s.names.of(addr), name)}
	if s.proxy.uplink.ProxyResolves && placeholderAddrs.Contains(addr) && name != "" {
		d.Addr = netip.Addr{}
		d.Resolved = true
	}
	return d
}

// inferName is for a protocol that names no host: it goes by the guest's lookups.
func (s *SandboxProxy) inferName(cfg *config, addr netip.Addr) string {
	candidates := s.names.of(addr)
	if len(candidates) == 0 {
		return ""
	}
	allowed := slices.IndexFunc(candidates[:min(len(candidates), maxCandidates)], func(name string) bool {
		return cfg.Check(s.claimed(name, addr)).Allowed
	})
	return candidates[max(allowed, 0)]
}

// plan decides about a connection.
func (s *SandboxProxy) plan(ctx context.Context, cfg *config, to netip.AddrPort, opening sniff.Opening) *route {
	name := opening.Name
	if namesNoHost(opening, to.Port()) {
		name = s.inferName(cfg, to.Addr())
	}
	d := s.claimed(name, to.Addr())
	r := &route{
		config: cfg, opening: opening, destinations: []policy.Destination{d}, port: to.Port(),
		verdict: cfg.Check(d), underRule: cfg.hasRule(opening),
	}
	if d.Resolved || name == "" {
		return r
	}
	// The guest did not have this address from us. If it is the name that counts, we
	// go where the name leads instead.
	byName := cfg.CheckName(name)
	onlyNameIsAllowed := !r.verdict.Allowed && cfg.Allows(name)
	getsHeaders := r.underRule && byName.Allowed
	if onlyNameIsAllowed || getsHeaders {
		r.verdict = byName
		s.follow(ctx, r, name, cfg.Check)
	}
	return r
}

// follow points a route at those of a name's addresses that check allows.
func (s *SandboxProxy) follow(
	ctx context.Context, r *route, name string, check func(policy.Destination) policy.Verdict,
) {
	r.destinations = []policy.Destination{{Name: name, Resolved: true}}
	addrs, verdict, err := s.resolve(ctx, name)
	r.problem = err
	if !verdict.Allowed {
		r.verdict = verdict
	}
	var allowed []policy.Destination
	for _, addr := range addrs {
		d := s.claimed(name, addr)
		if v := check(d); v.Allowed {
			allowed = append(allowed, d)
			r.verdict = v
		} else if allowed == nil {
			r.verdict = v
		}
	}
	if allowed != nil {
		r.destinations = allowed[:min(len(allowed), maxAddresses)]
	}
}

// stillAllowed judges an open connection by a new config. One that would now take
// another path is cut too, so that its client makes a new one.
func (s *SandboxProxy) stillAllowed(cfg *config, r *route) bool {
	for _, d := range r.destinations {
		if v := cfg.Check(d); !v.Allowed {
			s.note(string(r.opening.Protocol), d, r.port, v, nil)
			return false
		}
	}
	sameProxy := proto.Equal(cfg.via, r.config.via) && (cfg.via == nil || cfg.SameCeiling(r.config.Policy))
	return sameProxy && cfg.hasRule(r.opening) == r.underRule
}
