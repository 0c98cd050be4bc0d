package gateway

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/regionclient"
)

// leaveTimeout is how long a scheduler's leaving its Raft groups is waited for.
const leaveTimeout = 30 * time.Second

func (g *gateway) routeMembers(e *echo.Echo) {
	e.POST("/admin/join-tokens", g.createJoinToken, g.requireOperator)
	e.GET("/admin/join-tokens", g.listJoinTokens, g.requireOperator)
	e.DELETE("/admin/join-tokens/:id", g.revokeJoinToken, g.requireOperator)
	e.POST("/admin/credentials/rotate", g.rotate, g.requireOperator)
	e.GET("/admin/members", g.listMembers, g.requireOperator)
	e.DELETE("/admin/members/:id", g.removeMember, g.requireOperator)
	e.DELETE("/admin/regions/:id", g.removeRegion, g.requireOperator)
}

// A roll is who there is. Those whose credentials were issued by hand are known only
// from the directory, and from their regions.
type roll struct {
	members []api.Member
	// statuses has those of the regions that have a leader.
	statuses map[string]*schedulerpb.StatusResponse
}

func (g *gateway) findMembers(c echo.Context) (roll, error) {
	registry, err := g.registry(c)
	if err != nil {
		return roll{}, err
	}
	found := map[string]*api.Member{}
	member := func(role identity.Role, region, name string) *api.Member {
		key := directorypb.MemberKey(string(role), region, name)
		if found[key] == nil {
			found[key] = &api.Member{Name: name, Role: string(role), Region: region, State: api.MemberActive}
		}
		return found[key]
	}
	member(identity.Gateway, "", g.cfg.Credentials.Name)
	for _, m := range registry.Members {
		if shown := member(identity.Role(m.Role), m.Region, m.Name); m.Role == string(identity.Scheduler) {
			shown.State = api.MemberJoined
		}
	}
	result, all := roll{statuses: map[string]*schedulerpb.StatusResponse{}}, g.regions.All()
	statuses, _ := askEach(c.Request().Context(), all, func(ctx context.Context, region *regionclient.Region) (*schedulerpb.StatusResponse, error) {
		return order(ctx, region, &schedulerpb.StatusRequest{WithNodes: true}, schedulerpb.SchedulerClient.Status)
	})
	for i, status := range statuses {
		if status.GetLeading() {
			result.statuses[all[i].Name()] = status
		}
		for _, node := range status.GetNodes() {
			member(identity.Node, all[i].Name(), node.Report.Node).Address = node.Report.Address
		}
	}
	d := g.directory.Current()
	for _, region := range d.Regions {
		for _, s := range region.Schedulers {
			m := member(identity.Scheduler, region.Name, s.Name)
			m.Address, m.State = s.Address, api.MemberActive
		}
	}
	for _, voter := range d.Voters {
		m := member(identity.Scheduler, voter.Region, voter.Name)
		m.Address, m.Voter = voter.Address, true
	}
	for _, r := range d.Removals {
		if r.Role == "" {
			continue
		}
		if m := member(identity.Role(r.Role), r.Region, r.Name); d.IsLeaving(r) {
			m.State = api.MemberLeaving
		} else {
			m.State = api.MemberRemoved
		}
	}
	for m := range maps.Values(found) {
		result.members = append(result.members, *m)
	}
	slices.SortFunc(result.members, func(a, b api.Member) int {
		return cmp.Or(cmp.Compare(a.Region, b.Region), cmp.Compare(b.Role, a.Role), cmp.Compare(a.Name, b.Name))
	})
	return result, nil
}

// absentMembers says who has joined and is not at work, or has yet to leave.
func (g *gateway) absentMembers(c echo.Context) (absent []string) {
	roll, err := g.findMembers(c)
	if err != nil {
		return []string{"the federation does not say who its members are"}
	}
	for _, m := range roll.members {
		switch {
		case m.State == api.MemberLeaving:
			absent = append(absent, fmt.Sprintf("scheduler %s has not left its Raft groups", m.Name))
		case m.State != api.MemberRemoved && m.Role != string(identity.Gateway) && m.Address == "":
			absent = append(absent, fmt.Sprintf("%s %s has joined, and is not heard from; start it, or run `skerry member remove %[2]s`", m.Role, m.Name))
		}
	}
	return absent
}

func (g *gateway) listMembers(c echo.Context) error {
	roll, err := g.findMembers(c)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, roll.members)
}

func readForce(c echo.Context) (bool, error) {
	force, err := strconv.ParseBool(cmp.Or(c.QueryParam("force"), "false"))
	if err != nil {
		return false, badRequest("force must be true or false")
	}
	return force, nil
}

func refuseRemoval(format string, args ...any) error {
	return api.Errorf(http.StatusConflict, format, args...)
}

