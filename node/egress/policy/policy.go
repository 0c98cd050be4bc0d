// Package policy decides what a sandbox may reach. It sends nothing.
package policy

import (
	"net/netip"
	"slices"

	"skerry.dev/skerry/proto/networkpb"
)

// A Destination is where a sandbox wants to go.
type Destination struct {
	// Name is empty if none is known.
	Name string
	// Addr is invalid if only the name is in question, as for a lookup.
	Addr netip.Addr
	// Resolved says that the host has Addr from Name. A name that the guest merely
	// claims can get a connection refused, and never allowed.
	Resolved bool
}

// A Verdict names the rule that decided.
type Verdict struct {
	Allowed bool
	Rule    string
	// Operators says that the refusal is not the sandbox's own policy's.
	Operators bool
}

// A Policy is one sandbox's. A destination has to pass the guard, the tenant's
// ceiling and the sandbox's own lists.
type Policy struct {
	guard        *Guard
	ceiling, own lists
}

// New compiles the lists of a config.
func New(guard *Guard, config *networkpb.EgressConfig) (_ *Policy, err error) {
	p := &Policy{guard: guard}
	egress := config.GetNetwork().GetEgress()
	if p.ceiling, err = newLists("the tenant's ceiling's ", config.GetCeiling(), false); err != nil {
		return nil, err
	}
	p.own, err = newLists("", egress.GetLists(), egress.GetOffline())
	return p, err
}

// Check judges a destination.
func (p *Policy) Check(d Destination) Verdict {
	d.Addr = d.Addr.Unmap()
	if v := p.CheckForOperator(d); !v.Allowed {
		return v
	}
	return p.own.check(d)
}

// CheckForOperator is Check without the sandbox's own lists.
func (p *Policy) CheckForOperator(d Destination) Verdict {
	d.Addr = d.Addr.Unmap()
	if d.Addr.IsValid() {
		if v := p.guard.Check(d.Addr); !v.Allowed {
			return v
		}
	}
	v := p.ceiling.check(d)
	v.Operators = !v.Allowed
	return v
}

// SameCeiling reports whether CheckForOperator is the same for both.
func (p *Policy) SameCeiling(other *Policy) bool {
	return slices.Equal(p.ceiling.allow, other.ceiling.allow) && slices.Equal(p.ceiling.deny, other.ceiling.deny)
}

// CheckName says whether a name may be looked up. One that could be reached only
// if it resolved into an allowed range may not: the lookup itself is a message.
func (p *Policy) CheckName(name string) Verdict {
	return p.Check(Destination{Name: name, Resolved: true})
}

// Allows reports whether an entry allows a name as such, whatever its address.
func (p *Policy) Allows(name string) bool {
	names := func(e entry) bool { return e.MatchesName(name) }
	isListed := slices.ContainsFunc(p.own.allow, names) || slices.ContainsFunc(p.ceiling.allow, names)
	return isListed && p.CheckName(name).Allowed
}

// HasDomains reports whether a name can change a verdict.
func (p *Policy) HasDomains() bool {
	all := [][]entry{p.own.allow, p.own.deny, p.ceiling.allow, p.ceiling.deny}
	return slices.ContainsFunc(all, func(entries []entry) bool {
		return slices.ContainsFunc(entries, isDomain)
	})
}
