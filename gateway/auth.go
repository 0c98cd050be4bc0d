package gateway

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

const tenantKey = "tenant"

// tenantOf returns the tenant of a request that came through requireKey.
func tenantOf(c echo.Context) string { return c.Get(tenantKey).(string) }

func (g *gateway) requireKey(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		secret := c.Request().Header.Get(api.HeaderAPIKey)
		directory := g.directory.Current()
		key := directory.Keys[directorypb.HashKey(secret)]
		switch {
		case secret == "":
			return api.Errorf(http.StatusUnauthorized, "no API key: send one in the %s header", api.HeaderAPIKey)
		case directory.Version == 0:
			return errNoDirectory
		case key == nil:
			return api.Errorf(http.StatusUnauthorized, "the API key is wrong or revoked; an operator makes one with `skerry keys create`")
		}
		c.Set(tenantKey, key.Tenant)
		return next(c)
	}
}

func (g *gateway) requireAdmin(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		if !same(c.Request().Header.Get(api.HeaderAPIKey), g.cfg.Credentials.AdminKey) {
			return api.Errorf(http.StatusUnauthorized, "this route needs the admin key (SKERRY_ADMIN_KEY) in the %s header", api.HeaderAPIKey)
		}
		if g.directory.Current().Version == 0 {
			return errNoDirectory
		}
		return next(c)
	}
}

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
