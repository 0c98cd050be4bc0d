package gateway

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"net/http"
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
	mac := hmac.New(sha256.New, g.cfg.Credentials.TokenKey)
	mac.Write([]byte(purpose + "/" + id))
	return hex.EncodeToString(mac.Sum(nil))
}

// checkTokens guards a call into a sandbox.
func (g *gateway) checkTokens(r *http.Request, id string) *api.Error {
	access, traffic := r.Header.Get(api.HeaderAccessToken), r.Header.Get(api.HeaderTrafficToken)
	// SDKs send only the traffic token to these.
	contexts := strings.HasPrefix(r.URL.Path, "/contexts")
	switch {
	case r.URL.Path == "/health":
		return nil
	case (traffic != "" || contexts && access == "") && !same(traffic, g.token(trafficToken, id)):
		return api.Errorf(http.StatusForbidden, "%s is missing or is not this sandbox's trafficAccessToken", api.HeaderTrafficToken)
	case (access != "" || !contexts) && !same(access, g.token(accessToken, id)):
		return api.Errorf(http.StatusUnauthorized, "%s is missing or is not this sandbox's envdAccessToken", api.HeaderAccessToken)
	}
	return nil
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