func (g *gateway) removeMember(c echo.Context) error {
	force, err := readForce(c)
	if err != nil {
		return err
	}
	roll, err := g.findMembers(c)
	if err != nil {
		return err
	}
	name := c.Param("id")
	named := slices.DeleteFunc(slices.Clone(roll.members), func(m api.Member) bool { return m.Name != name })
	if len(named) == 0 {
		return api.Errorf(http.StatusNotFound, "there is no member %.80q; `skerry member list` shows them", name)
	}
	if len(named) > 1 {
		return refuseRemoval("%d members are called %s; issue them names of their own", len(named), name)
	}
	m := named[0]
	switch {
	case m.State == api.MemberRemoved:
	case m.Role == string(identity.Gateway) && name == g.cfg.Credentials.Name:
		// Going through another is the only proof that there is another which works.
		return refuseRemoval("%s is the gateway that has this request; stop it, and ask another", name)
	case m.Role == string(identity.Node) && !force:
		if err := g.checkIsEmpty(c, m.Region, name); err != nil {
			return err
		}
	}
	return g.remove(c, &directorypb.Removal{Role: m.Role, Region: m.Region, Name: name, Force: force})
}

// checkIsEmpty refuses the removal of a node, or with no name of a region, that would lose something.
func (g *gateway) checkIsEmpty(c echo.Context, region, node string) error {
	kind, name := "node", node
	if node == "" {
		kind, name = "region", region
	}
	holder := g.regions.Get(region)
	if holder == nil {
		return nil // it has never started
	}
	holds, err := order(c.Request().Context(), holder, &joinpb.RemovalImpactRequest{Node: node}, schedulerpb.SchedulerClient.GetHoldings)
	switch {
	case err != nil:
		return refuseRemoval("region %s cannot say what would be lost with %s; try again, or give that up with --force", region, name)
	case holds.Sandboxes > 0 || holds.Open:
		return refuseRemoval("%s has %d sandboxes, or may get some; run `skerry %s drain %[1]s` first, or give them up with --force", name, holds.Sandboxes, kind)
	case holds.Volumes > 0 && node != "":
		return refuseRemoval("%s may have writes to %d volumes that the store lacks; wait for `skerry node drain %[1]s`, or give those up with --force", name, holds.Volumes)
	case holds.Volumes > 0:
		return refuseRemoval("%s has %d volumes, which cannot leave it; have their owners copy and delete them, or give them up with --force", name, holds.Volumes)
	case holds.Stored > 0:
		return refuseRemoval("only %s reaches the store that has %d paused sandboxes and snapshots; give them up with --force", name, holds.Stored)
	case len(holds.Parts) > 0:
		return refuseRemoval("snapshots need %s, which the store lacks and only %s may have; run it on this release until `skerry wait` returns, "+
			"or give them up with --force", strings.Join(holds.Parts, " and "), name)
	}
	return nil
}

func (g *gateway) removeRegion(c echo.Context) error {
	force, err := readForce(c)
	if err != nil {
		return err
	}
	roll, err := g.findMembers(c)
	if err != nil {
		return err
	}
	name, d := api.RegionName(c.Param("id")), g.directory.Current()
	switch status := roll.statuses[name]; {
	case d.Removed("", name, ""):
	case name == "" || !slices.ContainsFunc(roll.members, func(m api.Member) bool { return m.Region == name }):
		return api.Errorf(http.StatusNotFound, "there is no region %.80q; `skerry status` shows them", name)
	case d.Regions[name] == nil: // it has never started
	case status.GetDurable() > 0:
		return refuseRemoval("%s has %d durable sandboxes; run `skerry region drain %[1]s` first", name, status.Durable)
	case status == nil && !d.LeaseStatuses[name].GetDown():
		return refuseRemoval("%s does not answer, and its lease has not lapsed yet; try again", name)
	case !force:
		if err := g.checkIsEmpty(c, name, ""); err != nil {
			return err
		}
	}
	// Never by force: the federation's Raft group may need its voters in order to replace them.
	return g.remove(c, &directorypb.Removal{Region: name})
}

// remove returns once the member or region is locked out.
func (g *gateway) remove(c echo.Context, removal *directorypb.Removal) error {
	removal.UnixMs = time.Now().UnixMilli()
	if err := g.change(c, &directorypb.Change{Kind: &directorypb.Change_Remove{Remove: removal}}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), leaveTimeout)
	defer cancel()
	for {
		d := g.directory.Current()
		if recorded := d.Removals[removal.Key()]; recorded == nil || !d.IsLeaving(recorded) {
			return c.NoContent(http.StatusNoContent)
		}
		if g.directory.Await(ctx, d.Version+1) != nil {
			return api.Errorf(http.StatusServiceUnavailable, "%s is leaving, and is locked out once it has left its Raft groups. That takes a majority of "+
				"their other voters: start or remove those that are down", cmp.Or(removal.Name, removal.Region))
		}
	}
}
