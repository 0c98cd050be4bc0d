package auth

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
)

// A keyring has its newest key first.
type keyring [][]byte

func (k keyring) CurrentTokenKey(string) []byte          { return k[0] }
func (k keyring) TokenKeys(string) [][]byte              { return k }
func (k keyring) RecentTokenKeys(time.Duration) [][]byte { return k }

// Users have these, so they cannot change. Each is the HMAC-SHA256 of PURPOSE/SUBJECT.
func TestTokensStayTheSame(t *testing.T) {
	tokens := Tokens{Keys: keyring{[]byte("key")}}
	for _, c := range []struct{ got, want string }{
		{tokens.Access("box"), "2e6893c3bce40fc4716c1b54f2bedc808bdebfee85dfee391e13318aa7205376"},
		{tokens.Traffic("box"), "076a1d40d01916540714931d81249cdf72ab2f043d0b4aa48e9b4447f2c1afd8"},
		{tokens.Volume("v", "k"), "k.ca97bbf43fb29b65a9a138eef50144898939d19d0373c4ad4e510a760c7b53cf"},
		{tokens.Upload("files"), "402fdbaa7e66701d4bb73b6097c5cce033f8abc4c735a19d3943677de2f46bdd"},
	} {
		if c.got != c.want {
			t.Errorf("got %s, want %s", c.got, c.want)
		}
	}
}

func TestWhichTokensACallNeeds(t *testing.T) {
	old := Tokens{Keys: keyring{[]byte("old")}}
	tokens := Tokens{Keys: keyring{[]byte("new"), []byte("old")}}
	access := tokens.Access("box")
	traffic := tokens.Traffic("box")
	for _, c := range []struct {
		path, access, traffic string
		refusal               int
	}{
		{"/health", "", "", 0},
		{"/files", access, "", 0},
		{"/files", old.Access("box"), "", 0},
		{"/files", "", "", http.StatusUnauthorized},
		{"/files", "", traffic, http.StatusUnauthorized},
		{"/files", traffic, "", http.StatusUnauthorized},
		{"/files", tokens.Access("other"), "", http.StatusUnauthorized},
		{"/files", access, "wrong", http.StatusForbidden},
		{"/contexts", "", traffic, 0},
		{"/contexts", access, "", 0},
		{"/contexts", "", "", http.StatusForbidden},
		{"/contexts", "wrong", traffic, http.StatusUnauthorized},
	} {
		r := httptest.NewRequest(http.MethodGet, c.path, nil)
		r.Header.Set(api.HeaderAccessToken, c.access)
		r.Header.Set(api.HeaderTrafficToken, c.traffic)
		if got := cmp.Or(tokens.CheckCall(r, "box"), &api.Error{}); got.Code != c.refusal {
			t.Errorf("%+v: got %d", c, got.Code)
		}
	}
}

func TestASignatureIsForOnePathUserAndMethod(t *testing.T) {
	tokens := Tokens{Keys: keyring{[]byte("key")}}
	signed := func(suffix string) string {
		sum := sha256.Sum256([]byte("/a:read:user:" + tokens.Access("box") + suffix))
		return "&signature=v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
	}
	const future = "99999999999"
	for _, c := range []struct {
		method, query, sandbox string
		want                   bool
	}{
		{"GET", "path=/a&username=user" + signed(""), "box", true},
		{"GET", "path=/a&username=user&signature_expiration=" + future + signed(":"+future), "box", true},
		{"GET", "path=/a&username=user&signature_expiration=1" + signed(":1"), "box", false},
		{"GET", "path=/a&username=user" + signed(":1"), "box", false},
		{"GET", "path=/a&username=user" + signed(""), "other", false},
		{"GET", "path=/b&username=user" + signed(""), "box", false},
		{"GET", "path=/a&username=root" + signed(""), "box", false},
		{"POST", "path=/a&username=user" + signed(""), "box", false},
	} {
		signature, refusal := ReadSignature(httptest.NewRequest(c.method, "/files?"+c.query, nil))
		if got := refusal == nil && tokens.HasSigned(c.sandbox, signature); got != c.want {
			t.Errorf("%+v: got %v, with the refusal %v", c, got, refusal)
		}
	}
}
