package egress

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"skerry.dev/skerry/node/egress/inject"
	"skerry.dev/skerry/node/egress/journal"
	"skerry.dev/skerry/node/egress/policy"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/region/membership/lease"
)

const (
	// MaxBusy bounds one sandbox's connections, lookups and requests under a rule.
	MaxBusy     = 512
	maxNodeBusy = 32768
	// Once half of the node's are taken, a sandbox gets no more than fairBusy.
	fairBusy = 32
	// A connection that starts as one of so few gets a large buffer.
	wideBusy = 8

	// configWait is how long the traffic of a copy that has just started waits for its config.
	configWait = 15 * time.Second
)

var tooBusy = policy.Verdict{
	Operators: true,
	Rule:      fmt.Sprintf("the limit of %d connections at once, or the node's", MaxBusy),
}

// A SandboxProxy is one sandbox's part of a Proxy, and its only way out. It is shut until a
// config is applied. It is safe for concurrent use.
type SandboxProxy struct {
	Journal journal.Journal

	proxy   *Proxy
	guest   netip.Addr
	names   names
	lookups *rate.Limiter
	busy    atomic.Int64
	lease   atomic.Pointer[lease.Lease] // nil unless the sandbox is durable

	mu         sync.Mutex
	config     *config       // nil while shut
	configured chan struct{} // closed while config is not nil
	passages   map[*passage]struct{}
}

// A passage is a connection or a request that is under way, and that a change of the config may cut.
type passage struct {
	route *route // nil until it is allowed; guarded by SandboxProxy.mu
	cut   func()
}

// A config is an EgressConfig, ready for use. It never changes.
type config struct {
	*policy.Policy
	rules *inject.Rules
	via   *networkpb.Proxy // the sandbox's own, or nil
	// readableTokens names the identity tokens that the guest may have.
	readableTokens []string
	// pool has the connections of RoundTrip.
	pool pool
}

// ForSandbox starts to serve the machine that has an address.
func (p *Proxy) ForSandbox(guest netip.Addr) *SandboxProxy {
	s := p.newSandboxProxy(guest)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sandboxes[guest] = s
	return s
}

// ForRequests starts to serve a sandbox that has no address, and whose only way out is RoundTrip.
// Shut releases all that it holds.
func (p *Proxy) ForRequests() *SandboxProxy { return p.newSandboxProxy(netip.Addr{}) }

func (p *Proxy) newSandboxProxy(guest netip.Addr) *SandboxProxy {
	lookups := rate.NewLimiter(lookupsPerSecond, lookupBurst)
	return &SandboxProxy{proxy: p, guest: guest, lookups: lookups, configured: make(chan struct{})}
}

// Remove is called before the address goes to another machine.
func (s *SandboxProxy) Remove() {
	s.proxy.mu.Lock()
	delete(s.proxy.sandboxes, s.guest)
	s.proxy.mu.Unlock()
	s.Shut()
}

// Apply opens the way out, or changes its policy. When it returns, the connections that spec
// does not allow have been cut. After an error the way out is shut.
func (s *SandboxProxy) Apply(subject inject.Subject, spec *networkpb.EgressConfig) error {
	compiled, err := policy.New(s.proxy.guard, spec)
	if err != nil {
		s.Shut()
		return err
	}
	cfg := &config{
		Policy:         compiled,
		rules:          inject.NewRules(s.proxy.cfg.Credentials, subject, spec),
		via:            spec.GetNetwork().GetEgress().GetProxy(),
		readableTokens: spec.GetNetwork().GetWorkload().GetReadable(),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.config == nil {
		close(s.configured)
	}
	s.config = cfg
	for p := range s.passages {
		if p.route != nil && !s.stillAllowed(cfg, p.route) {
			p.cut()
		}
	}
	return nil
}

// Shut cuts every connection, and forgets the config.
func (s *SandboxProxy) Shut() {
	s.mu.Lock()
	if s.config != nil {
		s.config = nil
		s.configured = make(chan struct{})
	}
	passages := slices.Collect(maps.Keys(s.passages))
	s.mu.Unlock()
	for _, p := range passages {
		p.cut()
	}
}

// Secrets is inject.Rules.Secrets for the config in force, if there is one.
func (s *SandboxProxy) Secrets() []string {
	cfg, _ := s.current()
	if cfg == nil {
		return nil
	}
	return cfg.rules.Secrets()
}

// await returns the config, or nil if that or the lease does not come in time.
func (s *SandboxProxy) await(ctx context.Context) *config {
	cfg, configured := s.current()
	if cfg != nil && s.lease.Load().Valid() {
		return cfg
	}
	ctx, cancel := context.WithTimeout(ctx, configWait)
	defer cancel()
	select {
	case <-configured:
	case <-ctx.Done():
	}
	if s.lease.Load().Await(ctx) != nil {
		return nil
	}
	cfg, _ = s.current()
	return cfg
}

func (s *SandboxProxy) current() (*config, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.config, s.configured
}

// begin counts one more piece of work, unless there are too many. If it reports true, call end.
func (s *SandboxProxy) begin() bool {
	own := s.busy.Add(1)
	all := s.proxy.busy.Add(1)
	isUnfair := all > s.proxy.maxBusy/2 && own > fairBusy
	if own > MaxBusy || all > s.proxy.maxBusy || isUnfair {
		s.end()
		return false
	}
	return true
}

func (s *SandboxProxy) end() {
	s.busy.Add(-1)
	s.proxy.busy.Add(-1)
}

// enter makes a passage of the work that begin has counted. Call leave in place of end.
func (s *SandboxProxy) enter(cut func()) *passage {
	p := &passage{cut: cut}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.passages == nil {
		s.passages = map[*passage]struct{}{}
	}
	s.passages[p] = struct{}{}
	return p
}

// adopt gives a passage its route. It fails if the config has changed since that was planned.
func (s *SandboxProxy) adopt(p *passage, r *route) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.config != r.config {
		return false
	}
	p.route = r
	return true
}

func (s *SandboxProxy) leave(p *passage) {
	s.end()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.passages, p)
}

// note writes an attempt to the log. problem may be nil.
func (s *SandboxProxy) note(protocol string, d policy.Destination, port uint16, v policy.Verdict, problem error) {
	c := &networkpb.Contact{Protocol: protocol, Name: d.Name, Port: uint32(port), Allowed: v.Allowed, Rule: v.Rule}
	if d.Addr.IsValid() {
		c.Address = d.Addr.String()
	}
	switch {
	case v.Operators, protocol == "dns" && problem != nil:
	case d.Name != "" && (d.Resolved || !v.Allowed):
		c.CoveredBy = d.Name
	default:
		c.CoveredBy = c.Address
	}
	if problem != nil {
		c.Problem = problem.Error()
	}
	s.proxy.counters.count(v, problem)
	s.Journal.Note(c)
}
