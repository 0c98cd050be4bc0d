package gateway

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"skerry.dev/skerry/proto/api"
)

const someSandbox = "fraabcdefghijklmnopqrst"

func TestSandboxDomainIsKeptApart(t *testing.T) {
	apart := newHosts(Config{PublicURL: "https://api.example.test", SandboxDomain: "boxes.test:8443"})
	around := newHosts(Config{PublicURL: "https://api.boxes.test", SandboxDomain: "boxes.test"})
	for _, c := range []struct {
		hosts   hosts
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
		{newHosts(Config{}), "80-" + someSandbox + ".any.test", true},
	} {
		if refusal := c.hosts.check(&http.Request{Host: c.host, URL: &url.URL{}}); (refusal == nil) != c.allowed {
			t.Errorf("%s, with sandboxes under %q: got %v", c.host, c.hosts.sandboxes, refusal)
		}
	}
}

func TestOnlyDialoguesMayPause(t *testing.T) {
	for url, want := range map[string]bool{
		"http://api.test/process.Process/StreamInput": true,
		"http://80-" + someSandbox + ".test/files":    true,
		"http://49983-" + someSandbox + ".test/files": false,
		"http://api.test/mcp":                         false,
	} {
		if isDialogue(httptest.NewRequest(http.MethodPost, url, nil)) != want {
			t.Errorf("%s: want %v", url, want)
		}
	}
}
