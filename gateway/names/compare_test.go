package names

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/schedulerpb"
)

func TestASandboxIsHandedBackOnlyIfItHasWhatIsAskedFor(t *testing.T) {
	const (
		offline  = `network{egress{offline: true}}`
		onlyA    = `network{egress{offline: true lists{allow: "a.example"}}}`
		aAndB    = `network{egress{offline: true lists{allow: ["a.example", "b.example"]}}}`
		proxy    = `network{egress{proxy{address: "p.example:1080" sealed_password: "1"}}}`
		rule     = `network{egress{rules{host: "a.example" headers{name: "Key" sealed: "1"}}}}`
		private  = `network{ingress{private: true}}`
		durable  = `metadata{key: "skerry.durable" value: "10s"}`
		variable = `env{key: "A" value: "1"} env_digest: "x"`
	)
	regions := func(list string) string { return `metadata{key: "skerry.regions" value: "` + list + `"}` }
	sealedAgain := func(text string) string { return strings.Replace(text, `"1"`, `"2"`, 1) }
	for _, c := range []struct{ asked, has, want string }{
		{"", "", ""},
		{`timeout_ms: 1 metadata{key: "own" value: "1"}`, `metadata{key: "own" value: "2"}`, ""},
		{"", offline + regions("fra") + durable + `env_digest: "x" lifecycle{pause_on_timeout: true}`, ""},
		{`template_id: "a"`, `template_id: "b"`, "made from b"},
		{"cpus: 4", "cpus: 2", "2 CPUs"},
		{variable, `env_digest: "x"`, ""},
		{variable, `env_digest: "y"`, "envVars"},
		{`mounts{volume_id: "v" path: "/a"}`, `mounts{volume_id: "v" path: "/b"}`, "volumeMounts"},

		{offline, "", "more of the network"},
		{offline, onlyA, "more of the network"},
		{onlyA, aAndB, "more of the network"},
		{`network{egress{lists{deny: "a.example"}}}`, "", "more of the network"},
		{aAndB, onlyA, ""},
		{proxy, "", "egressProxy"},
		{"", proxy, "egressProxy"},
		{proxy, sealedAgain(proxy), ""},
		{rule, sealedAgain(rule), ""},
		{rule, "", "rules"},
		{private, "", "public ports"},
		{"", private, ""},

		{regions("fra"), "", "without skerry.regions"},
		{regions("fra"), regions("fra,sin"), `skerry.regions "fra,sin"`},
		{regions("SIN, fra"), regions("fra,sin"), ""},
		{regions("fra,sin"), regions("fra"), ""},
		{durable + "checkpoint_interval_ms: 10000", "", "without skerry.durable"},
		{durable + "checkpoint_interval_ms: 10000", "durability{interval_ms: 10000}", ""},
		{`metadata{key: "skerry.rewind" value: "quiet"}`, "", "without skerry.rewind"},
		{"lifecycle{pause_on_timeout: true}", "", "at its timeout"},
		{"lifecycle{pause_on_timeout: true}", "lifecycle{pause_on_timeout: true disk_only: true}", "at its timeout"},
	} {
		req, sandbox := &schedulerpb.CreateRequest{}, &schedulerpb.Sandbox{}
		for m, text := range map[proto.Message]string{req: c.asked, sandbox: c.has} {
			if err := prototext.Unmarshal([]byte(text), m); err != nil {
				t.Fatal(err)
			}
		}
		got := difference(req, sandbox)
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("asking %q of %q: got %q, want %q", c.asked, c.has, got, c.want)
		}
	}
}
