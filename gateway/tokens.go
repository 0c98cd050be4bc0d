package gateway

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/api"
)

// The purposes of a sandbox's tokens. Changing one would lock users out of
// running sandboxes.
const (
	accessToken  = "access/v1"
	trafficToken = "traffic/v1"
)

// token is derived from the sandbox's ID, so that any gateway can check it
// without asking, and neither the record nor the guest has to hold it.
func (g *gateway) token(purpose, id string) string {
	return tokenUnder(g.cfg.Credentials.CurrentTokenKey(id), purpose, id)
}

func tokenUnder(key []byte, purpose, subject string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(purpose + "/" + subject))
	return hex.EncodeToString(mac.Sum(nil))
}

// isToken also takes a token from before a rotation, for a sandbox that is older than that.
func (g *gateway) isToken(token, purpose, id string) bool {
	return isTokenUnder(g.cfg.Credentials.TokenKeys(id), token, purpose, id)
}

// isVolumeToken is isToken, for what volumeToken returns.
func (g *gateway) isVolumeToken(token, volumeID string) bool {
	keyID, mac, _ := strings.Cut(token, ".")
	return isTokenUnder(g.cfg.Credentials.TokenKeys(volumeID), mac, "volume/v1", volumeID+"/"+keyID)
}

func isTokenUnder(keys [][]byte, token, purpose, subject string) bool {
	return token != "" && slices.ContainsFunc(keys, func(key []byte) bool { return same(token, tokenUnder(key, purpose, subject)) })
}

// checkTokens guards a call into a sandbox.
func (g *gateway) checkTokens(r *http.Request, id string) *api.Error {
	access, traffic := r.Header.Get(api.HeaderAccessToken), r.Header.Get(api.HeaderTrafficToken)
	// SDKs send only the traffic token to these.
	contexts := strings.HasPrefix(r.URL.Path, "/contexts")
	switch {
	case r.URL.Path == "/health":
		return nil
	case (traffic != "" || contexts && access == "") && !g.isToken(traffic, trafficToken, id):
		return api.Errorf(http.StatusForbidden, "%s is missing or is not this sandbox's trafficAccessToken", api.HeaderTrafficToken)
	case (access != "" || !contexts) && !g.isToken(access, accessToken, id):
		return api.Errorf(http.StatusUnauthorized, "%s is missing or is not this sandbox's envdAccessToken", api.HeaderAccessToken)
	}
	return nil
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
