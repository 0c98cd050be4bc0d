package inject

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
)

func TestATokenOutlastsAnOutageOfTheSchedulers(t *testing.T) {
	creds := identitytest.NewIssuer(t)(identity.Node, "sjc", "n")
	synctest.Test(t, func(t *testing.T) {
		var outage error
		minted := 0
		creds.SetMinter(func(context.Context, string, *keyringpb.Claims) (string, error) {
			if outage != nil {
				return "", outage
			}
			minted++
			return fmt.Sprint("token ", minted), nil
		})
		workload := &networkpb.Workload{Audiences: map[string]string{"aws": "sts"}}
		rules := NewRules(creds, Subject{}, &networkpb.EgressConfig{Network: &networkpb.Network{Workload: workload}})
		after := func(wait time.Duration, want string) {
			t.Helper()
			time.Sleep(wait)
			if got, err := rules.Token(t.Context(), "aws"); got != want || (err == nil) != (want != "") {
				t.Fatalf("got %q, %v, want %q", got, err, want)
			}
		}
		after(0, "token 1")
		after(4*time.Minute, "token 1")
		after(2*time.Minute, "token 2")

		// A rotation may have revoked it.
		keyring := &keyringpb.Keyring{Format: keyringpb.Format, Version: 1, Generations: []*keyringpb.Generation{{}}}
		if err := creds.Keys.UseKeyring(keyring); err != nil {
			t.Fatal(err)
		}
		after(0, "token 3")

		outage = errors.New("no scheduler answers")
		after(8*time.Minute, "token 3")
		after(2*time.Minute, "")
	})
}
