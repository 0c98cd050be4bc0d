package gateway

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
)

const (
	maxTokenUses = 10_000
	// shownIDLength is how much of an invitation's ID an operator has to type.
	shownIDLength = 16
)

func (g *gateway) registry(c echo.Context) (*joinpb.Registry, error) {
	registry, err := g.directory.Registry(c.Request().Context())
	if errors.Is(err, directory.ErrUnreachable) {
		return nil, api.Errorf(http.StatusServiceUnavailable, "the federation has no reachable leader; members cannot change until a majority of its voters is back")
	}
	return registry, err
}

func describeInvitation(i *joinpb.Invitation) api.JoinToken {
	return api.JoinToken{
		ID: i.Id[:shownIDLength], Roles: i.Roles, Region: i.Site.GetRegion(), UsesLeft: i.UsesLeft, ExpiresAt: time.UnixMilli(i.ExpiresUnixMs).UTC(),
	}
}

// createJoinToken opens the vault with the key that the operator has just shown. The gateway has no copy of that.
func (g *gateway) createJoinToken(c echo.Context) error {
	var body api.NewJoinToken
	if err := readJSON(c, &body); err != nil {
		return err
	}
	if body.Seconds > api.MaxTokenSeconds || body.Uses > maxTokenUses {
		return badRequest("a token lasts at most %d seconds, and has at most %d uses", api.MaxTokenSeconds, maxTokenUses)
	}
	now := time.Now()
	invitation := &joinpb.Invitation{
		UsesLeft: max(1, body.Uses), CreatedUnixMs: now.UnixMilli(), ExpiresUnixMs: now.UnixMilli() + 1000*int64(cmp.Or(body.Seconds, api.DefaultTokenSeconds)),
	}
	for _, role := range join.Roles {
		if slices.Contains(body.Roles, string(role)) {
			invitation.Roles = append(invitation.Roles, string(role))
		}
	}
	if len(body.Roles) == 0 || len(invitation.Roles) != len(body.Roles) {
		return badRequest("roles must list some of gateway, scheduler and node, each once")
	}
	registry, err := g.registry(c)
	if err != nil {
		return err
	}
	if registry.Format == 0 {
		return api.Errorf(http.StatusConflict, "this deployment's credentials are issued by hand, with `skerry credentials issue`; tokens need one that `skerry init` has made")
	}
	d := g.directory.Current()
	if invitation.Site, err = siteFor(body, d, registry); err != nil {
		return err
	}
	vault, err := join.OpenVault(registry, c.Request().Header.Get(api.HeaderAPIKey))
	if err != nil {
		return err
	}
	if err := g.depositKeys(c, vault); err != nil {
		return err
	}
	var addresses []string
	// The first role reaches the most: a node alone may reach only its own region.
	for _, seed := range d.SeedsFor(invitation.Roles[0], invitation.Site.GetRegion()) {
		addresses = append(addresses, seed.Address)
	}
	token, err := join.Invite(invitation, vault, g.cfg.Credentials.Fingerprint(), addresses)
	if err != nil {
		return err
	}
	if err := g.change(c, &directorypb.Change{Kind: &directorypb.Change_Invite{Invite: invitation}}); err != nil {
		return err
	}
	shown := describeInvitation(invitation)
	shown.Token, shown.Addresses, auditOf(c).Target = token, addresses, shown.ID
	return c.JSON(http.StatusCreated, shown)
}

// depositKeys gives schedulers that joined under release 33eca20 the original keys, which
// a new node does not get. Old nodes hand them over too, but there may be none.
func (g *gateway) depositKeys(c echo.Context, vault identity.Vault) error {
	if g.directory.Current().Keyring.GetHasVaultKeys() {
		return nil
	}
	keys, err := vault.OriginalKeys()
	if err != nil {
		return err
	}
	return g.change(c, &directorypb.Change{Kind: &directorypb.Change_DepositKeys{DepositKeys: keys}})
}

