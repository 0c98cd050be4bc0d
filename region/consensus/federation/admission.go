package federation

import (
	"context"
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
)

const saveEvery = 3 * time.Second

// GetRegistry implements directorypb.FederationHandler.
func (v *Voter) GetRegistry(ctx context.Context, _ *directorypb.GetRegistryRequest) (*joinpb.Registry, error) {
	if identity.Caller(ctx).Role != identity.Gateway {
		return nil, connect.NewError(connect.CodePermissionDenied, errors.New("only gateways may ask this"))
	}
	if !v.Leads() || v.log.Verify() != nil {
		return nil, errNotLeader
	}
	r := v.state.getRegistry()
	if r == nil {
		return &joinpb.Registry{}, nil
	}
	r = copyOf(r)
	r.Signer = nil
	return r, nil
}

// Join admits the holder of a token. It returns UNAVAILABLE unless this voter leads.
func (v *Voter) Join(_ context.Context, req *joinpb.JoinRequest) (*joinpb.JoinResponse, error) {
	if !v.Leads() {
		return nil, errNotLeader
	}
	r := v.state.getRegistry()
	d := v.state.directory()
	// Checked here too, so that a stranger cannot add to the log.
	invitation := r.GetInvitations()[joinpb.InvitationID(req.Proof)]
	if invitation == nil || invitation.ExpiresUnixMs < time.Now().UnixMilli() {
		return nil, errNotInvited
	}
	admission := &joinpb.Admission{Invitation: invitation.Id, NowUnixMs: time.Now().UnixMilli()}
	keys, err := checkApplicants(d, invitation, req.Applicants)
	if err != nil {
		return nil, err
	}
	for _, a := range req.Applicants {
		sum := sha256.Sum256(a.PublicKey)
		admission.Members = append(admission.Members, &joinpb.Enrolled{Role: a.Role, Name: a.Name, FirstKey: sum[:]})
	}
	change := &directorypb.Change{Kind: &directorypb.Change_Admit{Admit: admission}}
	admitted, err := commit[[]*joinpb.Enrolled](v, change)
	if err != nil {
		return nil, err
	}

	reply := &joinpb.JoinResponse{SealedSecrets: invitation.SealedSecrets}
	if site := invitation.Site; site != nil {
		reply.Latitude, reply.Longitude = site.Latitude, site.Longitude
	} else if len(d.Voters) > 0 {
		region := d.Regions[d.Voters[0].Region]
		reply.Latitude, reply.Longitude = region.GetLatitude(), region.GetLongitude()
	}
	for i, m := range admitted {
		certificate, err := sign(r, m, keys[i])
		if err != nil {
			return nil, err
		}
		seeds := d.SeedsFor(m.Role, m.Region)
		reply.Members = append(reply.Members, &joinpb.Admitted{Certificate: certificate, Seeds: seeds})
		v.logger.Info("a member has joined", "role", m.Role, "region", m.Region, "name", m.Name)
	}
	return reply, nil
}

func checkApplicants(
	d *directorypb.Directory, invitation *joinpb.Invitation, applicants []*joinpb.Applicant,
) (keys []*ecdsa.PublicKey, _ error) {
	hasRole := func(a *joinpb.Applicant, role string) bool { return a.Role == role }
	if !slices.EqualFunc(applicants, invitation.Roles, hasRole) {
		return nil, refuse("the token is for other roles")
	}
	for _, a := range applicants {
		key, err := parseKey(a.PublicKey)
		if a.Name != "" {
			err = errors.Join(err, ids.CheckName(a.Role, a.Name))
		}
		if a.Role == scheduler {
			_, addressErr := ports.Parse(a.Address)
			err = errors.Join(err, addressErr)
			listed := d.Regions[invitation.Site.GetRegion()].GetSchedulers()
			if i := slices.IndexFunc(listed, func(m *directorypb.Member) bool { return m.Address == a.Address }); i >= 0 {
				return nil, refuse("%s is the address of %s; first run `skerry member remove %[2]s`", a.Address, listed[i].Name)
			}
		}
		if err != nil {
			return nil, connect.NewError(connect.CodeInvalidArgument, err)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func parseKey(der []byte) (*ecdsa.PublicKey, error) {
	parsed, _ := x509.ParsePKIXPublicKey(der)
	if key, ok := parsed.(*ecdsa.PublicKey); ok {
		return key, nil
	}
	return nil, errors.New("the key is not an ECDSA one in PKIX form")
}

func sign(r *joinpb.Registry, m *joinpb.Enrolled, key *ecdsa.PublicKey) ([]byte, error) {
	signer, err := identity.ParseSigner(r.Signer)
	if err != nil {
		return nil, err
	}
	id := identity.ID{Role: identity.Role(m.Role), Region: m.Region, Name: m.Name}
	return signer.Sign(id, key, time.Duration(r.CertificateSeconds)*time.Second)
}

// saveMembers takes a snapshot after the members have changed, so that Certify knows them after a
// restart even if there is no leader.
func (v *Voter) saveMembers(ctx context.Context) {
	saved := v.state.getRegistry()
	for sleep(ctx, saveEvery) {
		now := v.state.getRegistry()
		if now == saved {
			continue
		}
		if !maps.Equal(now.GetMembers(), saved.GetMembers()) {
			if err := v.log.SaveState(); err != nil {
				continue // the next turn tries again
			}
		}
		saved = now
	}
}

// Certify renews a member's certificate. Any voter can, even without a majority:
// voters whose own certificates have expired could not elect a leader.
func (v *Voter) Certify(_ context.Context, req *joinpb.RenewRequest) (*joinpb.RenewResponse, error) {
	r := v.state.getRegistry()
	if r == nil || !v.IsVoter() {
		return nil, errNotLeader
	}
	signer, err := identity.ParseSigner(r.Signer)
	if err != nil {
		return nil, err
	}
	renewal := identity.Renewal{Certificate: req.Certificate, PublicKey: req.PublicKey, Signature: req.Signature}
	id, expires, err := signer.CheckRenewal(renewal)
	key, keyErr := parseKey(req.PublicKey)
	if err := errors.Join(err, keyErr); err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	// A name is given out again only when its last holder's certificate has expired.
	m := r.Members[id.Name]
	if m == nil || m.Role != string(id.Role) || m.Region != id.Region || expires.UnixMilli() < m.JoinedUnixMs {
		return nil, connect.NewError(connect.CodePermissionDenied, errors.New("it is not a member"))
	}
	certificate, err := sign(r, m, key)
	return &joinpb.RenewResponse{Certificate: certificate}, err
}
