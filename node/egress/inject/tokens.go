package inject

import (
	"context"
	"fmt"
	"time"

	"skerry.dev/skerry/proto/keyringpb"
)

const (
	// A token is used for tokenReuse, so that it arrives with half its life left.
	tokenReuse = keyringpb.TokenLifetime / 2
	// While no scheduler gives a new one, it is used for tokenLastUse.
	tokenLastUse = keyringpb.TokenLifetime - time.Minute
	tokenWait    = 15 * time.Second
)

type token struct {
	text   string
	minted time.Time
	// keysVersion is the keyring's then. A later one may have revoked the token.
	keysVersion uint64
}

// age goes by the wall clock, as verifiers do. That runs on while a host sleeps.
func (t token) age() time.Duration { return time.Now().Round(0).Sub(t.minted).Abs() }

// headerToken bounds the wait of a request that is behind others.
func (r *Rules) headerToken(name string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), tokenWait)
	defer cancel()
	return r.Token(ctx, name)
}

// Token returns a JWT-SVID for this sandbox and the audience of that name.
func (r *Rules) Token(ctx context.Context, name string) (string, error) {
	workload := r.config.GetNetwork().GetWorkload()
	audience, ok := workload.GetAudiences()[name]
	if !ok {
		return "", fmt.Errorf("the sandbox was not created with the iam token %q", name)
	}
	// One at a time, so that a sandbox cannot flood the schedulers.
	if err := r.minting.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer r.minting.Release(1)
	old, hasOld := r.tokens[name]
	fresh := token{minted: time.Now().Round(0), keysVersion: r.creds.Keys.Version()}
	if hasOld && old.age() < tokenReuse && old.keysVersion == fresh.keysVersion {
		return old.text, nil
	}
	var err error
	fresh.text, err = r.creds.Mint(ctx, name, &keyringpb.Claims{
		Issuer: workload.Issuer, Audience: audience,
		Tenant: r.subject.Tenant, SandboxId: r.subject.SandboxID, TemplateId: r.subject.TemplateID,
	})
	if err != nil && hasOld && old.age() < tokenLastUse {
		return old.text, nil
	}
	if err != nil {
		return "", fmt.Errorf("getting the iam token %q: %w", name, err)
	}
	r.tokens[name] = fresh
	r.mu.Lock()
	defer r.mu.Unlock()
	r.minted[name] = fresh.text
	return fresh.text, nil
}
