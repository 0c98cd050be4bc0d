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
	if v.grantor.Load() == nil || v.log.Verify() != nil {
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

// Join admits the holder of a token. Unless this voter leads, it says UNAVAILABLE.
func (v *Voter) Join(_ context.Context, req *joinpb.JoinRequest) (*joinpb.JoinResponse, error) {
	if v.grantor.Load() == nil {
		return nil, errNotLeader
	}
	r := v.state.getRegistry()
	d, _ := v.state.get()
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
	admitted, err := commit[[]*joinpb.Enrolled](v, &directorypb.Change{Kind: &directorypb.Change_Admit{Admit: admission}})
	if err != nil {
		return nil, err
	}

	reply := &joinpb.JoinResponse{SealedSecrets: invitation.SealedSecrets}
	if site := invitation.Site; site != nil {
		reply.Latitude, reply.Longitude = site.Latitude, site.Longitude
	} else if len(d.Voters) > 0 {
		reply.Latitude, reply.Longitude = d.Regions[d.Voters[0].Region].GetLatitude(), d.Regions[d.Voters[0].Region].GetLongitude()
	}
	for i, m := range admitted {
		certificate, err := sign(r, m, keys[i])
		if err != nil {
			return nil, err
		}
		reply.Members = append(reply.Members, &joinpb.Admitted{Certificate: certificate, Seeds: d.SeedsFor(m.Role, m.Region)})
		v.logger.Info("a member has joined", "role", m.Role, "region", m.Region, "name", m.Name)
	}
	return reply, nil
}

func checkApplicants(d *directorypb.Directory, invitation *joinpb.Invitation, applicants []*joinpb.Applicant) (keys []*ecdsa.PublicKey, _ error) {
	if !slices.EqualFunc(applicants, invitation.Roles, func(a *joinpb.Applicant, role string) bool { return a.Role == role }) {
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
	return signer.Sign(identity.ID{Role: identity.Role(m.Role), Region: m.Region, Name: m.Name}, key, time.Duration(r.CertificateSeconds)*time.Second)
}

// saveMembers sees to it that Certify knows them after a restart, with no leader.
func (v *Voter) saveMembers(ctx context.Context) {
	for saved := v.state.getRegistry(); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(saveEvery):
		}
		if now := v.state.getRegistry(); now != saved && (maps.Equal(now.GetMembers(), saved.GetMembers()) || v.log.SaveState() == nil) {
			saved = now
		}
	}
}

// Certify renews a member's certificate. Any voter can, even without a majority:
// voters whose own have expired could not elect a leader.
func (v *Voter) Certify(_ context.Context, req *joinpb.RenewRequest) (*joinpb.RenewResponse, error) {
	r := v.state.getRegistry()
	if r == nil || !v.IsVoter() {
		return nil, errNotLeader
	}
	signer, err := identity.ParseSigner(r.Signer)
	if err != nil {
		return nil, err
	}
	id, expires, err := signer.CheckRenewal(identity.Renewal{Certificate: req.Certificate, PublicKey: req.PublicKey, Signature: req.Signature})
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
