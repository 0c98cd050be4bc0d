package federation

import (
	"context"
	"errors"
	"maps"
	"slices"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/region/membership/identity"
)

// A reserved region's hosts may be a customer's own. So its schedulers are shown only
// their tenants' part of the directory, and can change nothing of anybody else's.

var errNotItsOwn = connect.NewError(connect.CodePermissionDenied,
	errors.New("a reserved region may change only what is its tenants'"))

// Handler returns the voter, as other processes may call it.
func (v *Voter) Handler() directorypb.FederationHandler { return authorised{v} }

// authorised limits what a reserved region may see and change.
type authorised struct{ *Voter }

// nobody is no tenant's name.
const nobody = "-"

// reservationOf returns the caller's region, or nil if it may see everything.
func (s *state) reservationOf(caller identity.ID, d *directorypb.Directory) *directorypb.Region {
	region := d.GetRegions()[caller.Region]
	switch {
	case caller.Role == identity.Gateway:
		return nil
	case d.Removed("", caller.Region, ""):
		region = &directorypb.Region{Name: caller.Region, Tenants: []string{nobody}}
	case region == nil: // its first scheduler has joined, and is not in the directory yet
		site := s.getRegistry().GetSites()[caller.Region]
		region = &directorypb.Region{Name: caller.Region, Tenants: site.GetTenants()}
	}
	if !region.IsReserved() {
		return nil
	}
	return region
}

func (a authorised) Watch(ctx context.Context, req *directorypb.WatchRequest) (*directorypb.WatchResponse, error) {
	isBehind, err := a.awaitNews(ctx, req.Version)
	if err != nil {
		return nil, err
	}
	if isBehind {
		return &directorypb.WatchResponse{Behind: true}, nil
	}
	return a.state.newsFor(identity.Caller(ctx), req), nil
}

func (a authorised) Commit(ctx context.Context, req *directorypb.CommitRequest) (*directorypb.WatchResponse, error) {
	if err := a.applyIfItsOwn(ctx, req.Change); err != nil {
		return nil, err
	}
	return a.state.newsFor(identity.Caller(ctx), req.Has), nil
}

func (a authorised) Apply(ctx context.Context, change *directorypb.Change) (*directorypb.Directory, error) {
	reply, err := a.Commit(ctx, &directorypb.CommitRequest{Change: change})
	return reply.GetDirectory(), err
}

func (a authorised) applyIfItsOwn(ctx context.Context, change *directorypb.Change) error {
	if !a.Leads() { // its directory may be behind
		return errNotLeader
	}
	now, _ := a.state.revision()
	d := now.Settings
	template := change.GetTemplate()
	if err := checkBuildPlace(now, template); err != nil {
		return err
	}
	region := a.state.reservationOf(identity.Caller(ctx), d)
	takeover := change.GetForceTakeover()
	switch {
	case region == nil:
		// The caller is not limited.
	case template != nil && !region.MayHold(template.Tenant), change.GetOfferKeys() != nil:
		return errNotItsOwn
	case takeover != nil && takeover.By == region.Name && !a.state.shareASandbox(takeover.From, takeover.By):
		// There is nothing to take, and the change would make the other region claim all its sandboxes again.
		change = &directorypb.Change{Kind: &directorypb.Change_Barrier{Barrier: true}}
	}
	return a.apply(ctx, change)
}

// checkBuildPlace refuses a build in a region that is reserved for other tenants, which would never
// see the build. A gateway asks for one if it has not heard of the reservation yet.
func checkBuildPlace(now directorypb.Revision, c *directorypb.TemplateChange) error {
	build := c.GetAdd()
	listed := now.Templates.Get(c.GetTenant(), c.GetName()).Build(c.GetBuildId())
	if c.GetStart() != nil && listed.GetState() == directorypb.Build_STATE_WAITING {
		build = listed
	}
	if build != nil && !now.Settings.Regions[build.Region].Serves(c.Tenant) {
		return refuse("the build's region no longer takes it; build again")
	}
	return nil
}

// Retitle keeps a reserved region from creating the record of a sandbox that was born elsewhere.
// The sandbox's real region would give it up on seeing that record.
func (a authorised) Retitle(ctx context.Context, change *directorypb.OwnershipChange) (*directorypb.Ownership, error) {
	if !a.Leads() {
		return nil, errNotLeader
	}
	d := a.state.directory()
	born, _ := ids.BirthRegion(change.Id)
	region := a.state.reservationOf(identity.Caller(ctx), d)
	creates := change.Serial == 0 && change.Owner != ""
	if region != nil && creates && born != region.Name {
		return nil, errNotItsOwn
	}
	return a.Voter.Retitle(ctx, change)
}

// visibleSettings returns what a caller may see of the settings. region is its reservation, or nil.
func (s *state) visibleSettings(
	d *directorypb.Directory, caller identity.ID, region *directorypb.Region,
) *directorypb.Directory {
	if region != nil {
		d = viewOf(d, region)
	}
	// A member that is leaving is not locked out yet, and must not learn the keys that replace its own.
	if keyring := s.getKeyring(); keyring != nil && !s.isRemoved(caller) {
		d = withKeyring(d, identity.ViewOf(keyring, caller, region != nil))
	}
	return d
}

// tenantsOf returns the tenants that a reserved region knows of.
func tenantsOf(region *directorypb.Region) map[string]bool {
	known := map[string]bool{}
	for _, tenant := range slices.Concat(region.Tenants, region.Leaving) {
		known[tenant] = true
	}
	return known
}

// viewOf names each field that a reserved region gets, so that a new one starts out hidden.
// Schedulers have no use for keys.
func viewOf(d *directorypb.Directory, region *directorypb.Region) *directorypb.Directory {
	known := tenantsOf(region)
	sees := func(name string) bool { return region.Sees(d.Regions[name]) }
	view := &directorypb.Directory{
		Format: d.Format, Version: d.Version, Templates: d.Templates, Voters: d.Voters, Quarantined: d.Quarantined,
		KilledKeyIds: d.KilledKeyIds, // random, and of keys that are no more

		Tenants:  only(d.Tenants, func(id string, _ *directorypb.Tenant) bool { return known[id] }),
		Secrets:  only(d.Secrets, func(_ string, s *directorypb.Secret) bool { return known[s.Tenant] }),
		Webhooks: only(d.Webhooks, func(_ string, w *directorypb.Webhook) bool { return known[w.Tenant] }),
		Regions:  only(d.Regions, func(name string, _ *directorypb.Region) bool { return sees(name) }),
		Removals: only(d.Removals, func(_ string, r *directorypb.Removal) bool { return sees(r.Region) }),
		LeaseStatuses: only(d.LeaseStatuses, func(name string, _ *directorypb.LeaseStatus) bool {
			return d.Regions[name] != nil && sees(name)
		}),
	}
	isStranger := func(tenant string) bool { return !known[tenant] }
	for name, other := range view.Regions {
		if other.IsReserved() {
			other = proto.CloneOf(other)
			other.Tenants = slices.DeleteFunc(other.Tenants, isStranger)
			other.Leaving = slices.DeleteFunc(other.Leaving, isStranger)
			if len(other.Tenants) == 0 { // it must not pass for a shared one
				other.Tenants = []string{nobody}
			}
			view.Regions[name] = other
		}
	}
	return view
}

func only[V any](all map[string]V, keep func(string, V) bool) map[string]V {
	kept := maps.Clone(all)
	maps.DeleteFunc(kept, func(key string, value V) bool { return !keep(key, value) })
	return kept
}
