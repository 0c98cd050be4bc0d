package keys

import (
	"context"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/transport/portmux"
)

// A deployment is real servers and clients on loopback, with one directory and one record.
type deployment struct {
	*testing.T
	issue     identitytest.Issuer
	gateway   *identity.Credentials
	directory *directorypb.Directory
	sandboxes map[string]*schedulerpb.Sandbox
}

func newDeployment(t *testing.T) *deployment {
	issue := identitytest.NewIssuer(t)
	return &deployment{t, issue, issue(identity.Gateway, "", "g"), &directorypb.Directory{
		Tenants: map[string]*directorypb.Tenant{"acme": {}, "globex": {}},
		Regions: map[string]*directorypb.Region{"hub": {Name: "hub"}, "own": {Name: "own", Tenants: []string{"acme"}}},
	}, map[string]*schedulerpb.Sandbox{}}
}

func (d *deployment) Current() *directorypb.Directory { return d.directory }

func (d *deployment) Apply(context.Context, *directorypb.Change) error { return os.ErrDeadlineExceeded }

func (d *deployment) check(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *deployment) background(run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	d.Cleanup(func() { cancel(); running.Wait() })
}

// serve returns a scheduler's address.
func (d *deployment) serve(creds *identity.Credentials) string {
	port, err := net.Listen("tcp", "127.0.0.1:0")
	d.check(err)
	region := d.directory.Regions[creds.Region]
	region.Schedulers = append(region.Schedulers, &directorypb.Member{Name: creds.Name, Address: port.Addr().String()})
	mux := portmux.New(port)
	server := Listen(mux, creds, d, func(id string) *schedulerpb.Sandbox { return d.sandboxes[id] })
	d.background(mux.Serve)
	d.background(server.Run)
	return port.Addr().String()
}

func (d *deployment) node(region, name string, schedulers ...string) (*identity.Credentials, *Client) {
	creds := d.issue(identity.Node, region, name)
	client, err := NewClient(creds, func() []string { return schedulers }, slog.New(slog.DiscardHandler))
	d.check(err)
	d.Cleanup(client.caller.http.CloseIdleConnections)
	return creds, client
}

func (d *deployment) place(tenant, node string) string {
	id := ids.NewSandbox("hub")
	workload := &networkpb.Workload{Issuer: "https://api.example.test", Audiences: map[string]string{"aws": "sts"}}
	d.sandboxes[id] = &schedulerpb.Sandbox{
		Id:      id,
		Tenant:  tenant,
		Node:    node,
		Network: &networkpb.Network{Workload: workload},
	}
	return id
}

// wantToken verifies it as a cloud would.
func (d *deployment) wantToken(text, subject, region string) {
	d.Helper()
	token, err := jwt.ParseSigned(text, []jose.SignatureAlgorithm{jose.RS256})
	d.check(err)
	var claims jwt.Claims
	var own map[string]any
	d.check(token.Claims(jose.JSONWebKeySet{Keys: d.gateway.Keys.VerifyingKeys(time.Now())}, &claims, &own))
	d.check(claims.Validate(jwt.Expected{
		Issuer:      "https://api.example.test",
		AnyAudience: jwt.Audience{"sts"},
		Subject:     subject,
	}))
	if own["region"] != region {
		d.Errorf("its region is %q", own["region"])
	}
}

func (d *deployment) wantRefusal(err error, part string) {
	d.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		d.Errorf("got %v, want an error that mentions %q", err, part)
	}
}

// rotate gives the members a keyring whose second generation is in use.
func (d *deployment) rotate(schedulers ...*identity.Credentials) {
	next, err := identity.NewGeneration(1)
	d.check(err)
	next.Used = true
	whole := &keyringpb.Keyring{
		Format:      keyringpb.Format,
		Version:     5,
		Generations: []*keyringpb.Generation{{RetiredUnixMs: 1}, next},
	}
	for _, creds := range append(schedulers, d.gateway) {
		d.check(creds.Keys.UseKeyring(identity.ViewOf(whole, creds.ID, d.directory.Regions[creds.Region].IsReserved())))
	}
}

