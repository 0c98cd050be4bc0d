// Package networkpb is a sandbox's network, as gateways, schedulers and nodes pass it on.
package networkpb

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"golang.org/x/net/idna"
)

// Format is the version of Log that this build writes.
const Format = 1

// MaxEntries bounds each of two Lists.
const MaxEntries = 256

const maxNameBytes = 253

// Everything, as an entry, matches every address and every name.
var Everything = netip.PrefixFrom(netip.IPv4Unspecified(), 0)

// The last label is no number, so that no address passes for a name, in any of
// the forms that C's resolver takes.
var (
	namePattern = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)
	numberLast  = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

// HostName returns a DNS name as entries have it, or false if it is not one.
func HostName(text string) (string, bool) {
	name := strings.Map(func(r rune) rune { // ToLower would make ASCII of some other letters
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, strings.TrimSuffix(text, "."))
	if len(name) > maxNameBytes || !namePattern.MatchString(name) || numberLast.MatchString(name) {
		return "", false
	}
	return name, true
}

// An Entry is a range of addresses, a domain, or all the names under a domain.
type Entry struct {
	Prefix   netip.Prefix // invalid for the other two
	Domain   string
	Wildcard bool
}

// ParseEntry reads an address, a CIDR range, a domain, *.DOMAIN or *.
func ParseEntry(text string) (Entry, error) {
	text = strings.TrimSpace(text)
	if text == "*" {
		return Entry{Prefix: Everything}, nil
	}
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return rangeEntry(prefix), nil
	}
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return rangeEntry(netip.PrefixFrom(addr, addr.BitLen())), nil
	}
	domain, wildcard := strings.CutPrefix(text, "*.")
	name, ok := HostName(domain)
	if !ok {
		if ascii, err := idna.Lookup.ToASCII(domain); err == nil {
			name, ok = HostName(ascii)
		}
	}
	if !ok {
		return Entry{}, fmt.Errorf("%.80q is not a domain, *.DOMAIN, an address or a CIDR range; "+
			"it can have no scheme, port or path", text)
	}
	return Entry{Domain: name, Wildcard: wildcard}, nil
}

func rangeEntry(prefix netip.Prefix) Entry {
	prefix = prefix.Masked()
	if prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return Entry{Prefix: prefix}
}

func (e Entry) String() string {
	switch {
	case e.Prefix.IsSingleIP():
		return e.Prefix.Addr().String()
	case e.Prefix.IsValid():
		return e.Prefix.String()
	case e.Wildcard:
		return "*." + e.Domain
	default:
		return e.Domain
	}
}

// MatchesName takes what HostName returns. A wildcard matches at any depth, and
// not its own domain.
func (e Entry) MatchesName(name string) bool {
	if e.Wildcard {
		return strings.HasSuffix(name, "."+e.Domain)
	}
	return e.Domain != "" && name == e.Domain
}

// NewLists checks and normalises two lists. It returns nil if both are empty.
func NewLists(allow, deny []string) (*Lists, error) {
	if len(allow)+len(deny) == 0 {
		return nil, nil //nolint:nilnil // in protobuf, a nil message is the valid empty one
	}
	allow, err := normalise("allowOut", allow)
	if err != nil {
		return nil, err
	}
	deny, err = normalise("denyOut", deny)
	if err != nil {
		return nil, err
	}
	return &Lists{Allow: allow, Deny: deny}, nil
}

func normalise(field string, texts []string) (entries []string, _ error) {
	if len(texts) > MaxEntries {
		return nil, fmt.Errorf("%s has more than %d entries; use wildcards or ranges", field, MaxEntries)
	}
	for _, text := range texts {
		entry, err := ParseEntry(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", field, err)
		}
		entries = append(entries, entry.String())
	}
	return entries, nil
}
