package identity_test

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"testing"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
)

func TestLockingOutCutsStreamsAtEitherEnd(t *testing.T) {
	issue := identitytest.NewIssuer(t)
	for name, lockOut := range map[string]func(gateway, node *identity.Credentials){
		"the client": func(_, node *identity.Credentials) {
			node.Lockout.Set([]string{directorypb.MemberKey("gateway", "", "g")})
		},
		"the server": func(gateway, _ *identity.Credentials) {
			gateway.Lockout.Set([]string{directorypb.MemberKey("node", "sjc", "n")})
		},
		"its region": func(gateway, _ *identity.Credentials) {
			gateway.Lockout.Set([]string{directorypb.MemberKey("", "sjc", "")})
		},
	} {
		t.Run(name, func(t *testing.T) {
			gateway, node := issue(identity.Gateway, "", "g"), issue(identity.Node, "sjc", "n")
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			server := node.Server(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			}))
			server.ErrorLog = log.New(io.Discard, "", 0)
			go server.Serve(tls.NewListener(listener, node.TLS(gateway.ID))) //nolint:errcheck // it ends with the test
			defer server.Close()

			client, url := &http.Client{Transport: gateway.Transport(node.ID)}, "https://"+listener.Addr().String()
			gateway.Lockout.Set([]string{directorypb.MemberKey("node", "sjc", "other")})
			stream, err := client.Get(url)
			if err != nil {
				t.Fatal(err)
			}
			defer stream.Body.Close()
			defer time.AfterFunc(time.Minute, func() { t.Error("the stream is still open"); server.Close() }).Stop()
			lockOut(gateway, node)
			if _, err := io.ReadAll(stream.Body); err == nil {
				t.Error("the stream has ended as if it were whole")
			}
			if again, err := client.Get(url); err == nil {
				again.Body.Close()
				t.Error("it has connected again")
			}
		})
	}
}

func TestARenewalNeedsTheOldKey(t *testing.T) {
	authority, err := identity.OpenAuthority(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	creds, err := authority.Credentials(identity.ID{Role: identity.Gateway, Name: "g"}, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	stranger, before := identitytest.NewIssuer(t)(identity.Gateway, "", "g"), creds.Certificate()
	check := func(of *identity.Credentials, edit func(*identity.Renewal)) (err error) {
		// An answer for another key has to be refused too.
		if of.Renew(func(r identity.Renewal) ([]byte, error) {
			edit(&r)
			_, _, err = authority.CheckRenewal(r)
			return before, nil
		}) == nil {
			t.Error("it has taken a certificate that is not for its new key")
		}
		return err
	}
	if err := check(creds, func(*identity.Renewal) {}); err != nil {
		t.Error(err)
	}
	if check(stranger, func(*identity.Renewal) {}) == nil ||
		check(stranger, func(r *identity.Renewal) { r.Certificate = before }) == nil ||
		check(creds, func(r *identity.Renewal) { r.PublicKey[40] ^= 1 }) == nil {
		t.Error("a renewal without the member's key has passed")
	}
}