// siteFor returns nil for a gateway alone.
func siteFor(body api.NewJoinToken, d *directorypb.Directory, registry *joinpb.Registry) (*joinpb.Site, error) {
	has := func(role identity.Role) bool { return slices.Contains(body.Roles, string(role)) }
	site := &joinpb.Site{Region: api.RegionName(body.Region), Tenants: slices.Compact(slices.Sorted(slices.Values(body.Tenants)))}
	if !has(identity.Scheduler) && !has(identity.Node) {
		if body.Region != "" || body.Position != "" || len(body.Tenants) > 0 {
			return nil, badRequest("a gateway belongs to no region; leave out region, position and tenants")
		}
		return nil, nil
	}
	if site.Region == "" {
		return nil, badRequest("a scheduler or node needs a region; there are %s", strings.Join(slices.Sorted(maps.Keys(d.Regions)), ", "))
	}
	errs := []error{ids.CheckRegion(site.Region)}
	for _, tenant := range site.Tenants {
		errs = append(errs, ids.CheckName("tenant", tenant))
	}
	if body.Position != "" {
		point, err := geo.ParsePoint(body.Position)
		site.Latitude, site.Longitude, errs = point.Lat, point.Lon, append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, badRequest("%v", err)
	}

	known, region := registry.Sites[site.Region], d.Regions[site.Region]
	if region != nil {
		known = &joinpb.Site{Region: region.Name, Latitude: region.Latitude, Longitude: region.Longitude, Tenants: region.Tenants}
	}
	switch {
	case d.Removed("", site.Region, ""):
		return nil, api.Errorf(http.StatusConflict, "region %s has been removed, and its name cannot be used again", site.Region)
	case region == nil && !has(identity.Scheduler):
		return nil, api.Errorf(http.StatusConflict, "region %s has no scheduler yet; join and start one first", site.Region)
	case known == nil && body.Position == "":
		return nil, badRequest("region %s is new, and needs a position; the others are %s", site.Region, strings.Join(slices.Sorted(maps.Keys(d.Regions)), ", "))
	case known == nil:
	case body.Position != "" && (site.Latitude != known.Latitude || site.Longitude != known.Longitude),
		len(site.Tenants) > 0 && !slices.Equal(site.Tenants, slices.Sorted(slices.Values(known.Tenants))):
		return nil, api.Errorf(http.StatusConflict, "region %s exists with another position, or for other tenants; leave those out", site.Region)
	default:
		site = known
	}
	if has(identity.Gateway) && len(site.Tenants) > 0 {
		return nil, badRequest("a gateway serves every tenant, and region %s is reserved; make a gateway's token by itself, for a host that all of them trust", site.Region)
	}
	return site, nil
}

func (g *gateway) listJoinTokens(c echo.Context) error {
	registry, err := g.registry(c)
	if err != nil {
		return err
	}
	tokens := slices.DeleteFunc(listOf(registry.Invitations, describeInvitation), func(t api.JoinToken) bool {
		return t.UsesLeft == 0 || time.Now().After(t.ExpiresAt)
	})
	slices.SortStableFunc(tokens, func(a, b api.JoinToken) int { return a.ExpiresAt.Compare(b.ExpiresAt) })
	return c.JSON(http.StatusOK, tokens)
}

func (g *gateway) revokeJoinToken(c echo.Context) error {
	registry, err := g.registry(c)
	if err != nil {
		return err
	}
	for id, invitation := range registry.Invitations {
		if describeInvitation(invitation).ID == c.Param("id") {
			if err := g.change(c, &directorypb.Change{Kind: &directorypb.Change_RevokeInvitation{RevokeInvitation: id}}); err != nil {
				return err
			}
			return c.NoContent(http.StatusNoContent)
		}
	}
	auditOf(c).Target = "unknown" // it may be a token
	return api.Errorf(http.StatusNotFound, "there is no token with that ID; `skerry token list` shows them")
}
