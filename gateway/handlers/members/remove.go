package members

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
)

// leaveTimeout is how long a scheduler's leaving its Raft groups is waited for.
const leaveTimeout = 30 * time.Second

func refuseRemoval(format string, args ...any) error {
	return api.Errorf(http.StatusConflict, format, args...)
}

func (h *Handlers) removeMember(c echo.Context) error {
	force, err := httpx.QueryBool(c, "force", false)
	if err != nil {
		return err
	}
	all, err := h.findMembers(c)
	if err != nil {
		return err
	}
	name := c.Param("id")
	named := slices.DeleteFunc(slices.Clone(all.members), func(m api.Member) bool { return m.Name != name })
	if len(named) == 0 {
		return api.Errorf(http.StatusNotFound, "there is no member %.80q; `skerry member list` shows them", name)
	}
	if len(named) > 1 {
		return refuseRemoval("%d members are called %s; issue them names of their own", len(named), name)
	}
	m := named[0]
	switch {
	case m.State == api.MemberRemoved:
	case m.Role == string(identity.Gateway) && name == h.Credentials.Name:
		// Going through another is the only proof that there is another which works.
		return refuseRemoval("%s is the gateway that has this request; stop it, and ask another", name)
	case m.Role == string(identity.Node) && !force:
		if err := h.checkIsEmpty(c, m.Region, name); err != nil {
			return err
		}
	}
	return h.remove(c, &directorypb.Removal{Role: m.Role, Region: m.Region, Name: name, Force: force})
}

// checkIsEmpty refuses a removal that would lose something: a node's, or if node is "" the region's.
func (h *Handlers) checkIsEmpty(c echo.Context, region, node string) error {
	kind := "node"
	name := node
	if node == "" {
		kind = "region"
		name = region
	}
	home := h.Router.Region(region)
	if home == nil {
		return nil // it has never started
	}
	req := &joinpb.RemovalImpactRequest{Node: node}
	impact, err := router.CallForOperator(c.Request().Context(), home, req, schedulerpb.SchedulerClient.GetHoldings)
	switch {
	case err != nil:
		return refuseRemoval("region %s cannot say what would be lost with %s; try again, or give that up with --force",
			region, name)
	case impact.Sandboxes > 0 || impact.Open:
		return refuseRemoval(
			"%s has %d sandboxes, or may get some; run `skerry %s drain %[1]s` first, or give them up with --force", name,
			impact.Sandboxes, kind)
	case impact.Volumes > 0 && node != "":
		return refuseRemoval(
			"%s may have writes to %d volumes that the store lacks; "+
				"wait for `skerry node drain %[1]s`, or give those up with --force",
			name, impact.Volumes)
	case impact.Volumes > 0:
		return refuseRemoval(
			"%s has %d volumes, which cannot leave it; have their owners copy and delete them, or give them up with --force",
			name, impact.Volumes)
	case impact.Stored > 0:
		return refuseRemoval(
			"only %s reaches the store that has %d paused sandboxes and snapshots; give them up with --force", name,
			impact.Stored)
	case impact.Images > 0:
		return refuseRemoval("%d images of templates may be only in the store of %s, and would be lost with %s; "+
			"run `skerry region drain %[2]s` first, or give them up with --force", impact.Images, region, name)
	case len(impact.Parts) > 0:
		return refuseRemoval("snapshots need %s, which the store lacks and only %s may have; "+
			"run it on this release until `skerry wait` returns, or give them up with --force",
			strings.Join(impact.Parts, " and "), name)
	}
	return nil
}

func (h *Handlers) removeRegion(c echo.Context) error {
	force, err := httpx.QueryBool(c, "force", false)
	if err != nil {
		return err
	}
	all, err := h.findMembers(c)
	if err != nil {
		return err
	}
	name := api.RegionName(c.Param("id"))
	d := h.Directory.Current()
	switch status := all.statuses[name]; {
	case d.Removed("", name, ""):
	case name == "" || !slices.ContainsFunc(all.members, func(m api.Member) bool { return m.Region == name }):
		return api.Errorf(http.StatusNotFound, "there is no region %.80q; `skerry status` shows them", name)
	case d.Regions[name] == nil: // it has never started
	case status.GetDurable() > 0:
		return refuseRemoval("%s has %d durable sandboxes; run `skerry region drain %[1]s` first", name, status.Durable)
	case status == nil && !d.LeaseStatuses[name].GetDown():
		return refuseRemoval("%s does not answer, and its lease has not lapsed yet; try again", name)
	case !force:
		if err := h.checkIsEmpty(c, name, ""); err != nil {
			return err
		}
	}
	// Never by force: the federation's Raft group may need its voters in order to replace them.
	return h.remove(c, &directorypb.Removal{Region: name})
}

// remove returns once the member or region is locked out.
func (h *Handlers) remove(c echo.Context, removal *directorypb.Removal) error {
	removal.UnixMs = time.Now().UnixMilli()
	change := &directorypb.Change{Kind: &directorypb.Change_Remove{Remove: removal}}
	if err := calls.Change(c, h.Directory, change); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), leaveTimeout)
	defer cancel()
	for {
		d := h.Directory.Current()
		if recorded := d.Removals[removal.Key()]; recorded == nil || !d.IsLeaving(recorded) {
			return c.NoContent(http.StatusNoContent)
		}
		if h.Directory.Await(ctx, d.Version+1) != nil {
			return api.Errorf(http.StatusServiceUnavailable,
				"%s is leaving, and is locked out once it has left its Raft groups. "+
					"That takes a majority of their other voters: start or remove those that are down",
				cmp.Or(removal.Name, removal.Region))
		}
	}
}
