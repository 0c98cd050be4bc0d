package identity_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
)

func TestANodeOpensOnlyWhatIsSealedForIt(t *testing.T) {
	issue := identitytest.NewIssuer(t)
	gateway, scheduler := issue(identity.Gateway, "", "g"), issue(identity.Scheduler, "sjc", "s")
	node, neighbour := issue(identity.Node, "sjc", "n1"), issue(identity.Node, "sjc", "n2")
	check(t, errors.Join(node.Keys.MakeNodeSealKey(), neighbour.Keys.MakeNodeSealKey()))
	sealed, err := gateway.Keys.Seal("secret/a/x", "value")
	check(t, err)
	forNode, err := scheduler.Keys.SealForNode(node.Keys.NodeSealKey(), "secret/a/x", sealed)
	check(t, err)
	wantOpens(t, node, "secret/a/x", forNode, "value")

	if _, err := scheduler.Keys.SealForNode(node.Keys.NodeSealKey(), "secret/b/x", sealed); err == nil {
		t.Error("it opened for another tenant")
	}
	stranger := identitytest.NewIssuer(t)(identity.Scheduler, "sjc", "s")
	for _, other := range []*identity.Credentials{gateway, node, stranger} {
		wantShut(t, other, "secret/a/x", sealed)
	}
	for _, other := range []*identity.Credentials{gateway, scheduler, neighbour} {
		wantShut(t, other, "secret/a/x", forNode)
	}
	for cut := range len(forNode) {
		wantShut(t, node, "secret/a/x", forNode[:cut])
	}
}

func TestOnlySchedulersSign(t *testing.T) {
	issue := identitytest.NewIssuer(t)
	gateway, scheduler, node := issue(identity.Gateway, "", "g"), issue(identity.Scheduler, "sjc",
		"s"), issue(identity.Node, "sjc", "n")
	if gateway.Keys.SigningKey() != nil || node.Keys.SigningKey() != nil || node.Keys.OriginalKeys() != nil {
		t.Error("a gateway or a node has the signing key")
	}
	published := gateway.Keys.VerifyingKeys(time.Now())
	if len(published) != 1 || !published[0].IsPublic() || published[0].KeyID != scheduler.Keys.SigningKey().KeyID {
		t.Error("the gateway does not have just the public half of the scheduler's key")
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantOpens(t *testing.T, creds *identity.Credentials, use string, sealed []byte, want string) {
	t.Helper()
	if got, err := creds.Keys.Unseal(use, sealed); got != want {
		t.Errorf("%s got %q, %v", creds.ID, got, err)
	}
}

func wantShut(t *testing.T, creds *identity.Credentials, use string, sealed []byte) {
	t.Helper()
	if _, err := creds.Keys.Unseal(use, sealed); err == nil {
		t.Errorf("%s opened it", creds.ID)
	}
}

func TestCredentialsWithoutTheseKeysStillLoad(t *testing.T) {
	authority, err := identity.OpenAuthority(t.TempDir())
	dir := t.TempDir()
	err = errors.Join(err, authority.Issue(identity.ID{Role: identity.Gateway, Name: "g"}, dir),
		os.Remove(filepath.Join(dir, "seal.pub")), os.Remove(filepath.Join(dir, "workload.pub")))
	creds, loadErr := identity.Load(dir, identity.Gateway)
	if err := errors.Join(err, loadErr); err != nil {
		t.Fatal(err)
	}
	if _, err := creds.Keys.Seal("use", "value"); !errors.Is(err, identity.ErrOldCredentials) {
		t.Error(err)
	}
}
