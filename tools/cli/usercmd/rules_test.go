package usercmd

import (
	"reflect"
	"testing"

	"skerry.dev/skerry/proto/api"
)

func TestRuleFlags(t *testing.T) {
	rules := ruleFlags{}
	for _, text := range []string{"Token=A.example", " key = b.example : X-Key "} {
		if err := secretFlag(rules).Set(text); err != nil {
			t.Fatal(err)
		}
	}
	if err := headerFlag(rules).Set("b.example=Accept: a=b, c:d"); err != nil {
		t.Fatal(err)
	}
	setting := func(headers map[string]string) []api.Rule {
		return []api.Rule{{Transform: api.Transform{Headers: headers}}}
	}
	want := api.Egress{AllowOut: []string{"c.example", "a.example", "b.example"}, Rules: map[string][]api.Rule{
		"a.example": setting(map[string]string{"authorization": "Bearer ${e2b.secrets.token}"}),
		"b.example": setting(map[string]string{"x-key": "${e2b.secrets.key}", "accept": "a=b, c:d"}),
	}}
	got := api.Egress{AllowOut: []string{"c.example"}}
	rules.addTo(&got)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	for _, text := range []string{"token", "token=", "token=https://a.example", "token=a.example:443", "a}b=a.example"} {
		if secretFlag(rules).Set(text) == nil {
			t.Errorf("--secret took %q", text)
		}
	}
	if headerFlag(rules).Set("Accept: */*") == nil {
		t.Error("--header took one without a host")
	}
}
