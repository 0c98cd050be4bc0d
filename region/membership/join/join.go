package join

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
)

const joinRetry = 500 * time.Millisecond

// Join gives the host the roles that a token is for, and returns the members. It waits for
// the federation until ctx ends. The host's ports start at first. names need not have every role.
func (h Host) Join(ctx context.Context, token *joinpb.Token, first ports.Address, names map[identity.Role]string) ([]identity.ID, error) {
	proof, err := derive(token.Secret, forProof)
	if err != nil {
		return nil, err
	}
	for _, role := range Roles {
		if old, err := identity.Load(identity.Dir(h.Dir(role)), role); err == nil && !bytes.Equal(old.Fingerprint(), token.Authority) {
			return nil, fmt.Errorf("%s belongs to another deployment, as after a first `skerry serve`; use another directory, or move that one away", h)
		}
	}
	req := &joinpb.JoinRequest{Proof: proof}
	var keys []*ecdsa.PrivateKey
	for _, text := range token.Roles {
		role := identity.Role(text)
		key, err := h.apply(role)
		if err != nil {
			return nil, err
		}
		public, err := x509.MarshalPKIXPublicKey(key.Public())
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
		req.Applicants = append(req.Applicants, &joinpb.Applicant{Role: text, Name: names[role], Address: addressOf(role, first), PublicKey: public})
	}
	reply, err := ask(ctx, token, req)
	if err != nil {
		return nil, err
	}
	secrets := &joinpb.Secrets{}
	if err := unseal(token.Secret, forSecrets, reply.SealedSecrets, secrets); err != nil || len(reply.Members) != len(keys) {
		return nil, errors.New("the federation's answer does not fit the token")
	}

	var members []identity.ID
	places := map[identity.Role]*joinpb.Place{}
	for i, a := range req.Applicants {
		role, files := identity.Role(a.Role), identity.Files(secrets.Roles[a.Role].GetFiles())
		if files == nil {
			return nil, fmt.Errorf("the federation has sent no secrets for a %s", role)
		}
		if err := errors.Join(files.AddCertificate(reply.Members[i].Certificate, keys[i]), files.Write(identity.Dir(h.Dir(role)))); err != nil {
			return nil, err
		}
		creds, err := identity.Load(identity.Dir(h.Dir(role)), role)
		if err != nil {
			return nil, err
		}
		members = append(members, creds.ID)
		places[role] = &joinpb.Place{Address: a.Address, Latitude: reply.Latitude, Longitude: reply.Longitude, Seeds: reply.Members[i].Seeds}
	}
	return members, h.settle(places)
}

// apply finds out, before a token is spent, whether a role's directory can be used.
func (h Host) apply(role identity.Role) (*ecdsa.PrivateKey, error) {
	if !slices.Contains(Roles, role) {
		return nil, fmt.Errorf("the token is for a role that this release lacks: %.80q", role)
	}
	if err := errors.Join(h.prepare(), os.MkdirAll(h.Dir(role), 0o700)); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(h.Dir(role))
	if err != nil {
		return nil, err
	}
	if len(entries) > 0 {
		return nil, fmt.Errorf("%s is not empty; to join anew, remove that member with `skerry member remove` and move its directory away", h.Dir(role))
	}
	probe, err := os.CreateTemp(h.Dir(role), "")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(probe.Close(), os.Remove(probe.Name())); err != nil {
		return nil, err
	}
	return identity.NewKey()
}

func ask(ctx context.Context, token *joinpb.Token, req *joinpb.JoinRequest) (*joinpb.JoinResponse, error) {
	for last := errNoAnswer; ; {
		reply, err := knock(ctx, identity.PinnedTLS(token.Authority), token.Addresses, nil, req, joinpb.DoorClient.Join)
		if !errors.Is(err, errNoAnswer) {
			return reply, cause(err)
		}
		if ctx.Err() == nil || last == errNoAnswer { //nolint:errorlint // it is true only at first
			last = err
		}
		select {
		case <-time.After(joinRetry):
		case <-ctx.Done():
			return nil, fmt.Errorf("%w\nCheck that this host can reach those addresses, and that its clock is right", last)
		}
	}
}
