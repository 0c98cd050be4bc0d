package netpolicy

import (
	"encoding/json"
	"net/http"
	"testing"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestACloneHasItsSourcesNetworkUnlessItsCreateNamesAnother(t *testing.T) {
	const (
		rules   = `rules {host: "a.test"}`
		ingress = `ingress {private: true}`
		source  = `egress {offline: true lists {allow: "a.test"} ` + rules + `} ` + ingress
	)
	sdk := func(lang, version string) http.Header {
		return http.Header{"Publisher": {"e2b"}, "Lang": {lang}, "Package_version": {version}}
	}
	for name, c := range map[string]struct {
		body, own string
		header    http.Header
		want      string
	}{
		"nothing named": {`{}`, ``, nil, source},
		"the internet":  {`{"allow_internet_access": true}`, ``, nil, `egress {` + rules + `} ` + ingress},
		"the internet, by an SDK that is asked to": {
			`{"allow_internet_access": true}`, ``, sdk("python", "2.100.0"), `egress {` + rules + `} ` + ingress,
		},
		"the internet, by an SDK that always says so": {`{"allow_internet_access": true}`, ``, sdk("js", "2.45.0"), source},
		"offline": {
			`{"allow_internet_access": false}`, `egress {offline: true}`, nil, `egress {offline: true ` + rules + `} ` + ingress,
		},
		"another host": {
			`{"network": {"allowOut": ["b.test"]}}`, `egress {lists {allow: "b.test"}}`, nil,
			`egress {lists {allow: "b.test"} ` + rules + `} ` + ingress,
		},
		"empty lists": {`{"network": {"allowOut": [], "denyOut": []}}`, ``, nil, source},
		"only other rules": {
			`{"network": {"rules": {}}}`, ``, nil, `egress {offline: true lists {allow: "a.test"}} ` + ingress,
		},
		"public ports": {
			`{"network": {"allowPublicTraffic": true}}`, ``, nil, `egress {offline: true lists {allow: "a.test"} ` + rules + `}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			var body api.NewSandbox
			storedtest.Check(t, json.Unmarshal([]byte(c.body), &body))
			from := storedtest.Parse[networkpb.Network](t, source)
			own := storedtest.Parse[networkpb.Network](t, c.own)
			storedtest.Holds(t, Inherit(from, own, c.header, &body), c.want)
		})
	}
}

func TestASnapshotWhosePolicyIsNotKnownIsOffline(t *testing.T) {
	storedtest.Holds(t, OfSnapshot(&schedulerpb.Snapshot{}), `egress {offline: true}`)
	storedtest.Holds(t, OfSnapshot(&schedulerpb.Snapshot{Network: &networkpb.Network{}}), ``)
}
