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
func (h Host) Join(
	ctx context.Context, token *joinpb.Token, first ports.Address, names map[identity.Role]string,
) ([]identity.ID, error) {
	proof, err := derive(token.Secret, forProof)
	if err != nil {
		return nil, err
	}
	if err := h.checkDeployment(token.Authority); err != nil {
		return nil, err
	}
	req := &joinpb.JoinRequest{Proof: proof}
	var keys []*ecdsa.PrivateKey
	for _, text := range token.Roles {
		role := identity.Role(text)
		key, err := h.prepareRole(role)
		if err != nil {
			return nil, err
		}
		public, err := x509.MarshalPKIXPublicKey(key.Public())
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
		req.Applicants = append(req.Applicants, &joinpb.Applicant{
			Role: text, Name: names[role], Address: addressOf(role, first), PublicKey: public,
		})
	}
	reply, err := requestJoin(ctx, token, req)
	if err != nil {
		return nil, err
	}
	secrets := &joinpb.Secrets{}
	err = unseal(token.Secret, forSecrets, reply.SealedSecrets, secrets)
	if err != nil || len(reply.Members) != len(keys) {
		return nil, errors.New("the federation's answer does not fit the token")
	}

	var members []identity.ID
	places := map[identity.Role]*joinpb.Place{}
	for i, applicant := range req.Applicants {
		role := identity.Role(applicant.Role)
		admitted := reply.Members[i]
		id, err := h.saveCredentials(role, secrets.Roles[applicant.Role].GetFiles(), admitted.Certificate, keys[i])
		if err != nil {
			return nil, err
		}
		members = append(members, id)
		places[role] = &joinpb.Place{
			Address: applicant.Address, Latitude: reply.Latitude, Longitude: reply.Longitude, Seeds: admitted.Seeds,
		}
	}
	return members, h.writePlaces(places)
}

// checkDeployment fails if one of the host's roles has credentials from another authority.
func (h Host) checkDeployment(authority []byte) error {
	for _, role := range Roles {
		old, err := identity.Load(identity.Dir(h.Dir(role)), role)
		if err == nil && !bytes.Equal(old.Fingerprint(), authority) {
			return fmt.Errorf("%s belongs to another deployment, as after a first `skerry serve`; "+
				"use another directory, or move that one away", h)
		}
	}
	return nil
}

// saveCredentials writes a role's secrets and certificate, and returns whom the certificate names.
func (h Host) saveCredentials(
	role identity.Role, files identity.Files, certificate []byte, key *ecdsa.PrivateKey,
) (identity.ID, error) {
	if files == nil {
		return identity.ID{}, fmt.Errorf("the federation has sent no secrets for a %s", role)
	}
	if err := files.AddCertificate(certificate, key); err != nil {
		return identity.ID{}, err
	}
	dir := identity.Dir(h.Dir(role))
	if err := files.Write(dir); err != nil {
		return identity.ID{}, err
	}
	creds, err := identity.Load(dir, role)
	if err != nil {
		return identity.ID{}, err
	}
	return creds.ID, nil
}

// prepareRole checks that a role's directory can be used, before the token is spent. It returns
// a new key for the role.
func (h Host) prepareRole(role identity.Role) (*ecdsa.PrivateKey, error) {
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
		return nil, fmt.Errorf("%s is not empty; to join anew, "+
			"remove that member with `skerry member remove` and move its directory away", h.Dir(role))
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

// requestJoin repeats the request until a scheduler answers, or ctx ends.
func requestJoin(ctx context.Context, token *joinpb.Token, req *joinpb.JoinRequest) (*joinpb.JoinResponse, error) {
	config := identity.PinnedTLS(token.Authority)
	var last error
	for {
		reply, err := askAny(ctx, config, token.Addresses, nil, req, joinpb.DoorClient.Join)
		if !errors.Is(err, errNoAnswer) {
			return reply, cause(err)
		}
		// An attempt that ctx has cut short says less than the one before it.
		if ctx.Err() == nil || last == nil {
			last = err
		}
		select {
		case <-time.After(joinRetry):
		case <-ctx.Done():
			return nil, fmt.Errorf("%w\nCheck that this host can reach those addresses, and that its clock is right", last)
		}
	}
}
