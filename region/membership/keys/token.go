// Package keys lets nodes do without the deployment's keys. A region's schedulers sign the
// identity tokens of a node's own sandboxes, seal its secrets for it, and pass new gossip keys
// on. Any of them can, with no leader and no federation.
package keys

import (
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/region/membership/identity"
)

var errNoSigningKey = errors.New("it has no key for identity tokens")

// sign returns a JWT-SVID for a sandbox in a region.
func sign(creds *identity.Credentials, claims *keyringpb.Claims, region string) (string, error) {
	key := creds.Keys.SigningKey()
	if key == nil {
		return "", errNoSigningKey
	}
	issuer, err := url.Parse(claims.Issuer)
	if err != nil {
		return "", err
	}
	options := new(jose.SignerOptions).WithType("JWT")
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, options)
	if err != nil {
		return "", err
	}
	now := time.Now()
	standard := jwt.Claims{
		Issuer: claims.Issuer, Audience: jwt.Audience{claims.Audience}, ID: ids.Random(),
		Subject:  fmt.Sprintf("spiffe://%s/tenant/%s/sandbox/%s", issuer.Hostname(), claims.Tenant, claims.SandboxId),
		IssuedAt: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now.Add(keyringpb.TokenLifetime)),
	}
	own := map[string]any{
		"tenant":      claims.Tenant,
		"sandbox_id":  claims.SandboxId,
		"template_id": claims.TemplateId,
		"region":      region,
	}
	return jwt.Signed(signer).Claims(standard).Claims(own).Serialize()
}
