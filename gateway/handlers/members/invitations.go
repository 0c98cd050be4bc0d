package members

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/gateway/httpx"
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

func (h *Handlers) registry(c echo.Context) (*joinpb.Registry, error) {
	registry, err := h.Directory.Registry(c.Request().Context())
	if errors.Is(err, directory.ErrUnreachable) {
		return nil, api.Errorf(http.StatusServiceUnavailable,
			"the federation has no reachable leader; members cannot change until a majority of its voters is back")
	}
	return registry, err
}

func describeInvitation(i *joinpb.Invitation) api.JoinToken {
	return api.JoinToken{
		ID:        i.Id[:shownIDLength],
		Roles:     i.Roles,
		Region:    i.Site.GetRegion(),
		UsesLeft:  i.UsesLeft,
		ExpiresAt: describe.Time(i.ExpiresUnixMs),
	}
}

// createJoinToken opens the vault with the key that the operator has just shown. The gateway has
// no copy of that.
func (h *Handlers) createJoinToken(c echo.Context) error {
	var body api.NewJoinToken
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	invitation, err := newInvitation(body)
	if err != nil {
		return err
	}
	registry, err := h.registry(c)
	if err != nil {
		return err
	}
	if registry.Format == 0 {
		return api.Errorf(http.StatusConflict,
			"this deployment's credentials are issued by hand, with `skerry credentials issue`; "+
				"tokens need one that `skerry init` has made")
	}
	d := h.Directory.Current()
	if hasRole(body, identity.Scheduler) || hasRole(body, identity.Node) {
		invitation.Site, err = siteFor(body, d, registry)
		if err != nil {
			return err
		}
	} else if body.Region != "" || body.Position != "" || len(body.Tenants) > 0 {
		return httpx.BadRequest("a gateway belongs to no region; leave out region, position and tenants")
	}
	vault, err := join.OpenVault(registry, c.Request().Header.Get(api.HeaderAPIKey))
	if err != nil {
		return err
	}
	if err := h.depositKeys(c, vault); err != nil {
		return err
	}
	var addresses []string
	// The first role reaches the most: a node alone may reach only its own region.
	for _, seed := range d.SeedsFor(invitation.Roles[0], invitation.Site.GetRegion()) {
		addresses = append(addresses, seed.Address)
	}
	token, err := join.Invite(invitation, vault, h.Credentials.Fingerprint(), addresses)
	if err != nil {
		return err
	}
	change := &directorypb.Change{Kind: &directorypb.Change_Invite{Invite: invitation}}
	if err := calls.Change(c, h.Directory, change); err != nil {
		return err
	}
	shown := describeInvitation(invitation)
	shown.Token = token
	shown.Addresses = addresses
	auth.AuditOf(c).Target = shown.ID
	return c.JSON(http.StatusCreated, shown)
}

func hasRole(body api.NewJoinToken, role identity.Role) bool {
	return slices.Contains(body.Roles, string(role))
}

// newInvitation returns one with its roles, uses and times.
func newInvitation(body api.NewJoinToken) (*joinpb.Invitation, error) {
	if body.Seconds > api.MaxTokenSeconds || body.Uses > maxTokenUses {
		return nil, httpx.BadRequest("a token lasts at most %d seconds, and has at most %d uses",
			api.MaxTokenSeconds, maxTokenUses)
	}
	now := time.Now().UnixMilli()
	invitation := &joinpb.Invitation{
		UsesLeft:      max(1, body.Uses),
		CreatedUnixMs: now,
		ExpiresUnixMs: now + 1000*int64(cmp.Or(body.Seconds, api.DefaultTokenSeconds)),
	}
	for _, role := range join.Roles {
		if hasRole(body, role) {
			invitation.Roles = append(invitation.Roles, string(role))
		}
	}
	if len(body.Roles) == 0 || len(invitation.Roles) != len(body.Roles) {
		return nil, httpx.BadRequest("roles must list some of gateway, scheduler and node, each once")
	}
	return invitation, nil
}

// depositKeys gives schedulers that joined under release 33eca20 the original keys, which
// a new node does not get. Old nodes hand them over too, but there may be none.
func (h *Handlers) depositKeys(c echo.Context, vault identity.Vault) error {
	if h.Directory.Current().Keyring.GetHasVaultKeys() {
		return nil
	}
	keys, err := vault.OriginalKeys()
	if err != nil {
		return err
	}
	change := &directorypb.Change{Kind: &directorypb.Change_DepositKeys{DepositKeys: keys}}
	return calls.Change(c, h.Directory, change)
}

