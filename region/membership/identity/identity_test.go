package identity_test

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	. "skerry.dev/skerry/region/membership/identity" //nolint:staticcheck // the table reads better
	"skerry.dev/skerry/region/membership/identity/identitytest"
)

func TestBothEndsCheckRoles(t *testing.T) {
	issue, stranger := identitytest.NewIssuer(t), identitytest.NewIssuer(t)
	server := httptest.NewUnstartedServer(Allow(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, Caller(r.Context()).Name)
	}), Gateway))
	server.Listener = tls.NewListener(server.Listener,
		issue(Node, "sjc", "n1").TLS(ID{Role: Gateway}, ID{Role: Scheduler, Region: "sjc"}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	defer server.Close()

	gateway, n1 := issue(Gateway, "", "g1"), ID{Role: Node, Region: "sjc", Name: "n1"}
	trusting := func(config *tls.Config) *http.Transport {
		return &http.Transport{
			TLSClientConfig: &tls.Config{InsecureSkipVerify: true, GetClientCertificate: config.GetClientCertificate},
		}
	}
	const refused = "no connection"
	for name, c := range map[string]struct {
		transport *http.Transport
		want      string
	}{
		"the right role": {gateway.Transport(n1), "g1"},
		"a role for another service": {
			issue(Scheduler, "sjc", "s1").Transport(n1), "this role may not call this service\n",
		},
		"another region":               {issue(Scheduler, "fra", "s1").Transport(n1), refused},
		"another role":                 {issue(Node, "sjc", "n2").Transport(n1), refused},
		"another deployment":           {trusting(stranger(Gateway, "", "g1").TLS()), refused},
		"no certificate":               {trusting(&tls.Config{}), refused},
		"a server with the wrong name": {gateway.Transport(ID{Role: Node, Name: "n2"}), refused},
	} {
		got := refused
		if resp, err := (&http.Client{Transport: c.transport}).Get("https://" + server.Listener.Addr().String()); err == nil {
			body, _ := io.ReadAll(resp.Body)
			resp.Body.Close()
			got = string(body)
		}
		c.transport.CloseIdleConnections()
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestEachRoleGetsOnlyItsSecrets(t *testing.T) {
	issue := identitytest.NewIssuer(t)
	gateway, node := issue(Gateway, "", "g"), issue(Node, "sjc", "n")
	if gateway.GossipKey != nil || node.TokenKey != nil || node.AdminKey != "" {
		t.Error("a role has another's secret")
	}
	if string(node.GossipKey) != string(issue(Scheduler, "sjc", "s").GossipKey) ||
		string(node.GossipKey) == string(issue(Node, "fra", "n").GossipKey) {
		t.Error("gossip keys do not follow regions")
	}
	other := issue(Gateway, "", "g2")
	if string(other.TokenKey) != string(gateway.TokenKey) || other.AdminKey != gateway.AdminKey {
		t.Error("two gateways disagree on tokens")
	}
}