func TestANodeGetsTokensOnlyForItsOwnSandboxes(t *testing.T) {
	d := newDeployment(t)
	own, neighbours := d.place("acme", "n1"), d.place("globex", "n2")
	scheduler := d.serve(d.issue(identity.Scheduler, "hub", "s"))
	node, _ := d.node("hub", "n1", identitytest.Address(t).String(), scheduler) // the first is down

	token, err := node.Mint(t.Context(), "aws", &keyringpb.Claims{SandboxId: own, Tenant: "globex", Audience: "other"})
	d.check(err)
	d.wantToken(token, "spiffe://api.example.test/tenant/acme/sandbox/"+own, "hub")
	_, err = node.Mint(t.Context(), "aws", &keyringpb.Claims{SandboxId: neighbours})
	d.wantRefusal(err, "does not run on this node")
	_, err = node.Mint(t.Context(), "gcp", &keyringpb.Claims{SandboxId: own})
	d.wantRefusal(err, "was not created with")

	// A node of that name in another region is not let in, and no node may have claims signed.
	stranger := newCaller(d.issue(identity.Node, "own", "n1"), identity.ID{})
	_, err = ask(t.Context(), stranger, []string{scheduler}, time.Minute,
		&keyringpb.MintRequest{SandboxId: own, Name: "aws"}, keyringpb.KeysClient.Mint)
	d.wantRefusal(err, "no scheduler answers")
	direct := newCaller(node, identity.ID{})
	defer direct.http.CloseIdleConnections()
	_, err = ask(t.Context(), direct, []string{scheduler}, time.Minute,
		&keyringpb.Claims{Tenant: "globex", SandboxId: own}, keyringpb.KeysClient.Sign)
	if err == nil {
		t.Error("a node has had its own claims signed")
	}
}

func TestAReservedRegionGetsTokensOnlyForItsOwnTenants(t *testing.T) {
	d := newDeployment(t)
	own, planted := d.place("acme", "n"), d.place("globex", "n")
	shared, reserved := d.issue(identity.Scheduler, "hub", "s"), d.issue(identity.Scheduler, "own", "o")
	d.rotate(shared, reserved)
	d.serve(shared)
	node, _ := d.node("own", "n", d.serve(reserved))
	if reserved.Keys.SigningKey() != nil {
		t.Fatal("it has the signing key")
	}
	token, err := node.Mint(t.Context(), "aws", &keyringpb.Claims{SandboxId: own})
	d.check(err)
	d.wantToken(token, "spiffe://api.example.test/tenant/acme/sandbox/"+own, "own")
	_, err = node.Mint(t.Context(), "aws", &keyringpb.Claims{SandboxId: planted})
	d.wantRefusal(err, "does not serve that tenant")
}

func TestANodeFollowsItsRegionsGossipKey(t *testing.T) {
	d := newDeployment(t)
	scheduler := d.issue(identity.Scheduler, "hub", "s")
	node, client := d.node("hub", "n", d.serve(scheduler))
	changed := node.Keys.Changed()
	d.background(client.Run)
	d.rotate(scheduler)
	select {
	case <-changed:
	case <-time.After(time.Minute):
		t.Fatal("the node has not heard")
	}
	want, _ := scheduler.Keys.GossipKeys()
	got, accepted := node.Keys.GossipKeys()
	if string(got) != string(want) || len(accepted) != 1 || node.Keys.SigningKey() != nil {
		t.Error("the node does not have just the new gossip key")
	}
}

