package policy

import (
	"net/netip"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/networkpb"
)

type entry = networkpb.Entry

// lists are one party's allowOut and denyOut.
type lists struct {
	owner       string // starts the name of a rule
	allow, deny []entry
	// closed is the rule that refuses whatever no entry matches, or empty if that is allowed.
	closed string
}

func newLists(owner string, spec *networkpb.Lists, offline bool) (l lists, err error) {
	l.owner = owner
	l.allow, err = parseAll(spec.GetAllow())
	if err != nil {
		return l, err
	}
	if l.deny, err = parseAll(spec.GetDeny()); err != nil {
		return l, err
	}
	switch {
	case offline:
		l.closed = "allow_internet_access: false"
	case covers(l.deny, networkpb.Everything):
		l.closed = owner + "denyOut " + networkpb.Everything.String()
	// An entry that is no exception to any denial can only be meant as part of an allowlist.
	case slices.ContainsFunc(l.allow, func(e entry) bool { return !l.denies(e) }):
		l.closed = "not in " + owner + "allowOut"
	}
	return l, nil
}

func parseAll(texts []string) ([]entry, error) {
	entries := make([]entry, len(texts))
	for i, text := range texts {
		var err error
		if entries[i], err = networkpb.ParseEntry(text); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// covers reports whether the entries together match every address of an IPv4 range.
func covers(entries []entry, p netip.Prefix) bool {
	var inside []entry
	for _, e := range entries {
		if e.Prefix.Overlaps(p) && e.Prefix.Bits() <= p.Bits() {
			return true
		}
		if e.Prefix.Overlaps(p) {
			inside = append(inside, e)
		}
	}
	if len(inside) == 0 || !p.Addr().Is4() {
		return false
	}
	upper := p.Addr().As4()
	upper[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	lowerHalf := netip.PrefixFrom(p.Addr(), p.Bits()+1)
	upperHalf := netip.PrefixFrom(netip.AddrFrom4(upper), p.Bits()+1)
	return covers(inside, lowerHalf) && covers(inside, upperHalf)
}

// denies reports whether deny matches all that e does.
func (l *lists) denies(e entry) bool {
	if e.Prefix.IsValid() {
		return covers(l.deny, e.Prefix)
	}
	return slices.ContainsFunc(l.deny, func(d entry) bool {
		return d == e || d.Wildcard && strings.HasSuffix(e.Domain, "."+d.Domain)
	})
}

// match returns the first entry for a name or an address. Either may be missing.
func match(entries []entry, name string, addr netip.Addr) (entry, bool) {
	for _, e := range entries {
		matchesName := name != "" && e.MatchesName(name)
		if e.Prefix == networkpb.Everything || e.Prefix.Contains(addr) || matchesName {
			return e, true
		}
	}
	return entry{}, false
}

func (l *lists) check(d Destination) Verdict {
	proven := d.Name
	if !d.Resolved {
		proven = ""
	}
	if e, ok := match(l.allow, proven, d.Addr); ok {
		return Verdict{Allowed: true, Rule: l.owner + "allowOut " + e.String()}
	}
	if e, ok := match(l.deny, d.Name, d.Addr); ok {
		return Verdict{Rule: l.owner + "denyOut " + e.String()}
	}
	if l.closed != "" {
		return Verdict{Rule: l.closed}
	}
	return Verdict{Allowed: true, Rule: "open by default"}
}

func isDomain(e entry) bool { return e.Domain != "" }
