//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// withCredentials gives a sandbox a secret, a literal value and an identity token, each for a host of its own.
func withCredentials() options {
	opts := with(authorize("api.test", "${e2b.secrets.kept}",
		"other.test", "literal", "neighbour.test", "${e2b.identity.tokens.sts}"))
	opts.IAM = api.IAM{Tokens: map[string]api.IAMToken{"sts": {Audience: "sts.test", TokenType: api.TokenJWTSVID}}}
	return opts
}

// wantCredentials checks that all three arrive, and returns the identity token.
func (w online) wantCredentials(b box, secret string) string {
	w.Helper()
	w.net.take()
	b.get("https://api.test https://other.test https://neighbour.test")
	seen := w.net.take() + "\n"
	w.contains(seen, "https api.test/ "+secret, "https other.test/ literal", "https neighbour.test/ ey")
	_, rest, _ := strings.Cut(seen, "https neighbour.test/ ")
	token, _, _ := strings.Cut(rest, "\n")
	w.check(w.verify(token))
	return token
}

// verify checks an identity token against the keys that the gateway publishes.
func (w world) verify(text string) error {
	var published jose.JSONWebKeySet
	w.check(json.Unmarshal([]byte(w.http(http.MethodGet, "/.well-known/jwks.json", "").body), &published))
	token, err := jwt.ParseSigned(text, []jose.SignatureAlgorithm{jose.RS256})
	w.check(err)
	return token.Claims(published, new(jwt.Claims))
}

func TestRotation(t *testing.T) {
	long(t)
	n := newInternet(t)
	w := online{startWorld(t, n.flags("--regions=2", "--schedulers=1", "--pool=0")...), n}
	for _, name := range []string{"seal.key", "workload.pem"} {
		if _, err := os.Stat(filepath.Join(w.dir, "sjc-node-1", "credentials", name)); err == nil {
			t.Errorf("a node has %s", name)
		}
	}
	secret := w.newSecret("kept")
	data := w.volume("data", 0)
	data.write("/note", "kept")
	running, paused := w.create(withCredentials()), w.create(withCredentials())
	oldToken := w.wantCredentials(running, secret)
	paused.pause()
	file := filepath.Join(t.TempDir(), "backup")
	w.skerry("backup", file)

	// One node misses the whole of it, and finds its way back.
	w.signal(syscall.SIGKILL, "fra-node")
	w.contains(w.skerry("credentials", "rotate"), "generation 1", "once they are back: fra-node-1")
	w.restart("fra-node")
	w.skerry("wait")
	w.check(w.verify(oldToken))
	if w.wantCredentials(running, secret) == oldToken {
		t.Error("the identity token is still signed with the old key")
	}
	w.wantCredentials(paused.resume(), secret)
	w.wantCredentials(w.create(withCredentials()), secret)
	w.wantCredentials(running.fork(1)[0], secret)
	w.equal(data.read("/note"), "kept")

	// A backup from before brings back a secret that was sealed for the old key.
	_, err := w.client.UpdateSecret(w.Context(), "kept", "changed")
	w.check(err)
	w.skerry("restore", file, "--federation", "--yes")
	w.eventually("the secret is back", func() bool {
		running.get("https://api.test")
		return strings.Contains(w.net.take(), secret)
	})

	rotation := w.skerry("credentials", "rotate", "--revoke-tokens")
	w.contains(rotation, "generation 2")
	w.lacks(rotation, "once they are back", "still being sealed")
	_, err = running.trySh("true")
	w.contains(fmt.Sprint(err), "401")
	_, err = data.Open(w.Context(), "/note")
	if skerry.StatusOf(err) != http.StatusUnauthorized || w.verify(oldToken) == nil {
		t.Errorf("a volume's token or an identity token has outlasted its key: %v", err)
	}
	running = running.resume() // which connects
	w.wantCredentials(running, secret)

	// The federation has lost its majority, and the region restarts.
	w.signal(syscall.SIGKILL, "fra-scheduler")
	w.restart("sjc-scheduler", "sjc-node")
	w.eventually("the region takes a create", func() bool {
		_, err := w.tryCreate(options{})
		return err == nil
	})
	w.wantCredentials(w.create(withCredentials()), secret)
	w.wantCredentials(running, secret)
	w.restart("fra-scheduler")
	w.awaitHealthy("fra")
}
