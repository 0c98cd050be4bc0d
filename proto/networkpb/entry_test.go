package networkpb

import (
	"strings"
	"testing"
)

func TestParseEntry(t *testing.T) {
	for text, want := range map[string]string{
		" API.Example.Test. ": "api.example.test",
		"*.example.test":      "*.example.test",
		"_srv.test":           "_srv.test",
		"bücher.test":         "xn--bcher-kva.test",
		"*":                   "0.0.0.0/0",
		"192.0.2.7/24":        "192.0.2.0/24",
		"192.0.2.7/32":        "192.0.2.7",
		"::ffff:192.0.2.7":    "192.0.2.7",
		"2001:DB8::1/32":      "2001:db8::/32",
		"":                    "",
		"*.":                  "",
		"a.*.test":            "",
		"*a.test":             "",
		"a..test":             "",
		"a.test:443":          "",
		"http://a.test":       "",
		"a.test/x":            "",
		"a b":                 "",
		"a.test\n.b":          "",
		"192.0.2.0/33":        "",
		"fe80::1%eth0":        "",

		strings.Repeat("a", 64) + ".test": "",
		// C's resolver takes these for addresses.
		"192.0.2": "", "192.000.002.001": "", "0x7f.0x1": "", "2130706433": "",
	} {
		entry, err := ParseEntry(text)
		if (err != nil) != (want == "") || entry.String() != want {
			t.Errorf("%q gave %q, %v; want %q", text, entry, err, want)
		}
	}
}

func FuzzParseEntry(f *testing.F) {
	for _, seed := range []string{"a.test", "*.A.test.", "::ffff:1.2.3.4/100", "\u212a.test", "1.2.3.4/8"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		entry, err := ParseEntry(text)
		if again, againErr := ParseEntry(entry.String()); err == nil && (againErr != nil || again != entry) {
			t.Errorf("%q gave %v, which a node would read as %v, %v", text, entry, again, againErr)
		}
		if name, ok := HostName(text); ok && (len(name) < len(text)-1 || strings.ContainsAny(name, "/:@\\* \r\n\x00")) {
			t.Errorf("%q passed as the name %q", text, name)
		}
	})
}

func TestFillDoesNotSearchValues(t *testing.T) {
	got, err := Fill("$x ${HOME} ${e2b.secrets.A}:${e2b.identity.tokens.B}", func(p Placeholder) (string, error) {
		return "<" + p.String() + ">", nil
	})
	if want := "$x ${HOME} <${e2b.secrets.a}>:<${e2b.identity.tokens.B}>"; got != want || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := Fill("${e2b.secrets.open", nil); err == nil {
		t.Error("a placeholder without its end passed")
	}
}
