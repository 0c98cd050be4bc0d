package httpx

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/api"
)

func TestUnknownFields(t *testing.T) {
	for _, c := range []struct{ body, want string }{
		{`{"templateID": "a", "pausedRetentionSeconds": 1, "TIMEOUT": 1}`, ""},
		{`{"metadata": {"any": "b"}, "mcp": {"any": {"c": 1}}}`, ""},
		{`{"gpu": null, "fast": false, "tags": [], "label": "", "retry": {"enabled": false}}`, ""},
		{
			`{"gpu": 0, "fast": true, "tags": ["a"], "label": "a", "retry": {"enabled": true}}`,
			"fast gpu label retry tags",
		},
		{`{"allow_internet": false, "allowedHosts": [], "allowMore": null}`, "allow_internet allowedHosts"},
		{
			`{"network": {"denyOut": [], "deny_out": [], "public": false, "later": null}}`,
			"network.deny_out network.public",
		},
		{
			`{"network": {"rules": {"a.test": [{"transform": {"body": "b"}}]}, "egressProxy": {"kind": "http"}}}`,
			"network.egressProxy.kind network.rules.transform.body",
		},
		{`{"autoResume": {"enabled": true, "after": 5}}`, "autoResume.after"},
	} {
		var value any
		if err := json.Unmarshal([]byte(c.body), &value); err != nil {
			t.Fatal(err)
		}
		got := unknownFields(value, reflect.TypeFor[*api.NewSandbox](), "")
		slices.Sort(got)
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", c.body, got, c.want)
		}
	}
}
