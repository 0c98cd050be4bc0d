package gateway

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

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
		h, r := newHosts(c.cfg), &http.Request{Host: c.host}
		if sandbox, volumes := h.sandboxDomain(r), h.volumeDomain(r); sandbox != c.sandbox || volumes != c.volumes {
			t.Errorf("%q at %s: got %s and %s, want %s and %s", c.host, c.cfg.PublicURL, sandbox, volumes, c.sandbox, c.volumes)
		}
	}
}

func TestOnlyVolumesContentIsServedUnderTheSandboxDomain(t *testing.T) {
	h := newHosts(Config{PublicURL: "https://skerry.example.test", SandboxDomain: "boxes.test"})
	for url, allowed := range map[string]bool{
		"https://api.boxes.test/volumecontent/v/file": true,
		"https://www.boxes.test/volumecontent/v/file": false,
		"https://api.boxes.test/console":              false,
	} {
		if refusal := h.check(httptest.NewRequest(http.MethodGet, url, nil)); (refusal == nil) != allowed {
			t.Errorf("%s: got %v", url, refusal)
		}
	}
}
