package inject

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/region/identity"
)

const (
	tokenLifetime = 10 * time.Minute
	// A token is used for tokenReuse, so that it arrives with half its life left.
	tokenReuse = tokenLifetime / 2
)

type token struct {
	text   string
	minted time.Time
}

// Token returns a JWT-SVID for this sandbox and the audience of that name.
func (r *Rules) Token(_ context.Context, name string) (string, error) {
	workload := r.permit.GetNetwork().GetWorkload()
	audience, ok := workload.GetAudiences()[name]
	if !ok {
		return "", fmt.Errorf("the sandbox was not created with the iam token %q", name)
	} else if r.creds.WorkloadKey == nil {
		return "", identity.ErrOldCredentials
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now().Round(0) // verifiers go by the wall clock, which runs on while a host sleeps
	if t, ok := r.tokens[name]; ok && now.Sub(t.minted).Abs() < tokenReuse {
		return t.text, nil
	}
	issuer, err := url.Parse(workload.Issuer)
	if err != nil {
		return "", err
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: r.creds.WorkloadKey}, new(jose.SignerOptions).WithType("JWT"))
	if err != nil {
		return "", err
	}
	s := r.subject
	text, err := jwt.Signed(signer).Claims(jwt.Claims{
		Issuer: workload.Issuer, Audience: jwt.Audience{audience}, ID: ids.Random(),
		Subject:  fmt.Sprintf("spiffe://%s/tenant/%s/sandbox/%s", issuer.Hostname(), s.Tenant, s.SandboxID),
		IssuedAt: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now.Add(tokenLifetime)),
	}).Claims(map[string]any{"tenant": s.Tenant, "sandbox_id": s.SandboxID, "template_id": s.TemplateID, "region": r.creds.Region}).Serialize()
	if err != nil {
		return "", err
	}
	if r.tokens == nil {
		r.tokens = map[string]token{}
	}
	r.tokens[name] = token{text, now}
	return text, nil
}
