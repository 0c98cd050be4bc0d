package gateway

import (
	"net/http"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/membership/identity"
)

// These routes let others verify sandboxes' identity tokens. They take no key.
const (
	discoveryPath = "/.well-known/openid-configuration"
	keysPath      = "/.well-known/jwks.json"
)

var errNoWorkloadKey = api.Errorf(http.StatusNotImplemented, "this gateway has no workload identity: %v", identity.ErrOldCredentials)

func (g *gateway) discovery(c echo.Context) error {
	return c.JSON(http.StatusOK, map[string]any{
		"issuer":                                g.cfg.PublicURL,
		"jwks_uri":                              g.cfg.PublicURL + keysPath,
		"response_types_supported":              []string{"id_token"},
		"subject_types_supported":               []string{"public"},
		"id_token_signing_alg_values_supported": []jose.SignatureAlgorithm{jose.RS256},
		"claims_supported":                      []string{"iss", "sub", "aud", "iat", "exp", "jti", "tenant", "sandbox_id", "template_id", "region"},
	})
}

func (g *gateway) workloadKeys(c echo.Context) error {
	keys := g.cfg.Credentials.VerifyingKeys(time.Now())
	if len(keys) == 0 {
		return errNoWorkloadKey
	}
	return c.JSON(http.StatusOK, jose.JSONWebKeySet{Keys: keys})
}
