package federation

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
)

// The registry is kept beside the directory, since only the voters may hold it.

const (
	maxInvitations = 1000
	maxMembers     = 200_000
)

var (
	errByHand = refuse("this deployment's credentials are issued by hand, with `skerry credentials issue`; " +
		"tokens need one that `skerry init` has made")
	errNotInvited = connect.NewError(connect.CodePermissionDenied,
		errors.New("the token has expired, or has been used up or revoked; make another with `skerry token create`"))
)

func (s *state) getRegistry() *joinpb.Registry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.registry
}

// copyOf returns a shallow copy. It shares the maps' values, which are never changed in place.
func copyOf(r *joinpb.Registry) *joinpb.Registry {
	return &joinpb.Registry{
		Format: r.Format, Signer: r.Signer, Vault: r.Vault, CertificateSeconds: r.CertificateSeconds,
		Members: clone(r.Members), Invitations: clone(r.Invitations), Sites: clone(r.Sites), Numbers: clone(r.Numbers),
	}
}

func (s *state) setRegistry(r *joinpb.Registry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.registry = r
}

func (s *state) editRegistry(edit func(*joinpb.Registry)) {
	if r := s.getRegistry(); r != nil {
		r = copyOf(r)
		edit(r)
		s.setRegistry(r)
	}
}

// applyToRegistry applies a change that concerns the registry alone, and otherwise returns nil.
func (s *state) applyToRegistry(d *directorypb.Directory, change *directorypb.Change) any {
	r := s.getRegistry()
	switch kind := change.Kind.(type) {
	case *directorypb.Change_Found:
		if r == nil {
			s.setRegistry(kind.Found)
		}
	case *directorypb.Change_RevokeInvitation:
		s.editRegistry(func(r *joinpb.Registry) { delete(r.Invitations, kind.RevokeInvitation) })
	case *directorypb.Change_Invite:
		if r == nil {
			return errByHand
		}
		r = copyOf(r)
		maps.DeleteFunc(r.Invitations, func(_ string, i *joinpb.Invitation) bool {
			return i.ExpiresUnixMs < kind.Invite.CreatedUnixMs
		})
		if len(r.Invitations) >= maxInvitations {
			return refuse("%d tokens have yet to expire; make one with several uses", maxInvitations)
		}
		if r.Invitations[kind.Invite.Id] == nil { // a repeat gives no use back
			r.Invitations[kind.Invite.Id] = kind.Invite
		}
		s.setRegistry(r)
	case *directorypb.Change_Admit:
		if r == nil {
			return errByHand
		}
		r = copyOf(r)
		admitted, err := admit(r, d, kind.Admit)
		if err != nil {
			return err
		}
		s.setRegistry(r)
		return admitted
	default:
		return nil
	}
	return d
}

func admit(r *joinpb.Registry, d *directorypb.Directory, a *joinpb.Admission) (admitted []*joinpb.Enrolled, _ error) {
	invitation := r.Invitations[a.Invitation]
	if invitation == nil || invitation.ExpiresUnixMs < a.NowUnixMs {
		return nil, errNotInvited
	}
	if again := admittedBefore(r, invitation, a.Members); again != nil {
		return again, nil
	}
	if invitation.UsesLeft == 0 {
		return nil, errNotInvited
	}
	if len(r.Members) >= maxMembers {
		return nil, refuse("a deployment has at most %d members; remove those that are gone", maxMembers)
	}
	if err := checkSite(r, d, invitation.Site); err != nil {
		return nil, err
	}
	for _, asked := range a.Members {
		m := &joinpb.Enrolled{Role: asked.Role, Name: asked.Name, JoinedUnixMs: a.NowUnixMs, FirstKey: asked.FirstKey}
		prefix := m.Role
		if m.Role != string(identity.Gateway) {
			m.Region = invitation.Site.GetRegion()
			prefix = m.Region + "-" + m.Role
		}
		if m.Name != "" && isTaken(r, d, m.Name) {
			return nil, refuse("the name %s is another member's, or was one's that has been removed; "+
				"choose another, or leave it out", m.Name)
		}
		for m.Name == "" || isTaken(r, d, m.Name) {
			r.Numbers[prefix]++
			m.Name = fmt.Sprint(prefix, "-", r.Numbers[prefix])
		}
		r.Members[m.Name] = m
		admitted = append(admitted, m)
	}
	r.Invitations[a.Invitation] = proto.CloneOf(invitation)
	r.Invitations[a.Invitation].UsesLeft--
	return admitted, nil
}

// admittedBefore recognises a repeated request by its keys. It returns the members that it made, or nil.
func admittedBefore(r *joinpb.Registry, invitation *joinpb.Invitation, asked []*joinpb.Enrolled) []*joinpb.Enrolled {
	found := make([]*joinpb.Enrolled, len(asked))
	for _, m := range r.Members {
		hasSameKey := func(a *joinpb.Enrolled) bool { return a.Role == m.Role && bytes.Equal(a.FirstKey, m.FirstKey) }
		i := slices.IndexFunc(asked, hasSameKey)
		isOfSite := m.Region == "" || m.Region == invitation.Site.GetRegion()
		if i < 0 || !isOfSite {
			continue
		}
		if found[i] == nil || m.Name < found[i].Name { // so that every voter picks the same
			found[i] = m
		}
	}
	if slices.Contains(found, nil) {
		return nil
	}
	return found
}

// checkSite records a new region's site. It keeps a token for a reserved region from admitting
// members to one that is open to all.
func checkSite(r *joinpb.Registry, d *directorypb.Directory, site *joinpb.Site) error {
	if site == nil {
		return nil
	}
	if d.Removed("", site.Region, "") {
		return refuse("region %s has been removed", site.Region)
	}
	if r.Sites[site.Region] == nil {
		r.Sites[site.Region] = site
	}
	tenants := r.Sites[site.Region].Tenants
	if region := d.Regions[site.Region]; region != nil {
		tenants = region.Tenants
	}
	if !slices.Equal(slices.Sorted(slices.Values(tenants)), slices.Sorted(slices.Values(site.Tenants))) {
		return refuse("region %s is not for the same tenants as when the token was made (%q); make another",
			site.Region, strings.Join(site.Tenants, ","))
	}
	return nil
}

// isTaken is true for removed names too: Raft and the record would take a newcomer for the old one.
func isTaken(r *joinpb.Registry, d *directorypb.Directory, name string) bool {
	for _, removal := range d.Removals {
		if removal.Name == name {
			return true
		}
	}
	return r.Members[name] != nil || d.Scheduler(name) != nil || directorypb.Find(d.Voters, name) != nil
}
