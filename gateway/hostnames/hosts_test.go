package hostnames

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"skerry.dev/skerry/proto/api"
)

const someSandbox = "fraabcdefghijklmnopqrst"

func TestSandboxDomainIsKeptApart(t *testing.T) {
	apart := New(Config{PublicURL: "https://api.example.test", SandboxDomain: "boxes.test:8443"})
	around := New(Config{PublicURL: "https://api.boxes.test", SandboxDomain: "boxes.test"})
	for _, c := range []struct {
		hosts   Hosts
		host    string
		allowed bool
	}{
		{apart, "api.example.test", true},
		{apart, "[2001:db8::1]:443", true}, // a health check
		{apart, "otherboxes.test", true},
		{apart, "80-" + someSandbox + ".boxes.test:8443", true},
		{apart, "80-" + someSandbox + ".Boxes.Test.", true},
		{apart, api.DaemonPort + "-" + someSandbox + ".example.test", true}, // its answers run no script
		{apart, "80-" + someSandbox + ".example.test", false},
		{apart, "80-" + someSandbox + ".boxes.test.example.test", false},
		{apart, "80-" + someSandbox + ".", false},
		{apart, "boxes.test", false},
		{apart, "API.boxes.test.:8443", false},
		{apart, "x.80-" + someSandbox + ".boxes.test", false},
		{around, "api.boxes.test", true},
		{around, "www.boxes.test", false},
		{New(Config{}), "80-" + someSandbox + ".any.test", true},
	} {
		if refusal := c.hosts.Check(&http.Request{Host: c.host, URL: &url.URL{}}); (refusal == nil) != c.allowed {
			t.Errorf("%s, with sandboxes under %q: got %v", c.host, c.hosts.sandboxes, refusal)
		}
	}
}

func TestEveryReplyHasADomain(t *testing.T) {
	named := Config{PublicURL: "https://api.example.test:8443", Domain: "example.test:8443"}
	apart := Config{PublicURL: "https://api.example.test", Domain: "example.test", SandboxDomain: "boxes.test"}
	renamed := Config{PublicURL: "https://skerry.example.test", Domain: "example.test"}
	both := Config{PublicURL: "https://skerry.example.test", Domain: "example.test", SandboxDomain: "boxes.test"}
	plain := Config{PublicURL: "http://127.0.0.1:3000"}
	for _, c := range []struct {
		cfg                    Config
		host, sandbox, volumes string
	}{
		{named, "10.0.0.5", "example.test:8443", "example.test:8443"},
		{apart, "api.example.test", "boxes.test", "example.test"},
		{renamed, "skerry.example.test", "example.test", "example.test"},
		{both, "skerry.example.test", "boxes.test", "boxes.test"},

		{plain, "127.0.0.1:3000", "localhost:3000", noVolumeDomain},
		{plain, "[::1]:3000", "localhost:3000", noVolumeDomain},
		{plain, "localhost", "localhost", noVolumeDomain},
		{plain, "API.Example.test.:443", "example.test", "example.test"},
		{plain, "api.internal:8443", "internal:8443", "internal:8443"},
		{plain, "skerry.example.test", "skerry.example.test", "skerry.example.test"},
		{plain, "api.co.uk", "api.co.uk", "api.co.uk"},
		{plain, "api.github.io", "api.github.io", "api.github.io"},
		{plain, "10.0.0.5:3000", noSandboxDomain, noVolumeDomain},
		{plain, "[2001:db8::1]", noSandboxDomain, noVolumeDomain},
		{plain, "", noSandboxDomain, noVolumeDomain},
		{plain, "x@other.test", noSandboxDomain, noVolumeDomain},
	} {
		h := New(c.cfg)
		r := &http.Request{Host: c.host}
		if sandbox, volumes := h.SandboxDomain(r), h.VolumeDomain(r); sandbox != c.sandbox || volumes != c.volumes {
			t.Errorf("%q at %s: got %s and %s, want %s and %s", c.host, c.cfg.PublicURL, sandbox, volumes, c.sandbox, c.volumes)
		}
	}
}

func TestOnlyVolumesContentIsServedUnderTheSandboxDomain(t *testing.T) {
	h := New(Config{PublicURL: "https://skerry.example.test", SandboxDomain: "boxes.test"})
	for url, allowed := range map[string]bool{
		"https://api.boxes.test/volumecontent/v/file": true,
		"https://www.boxes.test/volumecontent/v/file": false,
		"https://api.boxes.test/console":              false,
	} {
		if refusal := h.Check(httptest.NewRequest(http.MethodGet, url, nil)); (refusal == nil) != allowed {
			t.Errorf("%s: got %v", url, refusal)
		}
	}
}
