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

	// permitWait is how long traffic waits for a copy that has just started to be named.
	permitWait = 15 * time.Second
)

var tooBusy = policy.Verdict{Operators: true, Rule: fmt.Sprintf("the limit of %d connections at once, or the node's", MaxBusy)}

// An Outlet is one machine's way out. It is shut until it has a permit. It is safe
// for concurrent use.
type SandboxProxy struct {
	Journal journal.Journal

	proxy   *Proxy
	guest   netip.Addr
	names   names
	lookups *rate.Limiter
	busy    atomic.Int64
	lease   atomic.Pointer[lease.Lease] // nil unless the sandbox is durable

	mu      sync.Mutex
	grant   *grant        // nil while shut
	granted chan struct{} // closed while grant is not nil
	flows   map[*flow]struct{}
}

// A grant is a permit, ready for use. It never changes.
type grant struct {
	*policy.Policy
	rules *inject.Rules
	via   *networkpb.Proxy // the sandbox's own, or nil
	// readableTokens names the identity tokens that the guest may have.
	readableTokens []string
}

// NewOutlet serves the machine that has an address.
func (p *Proxy) ForSandbox(guest netip.Addr) *SandboxProxy {
	o := p.newOutlet(guest)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.outlets[guest] = o
	return o
}

func (p *Proxy) newOutlet(guest netip.Addr) *SandboxProxy {
	return &SandboxProxy{proxy: p, guest: guest, lookups: rate.NewLimiter(lookupsPerSecond, lookupBurst), granted: make(chan struct{})}
}

// Remove is called before the address goes to another machine.
func (o *SandboxProxy) Remove() {
	o.proxy.mu.Lock()
	delete(o.proxy.outlets, o.guest)
	o.proxy.mu.Unlock()
	o.Shut()
}

// Permit opens the outlet, or changes its policy. When it returns, the connections
// that the permit does not allow have been cut. After an error the outlet is shut.
func (o *SandboxProxy) Apply(subject inject.Subject, permit *networkpb.EgressConfig) error {
	compiled, err := policy.New(o.proxy.guard, permit)
	if err != nil {
		o.Shut()
		return err
	}
	g := &grant{
		Policy:         compiled,
		rules:          inject.NewRules(o.proxy.cfg.Credentials, subject, permit),
		via:            permit.GetNetwork().GetEgress().GetProxy(),
		readableTokens: permit.GetNetwork().GetWorkload().GetReadable(),
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.grant == nil {
		close(o.granted)
	}
	o.grant = g
	for f := range o.flows {
		if f.route != nil && !f.stillAllowed(g, f.route) {
			f.cut()
		}
	}
	return nil
}

// Shut cuts every connection, and takes the permit away.
func (o *SandboxProxy) Shut() {
	o.mu.Lock()
	if o.grant != nil {
		o.grant, o.granted = nil, make(chan struct{})
	}
	flows := slices.Collect(maps.Keys(o.flows))
	o.mu.Unlock()
	for _, f := range flows {
		f.cut()
	}
}

// await returns the grant, or nil if that or the lease does not come in time.
func (o *SandboxProxy) await(ctx context.Context) *grant {
	g, granted := o.current()
	if g != nil && o.lease.Load().Valid() {
		return g
	}
	ctx, cancel := context.WithTimeout(ctx, permitWait)
	defer cancel()
	select {
	case <-granted:
	case <-ctx.Done():
	}
	if o.lease.Load().Await(ctx) != nil {
		return nil
	}
	g, _ = o.current()
	return g
}

func (o *SandboxProxy) current() (*grant, <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.grant, o.granted
}

// begin counts one more piece of work, unless there are too many. Then call end.
func (o *SandboxProxy) begin() bool {
	own, all := o.busy.Add(1), o.proxy.busy.Add(1)
	if own > MaxBusy || all > o.proxy.maxBusy || all > o.proxy.maxBusy/2 && own > fairBusy {
		o.end()
		return false
	}
	return true
}

func (o *SandboxProxy) end() {
	o.busy.Add(-1)
	o.proxy.busy.Add(-1)
}

// note writes an attempt to the log. problem may be nil.
func (o *SandboxProxy) note(protocol string, d policy.Destination, port uint16, v policy.Verdict, problem error) {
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
	o.proxy.tally.count(v, problem)
	o.Journal.Note(c)
}
