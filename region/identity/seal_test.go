package identity_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/region/identity"
	"skerry.dev/skerry/region/identity/identitytest"
)

func TestOnlyNodesOpenWhatGatewaysSeal(t *testing.T) {
	issue := identitytest.NewIssuer(t)
	gateway, node := issue(identity.Gateway, "", "g"), issue(identity.Node, "sjc", "n")
	sealed, err := gateway.Seal("secret/a/x", "value")
	if got, openErr := node.Unseal("secret/a/x", sealed); got != "value" || err != nil {
		t.Fatal(got, err, openErr)
	}
	if _, err := node.Unseal("secret/b/x", sealed); err == nil {
		t.Error("it opened for another tenant")
	}
	for _, other := range []*identity.Credentials{gateway, issue(identity.Scheduler, "sjc", "s"), identitytest.NewIssuer(t)(identity.Node, "sjc", "n")} {
		if _, err := other.Unseal("secret/a/x", sealed); err == nil {
			t.Errorf("%s opened it", other.ID)
		}
	}
	if !gateway.WorkloadKey.IsPublic() || gateway.WorkloadKey.KeyID != node.WorkloadKey.KeyID {
		t.Error("the gateway does not have just the public half of the node's key")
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
	if _, err := creds.Seal("use", "value"); !errors.Is(err, identity.ErrOldCredentials) {
		t.Error(err)
	}
}
