package policy

import (
	"net/netip"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/networkpb"
)

// Nothing here sends a packet.

func listsOf(allow, deny string) *networkpb.Lists {
	return &networkpb.Lists{Allow: strings.Fields(allow), Deny: strings.Fields(deny)}
}

func compile(t *testing.T, guard *Guard, own, ceiling *networkpb.Lists) *Policy {
	network := &networkpb.Network{Egress: &networkpb.Egress{Lists: own}}
	p, err := New(guard, &networkpb.EgressConfig{Ceiling: ceiling, Network: network})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// destination reads NAME@ADDRESS, or NAME?ADDRESS for a name that is only claimed.
func destination(text string) Destination {
	i := strings.IndexAny(text, "@?")
	addr, _ := netip.ParseAddr(text[i+1:])
	return Destination{Name: text[:i], Addr: addr, Resolved: text[i] == '@'}
}

func wantVerdict(t *testing.T, p *Policy, to string, allowed bool, rule string) {
	t.Helper()
	if v := p.Check(destination(to)); v.Allowed != allowed || !strings.Contains(v.Rule, rule) {
		t.Errorf("%s: got %+v, want %v by %q", to, v, allowed, rule)
	}
}

func TestClosedRangesStayClosed(t *testing.T) {
	guard := &Guard{
		IsHost:         func(a netip.Addr) bool { return a.String() == "198.51.100.1" },
		IsControlPlane: func(a netip.Addr) bool { return a.String() == "198.51.100.2" },
		Deny:           []netip.Prefix{netip.MustParsePrefix("198.51.100.128/25")},
	}
	everything := listsOf("0.0.0.0/0 ::/0 169.254.169.254 a.test", "")
	for _, p := range []*Policy{compile(t, guard, nil, nil), compile(t, guard, everything, everything)} {
		for rule, addrs := range map[string]string{
			"loopback":        "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1",
			"private":         "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 ::ffff:10.0.0.1",
			"carrier NAT":     "100.64.0.1 100.100.100.200 100.127.255.255",
			"link-local":      "169.254.169.254 ::ffff:169.254.169.254 fe80::1 fe80::1%eth0",
			"unique-local":    "fd00:ec2::254 fc00::1",
			"multicast":       "224.0.0.251 239.255.255.250 ff02::1",
			"metadata":        "168.63.129.16 192.0.0.192",
			"reserved":        "0.0.0.0 0.1.2.3 255.255.255.255 :: 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::",
			"the host itself": "198.51.100.1",
			"control plane":   "198.51.100.2",
			"--egress-deny":   "198.51.100.200",
		} {
			for addr := range strings.FieldsSeq(addrs) {
				wantVerdict(t, p, "@"+addr, false, rule)
				wantVerdict(t, p, "a.test@"+addr, false, rule)
			}
		}
		const open = "192.0.2.1 198.51.100.3 203.0.113.1 2001:db8::1 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0"
		for addr := range strings.FieldsSeq(open) {
			wantVerdict(t, p, "@"+addr, true, "")
		}
	}
}

func TestTheOperatorOpensRanges(t *testing.T) {
	guard := &Guard{
		Allow:          []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("10.1.0.2/32")},
		IsHost:         func(a netip.Addr) bool { return a.As4()[3] <= 2 },
		IsControlPlane: func(a netip.Addr) bool { return a.As4()[3] == 3 },
	}
	open := compile(t, guard, nil, nil)
	wantVerdict(t, open, "@10.1.0.9", true, "")
	wantVerdict(t, open, "@10.2.0.9", false, "private")
	wantVerdict(t, open, "@10.1.0.1", false, "the host itself")
	wantVerdict(t, open, "@10.1.0.2", true, "")
	wantVerdict(t, open, "@10.1.0.3", false, "control plane")
	wantVerdict(t, compile(t, guard, listsOf("a.test", ""), nil), "@10.1.0.9", false, "not in allowOut")
}

func TestLists(t *testing.T) {
	const addr = "192.0.2.1"
	for _, c := range []struct {
		allow, deny, to string
		allowed         bool
		rule            string
	}{
		{"a.test", "", "a.test@" + addr, true, "allowOut a.test"},
		{"a.test", "", "a.test?" + addr, false, "not in allowOut"},
		{"a.test", "", "b.a.test@", false, ""},
		{"a.test", "", "ba.test@", false, ""},
		{"*.a.test", "", "c.b.a.test@", true, ""},
		{"*.a.test", "", "a.test@", false, ""},
		{"*.a.test", "", "ba.test@", false, ""},
		{"", "a.test", "a.test?" + addr, false, "denyOut a.test"},
		{"", "a.test", "b.test@" + addr, true, "open"},
		{"a.test", "192.0.2.0/24", "a.test@" + addr, true, ""},
		{addr, "0.0.0.0/0", "@" + addr, true, ""},

		// A lookup is a message, even if no address could be reached.
		{addr, "0.0.0.0/0", "a.test@", false, "denyOut 0.0.0.0/0"},
		{"", "0.0.0.0/1 128.0.0.0/2 192.0.0.0/2", "a.test@", false, "denyOut"},
		{"", "0.0.0.0/1 128.0.0.0/2", "a.test@", true, ""},
		{"", "0.0.0.0/0", "@2001:db8::1", false, ""},
		{"0.0.0.0/0", "", "a.test@", true, ""},

		// Exceptions leave the rest open. Any other entry makes an allowlist.
		{addr, "192.0.2.0/24", "@203.0.113.1", true, "open"},
		{"b.a.test *.c.a.test", "*.a.test", "z.test@", true, "open"},
		{addr, "198.51.100.0/24", "@203.0.113.1", false, "not in allowOut"},
		{"*.a.test", "b.a.test", "z.test@", false, "not in allowOut"},
	} {
		t.Run(c.allow+" but "+c.deny, func(t *testing.T) {
			wantVerdict(t, compile(t, &Guard{}, listsOf(c.allow, c.deny), nil), c.to, c.allowed, c.rule)
			// As a ceiling, no list of the sandbox's own gets past it.
			wantVerdict(t, compile(t, &Guard{}, listsOf("*", ""), listsOf(c.allow, c.deny)), c.to, c.allowed, "")
		})
	}
}

func TestAnUnknownEntryIsAnError(t *testing.T) {
	if _, err := New(&Guard{}, &networkpb.EgressConfig{Ceiling: listsOf("", "a.test:443")}); err == nil {
		t.Error("an entry of a later release was ignored")
	}
}