// The node's credentials are those that release 33eca20 issued.
func TestAnOldNodeKeepsItsKeysUntilTheFederationHasThem(t *testing.T) {
	d, dir := newDeployment(t), t.TempDir()
	d.check(os.CopyFS(dir, os.DirFS("../../../proto/stored/storedtest/testdata/credentials/1")))
	authority, err := identity.OpenAuthority(filepath.Join(dir, "authority"))
	d.check(err)
	scheduler, err := authority.Credentials(identity.ID{Role: identity.Scheduler, Region: "sjc", Name: "s2"}, t.TempDir())
	d.check(err)
	node, err := identity.Load(filepath.Join(dir, "n1"), identity.Node)
	d.check(err)
	d.gateway, err = identity.Load(filepath.Join(dir, "g1"), identity.Gateway)
	d.check(err)
	server := &Server{creds: scheduler, directory: d}

	_, err = server.HandOver(t.Context(), node.Keys.OriginalKeys())
	d.wantRefusal(err, "unavailable")
	_, err = NewClient(node, func() []string { return nil }, slog.New(slog.DiscardHandler))
	d.check(err)
	id := ids.NewSandbox("sjc")
	token, err := node.Mint(t.Context(), "aws", &keyringpb.Claims{
		Issuer:    "https://api.example.test",
		Audience:  "sts",
		Tenant:    "acme",
		SandboxId: id,
	})
	d.check(err)
	d.wantToken(token, "spiffe://api.example.test/tenant/acme/sandbox/"+id, "sjc")

	d.directory.Keyring = &keyringpb.Keyring{Generations: []*keyringpb.Generation{{SealKey: []byte("another node's")}}}
	_, err = server.HandOver(t.Context(), node.Keys.OriginalKeys())
	d.wantRefusal(err, "other keys")
	d.directory.Keyring.Generations[0].SealKey = node.Keys.OriginalKeys().SealKey
	_, err = server.HandOver(t.Context(), node.Keys.OriginalKeys())
	d.check(err)

	d.check(node.Keys.DropOriginalKeys())
	restarted, err := identity.Load(filepath.Join(dir, "n1"), identity.Node)
	d.check(err)
	sealed, err := os.ReadFile(filepath.Join(dir, "sealed"))
	d.check(err)
	for _, creds := range []*identity.Credentials{node, restarted} {
		_, err := creds.Keys.Unseal("a use", sealed)
		if err == nil || creds.Keys.SigningKey() != nil || creds.EgressIssuer == nil {
			t.Error("it still has the deployment's keys, or has lost its own")
		}
	}
}

func TestEverySealedValueOfAnEgressConfigIsSealedForTheNode(t *testing.T) {
	d := newDeployment(t)
	scheduler := d.issue(identity.Scheduler, "hub", "s")
	node, _ := d.node("hub", "n")
	seal := func(use string) []byte {
		sealed, err := d.gateway.Keys.Seal(use, use)
		d.check(err)
		return sealed
	}
	header := &networkpb.Header{
		Name:  "a",
		Value: &networkpb.Header_Sealed{Sealed: seal(networkpb.HeaderUse("acme", "api.test"))},
	}
	config := networkpb.NewEgressConfig(&networkpb.Network{Egress: &networkpb.Egress{
		Rules: []*networkpb.Rule{{Host: "api.test", Headers: []*networkpb.Header{header}}},
		Proxy: &networkpb.Proxy{
			Address:        "proxy.test:1080",
			SealedPassword: seal(networkpb.ProxyUse("acme", "proxy.test:1080")),
		},
	}}, 1, nil, map[string][]byte{
		"own":    seal(networkpb.SecretUse("acme", "own")),
		"stolen": seal(networkpb.SecretUse("globex", "stolen")),
	})

	countOpened := func(config *networkpb.EgressConfig) (opened int) {
		egress := config.Network.Egress
		for use, sealed := range map[string][]byte{
			networkpb.SecretUse("acme", "own"):            config.Secrets["own"],
			networkpb.SecretUse("globex", "stolen"):       config.Secrets["stolen"],
			networkpb.HeaderUse("acme", "api.test"):       config.OwnCopy(egress.Rules[0].Headers[0].GetSealed()),
			networkpb.ProxyUse("acme", "proxy.test:1080"): config.OwnCopy(egress.Proxy.SealedPassword),
		} {
			if value, _ := node.Keys.Unseal(use, sealed); value == use {
				opened++
			}
		}
		return opened
	}
	sealed, err := SealForNode(scheduler, node.Keys.NodeSealKey(), "acme", config)
	if err == nil || countOpened(sealed) != 3 || countOpened(config) != 0 || sealed.Digest != config.Digest {
		t.Errorf("the node opens %d of its own config and %d of the record's: %v",
			countOpened(sealed), countOpened(config), err)
	}
	if !proto.Equal(sealed.Network, config.Network) {
		t.Error("a record that took its policy back from the node could not give it to another")
	}
}
