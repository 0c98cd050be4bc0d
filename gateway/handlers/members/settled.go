package members

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
)

// readinessTimeout is how long a scheduler has to answer for itself and its nodes.
const readinessTimeout = 3 * time.Second

// A readiness is what one scheduler has said of itself, in two rounds. It has caught up
// if it has in the second all that its leader had committed in the first.
type readiness struct {
	region, name  string
	first, second *schedulerpb.ReadinessResponse // nil unless it answered
}

func (h *Handlers) settled(c echo.Context) error {
	transport := h.Connect(identity.ID{Role: identity.Scheduler})
	defer transport.CloseIdleConnections()
	var all []*readiness
	client := &http.Client{Transport: transport}
	var clients []schedulerpb.FitnessClient
	regions := h.Directory.Current().Regions
	for _, region := range slices.Sorted(maps.Keys(regions)) {
		for _, member := range regions[region].Schedulers {
			all = append(all, &readiness{region: region, name: member.Name})
			clients = append(clients, schedulerpb.NewFitnessClient(client, "https://"+member.Address))
		}
	}
	for _, withNodes := range []bool{false, true} {
		var asking sync.WaitGroup
		for i, f := range all {
			asking.Go(func() {
				ctx, cancel := context.WithTimeout(c.Request().Context(), readinessTimeout)
				defer cancel()
				f.first = f.second
				f.second, _ = clients[i].GetFitness(ctx, &schedulerpb.ReadinessRequest{WithNodes: withNodes})
			})
		}
		asking.Wait()
	}
	waiting := append(waitingFor(all), h.absentMembers(c)...)
	return c.JSON(http.StatusOK, api.Settled{Settled: len(waiting) == 0, WaitingFor: waiting})
}

// waitingFor lists what would make it unsafe to stop one more process.
func waitingFor(all []*readiness) []string {
	if len(all) == 0 {
		return []string{"no region has joined this deployment yet"}
	}
	waiting := []string{}
	byRegion := map[string][]*readiness{}
	for _, f := range all {
		byRegion[f.region] = append(byRegion[f.region], f)
		if f.second == nil {
			waiting = append(waiting, fmt.Sprintf("scheduler %s does not answer", f.name))
		}
	}
	_, behind := laggards("the federation", all, (*schedulerpb.ReadinessResponse).GetFederation)
	waiting = append(waiting, behind...)
	for _, region := range slices.Sorted(maps.Keys(byRegion)) {
		leader, behind := laggards("region "+region, byRegion[region], (*schedulerpb.ReadinessResponse).GetRegion)
		waiting = append(waiting, behind...)
		for _, pending := range leader.GetPending() {
			waiting = append(waiting, fmt.Sprintf("region %s: %s", region, pending))
		}
		// Any of them may be the next to lead.
		for _, f := range byRegion[region] {
			for _, node := range leader.GetReached() {
				if f.second != nil && !slices.Contains(f.second.Reached, node) {
					waiting = append(waiting, fmt.Sprintf("scheduler %s is not in touch with node %s", f.name, node))
				}
			}
		}
	}
	return waiting
}

// laggards returns the answer of a group's leader, or nil, and what its voters lack.
func laggards(
	group string, all []*readiness, position func(*schedulerpb.ReadinessResponse) *schedulerpb.LogPosition,
) (leader *schedulerpb.ReadinessResponse, waiting []string) {
	i := slices.IndexFunc(all, func(f *readiness) bool {
		return position(f.first).GetLeading() && position(f.second).GetLeading()
	})
	if i < 0 {
		return nil, []string{group + " has no leader"}
	}
	committed := position(all[i].first).Committed
	for _, f := range all {
		p := position(f.second)
		if p == nil || f == all[i] {
			continue
		}
		if !p.Following || p.Stored < committed {
			waiting = append(waiting, fmt.Sprintf("scheduler %s has not caught up with the log of %s", f.name, group))
		}
	}
	return all[i].second, waiting
}
