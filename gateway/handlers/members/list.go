package members

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
)

// A membership is who there is. Those whose credentials were issued by hand are known only
// from the directory, and from their regions.
type membership struct {
	members []api.Member
	// statuses has those of the regions that have a leader.
	statuses map[string]*schedulerpb.StatusResponse
}

func (h *Handlers) findMembers(c echo.Context) (membership, error) {
	registry, err := h.registry(c)
	if err != nil {
		return membership{}, err
	}
	found := memberSet{}
	found.add(identity.Gateway, "", h.Credentials.Name)
	for _, m := range registry.Members {
		shown := found.add(identity.Role(m.Role), m.Region, m.Name)
		if m.Role == string(identity.Scheduler) {
			shown.State = api.MemberJoined
		}
	}

	regions := h.Router.Regions()
	askStatus := func(ctx context.Context, region *router.Region) (*schedulerpb.StatusResponse, error) {
		req := &schedulerpb.StatusRequest{WithNodes: true}
		return router.CallForOperator(ctx, region, req, schedulerpb.SchedulerClient.Status)
	}
	statuses, _ := router.AskEach(c.Request().Context(), regions, askStatus)
	led := map[string]*schedulerpb.StatusResponse{}
	for i, status := range statuses {
		if status.GetLeading() {
			led[regions[i].Name()] = status
		}
		for _, node := range status.GetNodes() {
			found.add(identity.Node, regions[i].Name(), node.Report.Node).Address = node.Report.Address
		}
	}
	found.addListed(h.Directory.Current())
	return membership{members: found.sorted(), statuses: led}, nil
}

// A memberSet merges what several sources say of members, by their keys.
type memberSet map[string]*api.Member

// add returns the member's entry, which may have been there before.
func (s memberSet) add(role identity.Role, region, name string) *api.Member {
	key := directorypb.MemberKey(string(role), region, name)
	if s[key] == nil {
		s[key] = &api.Member{Name: name, Role: string(role), Region: region, State: api.MemberActive}
	}
	return s[key]
}

// addListed adds the schedulers, the voters and the removals that a directory lists.
func (s memberSet) addListed(d *directorypb.Directory) {
	for _, region := range d.Regions {
		for _, scheduler := range region.Schedulers {
			m := s.add(identity.Scheduler, region.Name, scheduler.Name)
			m.Address = scheduler.Address
			m.State = api.MemberActive
		}
	}
	for _, voter := range d.Voters {
		m := s.add(identity.Scheduler, voter.Region, voter.Name)
		m.Address = voter.Address
		m.Voter = true
	}
	for _, removal := range d.Removals {
		if removal.Role == "" { // a whole region's
			continue
		}
		m := s.add(identity.Role(removal.Role), removal.Region, removal.Name)
		m.State = api.MemberRemoved
		if d.IsLeaving(removal) {
			m.State = api.MemberLeaving
		}
	}
}

func (s memberSet) sorted() (members []api.Member) {
	for _, m := range s {
		members = append(members, *m)
	}
	slices.SortFunc(members, func(a, b api.Member) int {
		return cmp.Or(cmp.Compare(a.Region, b.Region), cmp.Compare(b.Role, a.Role), cmp.Compare(a.Name, b.Name))
	})
	return members
}

// absentMembers says who has joined and is not at work, or has yet to leave.
func (h *Handlers) absentMembers(c echo.Context) (absent []string) {
	all, err := h.findMembers(c)
	if err != nil {
		return []string{"the federation does not say who its members are"}
	}
	for _, m := range all.members {
		switch {
		case m.State == api.MemberLeaving:
			absent = append(absent, fmt.Sprintf("scheduler %s has not left its Raft groups", m.Name))
		case m.State != api.MemberRemoved && m.Role != string(identity.Gateway) && m.Address == "":
			const format = "%s %s has joined, and is not heard from; start it, or run `skerry member remove %[2]s`"
			absent = append(absent, fmt.Sprintf(format, m.Role, m.Name))
		}
	}
	return absent
}

func (h *Handlers) listMembers(c echo.Context) error {
	all, err := h.findMembers(c)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, all.members)
}
