package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
)

// The purposes of tokens. Changing one would lock users out of what they have.
const (
	accessToken  = "access/v1"
	trafficToken = "traffic/v1"
	volumeToken  = "volume/v1"
	uploadToken  = "upload/v1"
)

// A Keyring has the keys that tokens are made with. *identity.Credentials is one.
type Keyring interface {
	// CurrentTokenKey returns the key for a new token.
	CurrentTokenKey(id string) []byte
	// TokenKeys returns the keys that have been in use since an ID was made.
	TokenKeys(id string) [][]byte
	// RecentTokenKeys returns the keys that have been in use within a lifetime.
	RecentTokenKeys(lifetime time.Duration) [][]byte
}

// Tokens makes and checks tokens. Each is an HMAC of what it is for, so any gateway can check it
// without asking, and neither the record nor the guest has to store it. A token from before a
// rotation of keys is still good for something that is older than the rotation.
type Tokens struct{ Keys Keyring }

// Access returns the token for a sandbox's daemon.
func (t Tokens) Access(id string) string { return t.sign(accessToken, id) }

// IsAccess reports whether a token is a sandbox's access token.
func (t Tokens) IsAccess(token, id string) bool {
	return isTokenUnder(t.Keys.TokenKeys(id), strings.TrimPrefix(token, WithID(id, "")), accessToken, id)
}

// Traffic returns the token for a sandbox's private ports.
func (t Tokens) Traffic(id string) string { return t.sign(trafficToken, id) }

// IsTraffic reports whether a token is a sandbox's traffic token.
func (t Tokens) IsTraffic(token, id string) bool {
	return isTokenUnder(t.Keys.TokenKeys(id), strings.TrimPrefix(token, WithID(id, "")), trafficToken, id)
}

// WithID returns the form that a named sandbox's tokens have. A call into a sandbox has no API key,
// and so no tenant in which to look a name up. Its token has to say which sandbox is meant.
func WithID(id, token string) string { return id + "." + token }

// IDInToken returns the sandbox that a request's token is for, or "" if no token says. It checks the token.
func (t Tokens) IDInToken(r *http.Request) string {
	access := r.Header.Get(api.HeaderAccessToken)
	if id, _, ok := strings.Cut(access, "."); ok && t.IsAccess(access, id) {
		return id
	}
	traffic := r.Header.Get(api.HeaderTrafficToken)
	if id, _, ok := strings.Cut(traffic, "."); ok && t.IsTraffic(traffic, id) {
		return id
	}
	return ""
}

// OfSandbox returns every access token and traffic token that is good for a sandbox.
func (t Tokens) OfSandbox(id string) (tokens []string) {
	for _, key := range t.Keys.TokenKeys(id) {
		tokens = append(tokens, tokenUnder(key, accessToken, id), tokenUnder(key, trafficToken, id))
	}
	return tokens
}

// CheckCall guards a call to a sandbox's daemon or interpreter. A token that is sent has to be
// right, even if the route does not need it.
func (t Tokens) CheckCall(r *http.Request, id string) *api.Error {
	if r.URL.Path == "/health" {
		return nil
	}
	access := r.Header.Get(api.HeaderAccessToken)
	traffic := r.Header.Get(api.HeaderTrafficToken)
	// SDKs send only the traffic token to the routes of contexts.
	byTrafficAlone := access == "" && strings.HasPrefix(r.URL.Path, "/contexts")
	if (traffic != "" || byTrafficAlone) && !t.IsTraffic(traffic, id) {
		return api.Errorf(http.StatusForbidden, "%s is missing or is not this sandbox's trafficAccessToken",
			api.HeaderTrafficToken)
	}
	if !byTrafficAlone && !t.IsAccess(access, id) {
		return api.Errorf(http.StatusUnauthorized, "%s is missing or is not this sandbox's envdAccessToken",
			api.HeaderAccessToken)
	}
	return nil
}

// Volume returns a volume's token, which names the API key that it is given to. A volume can
// outlive any number of keys, so the token ends with that one.
func (t Tokens) Volume(volumeID, keyID string) string {
	return keyID + "." + t.sign(volumeToken, volumeID+"/"+keyID)
}

func (t Tokens) checkVolume(token, volumeID string) (keyID string, ok bool) {
	keyID, mac, _ := strings.Cut(token, ".")
	return keyID, isTokenUnder(t.Keys.TokenKeys(volumeID), mac, volumeToken, volumeID+"/"+keyID)
}

// Upload returns the signature of a link for uploading a build's files.
func (t Tokens) Upload(subject string) string { return t.sign(uploadToken, subject) }

// IsUpload checks such a signature, on a link that is valid for lifetime.
func (t Tokens) IsUpload(signature, subject string, lifetime time.Duration) bool {
	return isTokenUnder(t.Keys.RecentTokenKeys(lifetime), signature, uploadToken, subject)
}

func (t Tokens) sign(purpose, subject string) string {
	return tokenUnder(t.Keys.CurrentTokenKey(subject), purpose, subject)
}

func tokenUnder(key []byte, purpose, subject string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(purpose + "/" + subject))
	return hex.EncodeToString(mac.Sum(nil))
}

func isTokenUnder(keys [][]byte, token, purpose, subject string) bool {
	return token != "" && slices.ContainsFunc(keys, func(key []byte) bool {
		return same(token, tokenUnder(key, purpose, subject))
	})
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
