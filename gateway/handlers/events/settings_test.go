package events

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/api"
)

func TestSettings(t *testing.T) {
	for text, want := range map[string]string{
		`{"url": " HTTPS://Example.COM.:8443/a?b=c "}`:          "",
		`{"url": "http://[2001:db8::1]/"}`:                      "",
		`{"url": "https://bücher.example"}`:                     "",
		`{"events": [" Sandbox.Lifecycle.Killed"]}`:             "",
		`{"url": "example.com/hook"}`:                           "absolute",
		`{"url": "ftp://example.com"}`:                          "absolute",
		`{"url": "http://example.com/a\r\nHost: b"}`:            "absolute",
		`{"url": "https://user:password@example.com"}`:          "a user or a password",
		`{"url": "https://example.com:0"}`:                      "port",
		`{"url": "https://example.com:65536"}`:                  "port",
		`{"url": "http://2130706433"}`:                          "neither a domain nor",
		`{"url": "http://0x7f.1"}`:                              "neither a domain nor",
		`{"url": "http://[fe80::1%25eth0]"}`:                    "neither a domain nor",
		`{"url": "http://LocalHost.:3000"}`:                     "--egress-allow",
		`{"url": "http://a/` + strings.Repeat("x", 2048) + `"}`: "too long",
		`{"name": " "}`:                                         "name must have",
		`{"signatureSecret": ""}`:                               "signatureSecret must have",
		`{"events": []}`:                                        "at least one",
		`{"events": ["killed"]}`:                                "the types of events are sandbox.lifecycle.created,",
	} {
		var body api.WebhookSettings
		if err := json.Unmarshal([]byte(text), &body); err != nil {
			t.Fatal(err)
		}
		if _, err := readSettings(body); !strings.Contains(fmt.Sprint(err), cmp.Or(want, "<nil>")) {
			t.Errorf("%.80s: %v; want %q", text, err, want)
		}
	}
}