// siteFor returns the region that a token for a scheduler or a node is to join.
func siteFor(body api.NewJoinToken, d *directorypb.Directory, registry *joinpb.Registry) (*joinpb.Site, error) {
	regions := strings.Join(slices.Sorted(maps.Keys(d.Regions)), ", ")
	if api.RegionName(body.Region) == "" {
		return nil, httpx.BadRequest("a scheduler or node needs a region; there are %s", regions)
	}
	site, err := readSite(body)
	if err != nil {
		return nil, httpx.BadRequest("%v", err)
	}

	known := registry.Sites[site.Region]
	region := d.Regions[site.Region]
	if region != nil {
		known = &joinpb.Site{
			Region:    region.Name,
			Latitude:  region.Latitude,
			Longitude: region.Longitude,
			Tenants:   region.Tenants,
		}
	}
	switch {
	case d.Removed("", site.Region, ""):
		return nil, api.Errorf(http.StatusConflict, "region %s has been removed, and its name cannot be used again",
			site.Region)
	case region == nil && !hasRole(body, identity.Scheduler):
		return nil, api.Errorf(http.StatusConflict, "region %s has no scheduler yet; join and start one first", site.Region)
	case known == nil && body.Position == "":
		return nil, httpx.BadRequest("region %s is new, and needs a position; the others are %s", site.Region, regions)
	}
	if known != nil {
		isElsewhere := body.Position != "" && (site.Latitude != known.Latitude || site.Longitude != known.Longitude)
		isOthers := len(site.Tenants) > 0 && !slices.Equal(site.Tenants, slices.Sorted(slices.Values(known.Tenants)))
		if isElsewhere || isOthers {
			return nil, api.Errorf(http.StatusConflict,
				"region %s exists with another position, or for other tenants; leave those out", site.Region)
		}
		site = known
	}
	if hasRole(body, identity.Gateway) && len(site.Tenants) > 0 {
		return nil, httpx.BadRequest(
			"a gateway serves every tenant, and region %s is reserved; "+
				"make a gateway's token by itself, for a host that all of them trust",
			site.Region)
	}
	return site, nil
}

// readSite returns the region as the request describes it.
func readSite(body api.NewJoinToken) (*joinpb.Site, error) {
	site := &joinpb.Site{
		Region:  api.RegionName(body.Region),
		Tenants: slices.Compact(slices.Sorted(slices.Values(body.Tenants))),
	}
	errs := []error{ids.CheckRegion(site.Region)}
	for _, tenant := range site.Tenants {
		errs = append(errs, ids.CheckName("tenant", tenant))
	}
	if body.Position != "" {
		point, err := geo.ParsePoint(body.Position)
		site.Latitude = point.Lat
		site.Longitude = point.Lon
		errs = append(errs, err)
	}
	return site, errors.Join(errs...)
}

func (h *Handlers) listJoinTokens(c echo.Context) error {
	registry, err := h.registry(c)
	if err != nil {
		return err
	}
	tokens := slices.DeleteFunc(httpx.ListOf(registry.Invitations, describeInvitation), func(t api.JoinToken) bool {
		return t.UsesLeft == 0 || time.Now().After(t.ExpiresAt)
	})
	slices.SortStableFunc(tokens, func(a, b api.JoinToken) int { return a.ExpiresAt.Compare(b.ExpiresAt) })
	return c.JSON(http.StatusOK, tokens)
}

func (h *Handlers) revokeJoinToken(c echo.Context) error {
	registry, err := h.registry(c)
	if err != nil {
		return err
	}
	for id, invitation := range registry.Invitations {
		if describeInvitation(invitation).ID == c.Param("id") {
			change := &directorypb.Change{Kind: &directorypb.Change_RevokeInvitation{RevokeInvitation: id}}
			if err := calls.Change(c, h.Directory, change); err != nil {
				return err
			}
			return c.NoContent(http.StatusNoContent)
		}
	}
	auth.AuditOf(c).Target = "unknown" // it may be a token
	return api.Errorf(http.StatusNotFound, "there is no token with that ID; `skerry token list` shows them")
}
