package auth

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

// ErrNoWorkloadKey says that a gateway's credentials are too old for identity tokens.
var ErrNoWorkloadKey = api.Errorf(http.StatusNotImplemented, "this gateway has no workload identity: %v",
	identity.ErrOldCredentials)

// An Issuer publishes what others need to verify sandboxes' identity tokens.
type Issuer struct {
	URL           string
	VerifyingKeys func(now time.Time) []jose.JSONWebKey
}

// Register adds the routes of OpenID Connect's discovery.
func (i Issuer) Register(e *echo.Echo) {
	e.GET(discoveryPath, i.discovery)
	e.GET(keysPath, i.workloadKeys)
}

func (i Issuer) discovery(c echo.Context) error {
	return c.JSON(http.StatusOK, map[string]any{
		"issuer":                                i.URL,
		"jwks_uri":                              i.URL + keysPath,
		"response_types_supported":              []string{"id_token"},
		"subject_types_supported":               []string{"public"},
		"id_token_signing_alg_values_supported": []jose.SignatureAlgorithm{jose.RS256},
		"claims_supported": []string{
			"iss", "sub", "aud", "iat", "exp", "jti", "tenant", "sandbox_id", "template_id", "region",
		},
	})
}

func (i Issuer) workloadKeys(c echo.Context) error {
	keys := i.VerifyingKeys(time.Now())
	if len(keys) == 0 {
		return ErrNoWorkloadKey
	}
	return c.JSON(http.StatusOK, jose.JSONWebKeySet{Keys: keys})
}
