package gateway

import (
	"context"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
)

// forceTimeout allows for the leases that have to run out first.
const forceTimeout = 50 * time.Second

// order makes an operator's call at one region.
func order[Req, Reply any](ctx context.Context, region *regionclient.Region, req *Req, call method[Req, Reply]) (*Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, forceTimeout)
	defer cancel()
	reply, err := regionclient.Call(ctx, region, regionclient.Patient, req, call)
	if connect.CodeOf(err) == connect.CodeAlreadyExists {
		return nil, api.Errorf(http.StatusConflict, "%s", failure.Message(err))
	}
	if err != nil {
		return nil, api.Errorf(http.StatusServiceUnavailable, "region %s: %s; try again", region.Name(), failure.Message(err))
	}
	return reply, nil
}

// setDrain starts a drain for a PUT, and ends it for a DELETE.
func setDrain(c echo.Context, region *regionclient.Region, node string) error {
	req := &schedulerpb.SetDrainRequest{Node: node, Drain: c.Request().Method == http.MethodPut}
	if _, err := order(c.Request().Context(), region, req, schedulerpb.SchedulerClient.SetDrain); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

func (g *gateway) drainRegion(c echo.Context) error {
	region, err := g.findRegion("the path", c.Param("id"))
	if err != nil {
		return err
	}
	return setDrain(c, region, "")
}

func (g *gateway) drainNode(c echo.Context) error {
	region, err := g.findNode(c, c.Param("id"))
	if err != nil {
		return err
	}
	return setDrain(c, region, c.Param("id"))
}

// findNode returns the region of the one node with that name.
func (g *gateway) findNode(c echo.Context, name string) (*regionclient.Region, error) {
	if err := ids.CheckName("node", name); err != nil {
		return nil, badRequest("%v", err)
	}
	found, err := askAll(g, c, func(ctx context.Context, region *regionclient.Region) (*regionclient.Region, error) {
		status, err := regionclient.Call(ctx, region, regionclient.Hasty, &schedulerpb.StatusRequest{WithNodes: true}, schedulerpb.SchedulerClient.Status)
		if slices.Contains(status.GetOperatorState().GetDrainingNodes(), name) ||
			slices.ContainsFunc(status.GetNodes(), func(n *schedulerpb.NodeStatus) bool { return n.Report.Node == name }) {
			return region, nil
		}
		return nil, err
	})
	switch found = slices.DeleteFunc(found, func(r *regionclient.Region) bool { return r == nil }); {
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, api.Errorf(http.StatusNotFound, "no region that answers has a node %s; `skerry status` lists them", name)
	case len(found) > 1:
		return nil, api.Errorf(http.StatusConflict, "regions %s and %s both have a node %s; give each node a name of its own", found[0].Name(), found[1].Name(), name)
	}
	return found[0], nil
}

// failOver has the regions that answer take over from some that do not.
func (g *gateway) failOver(c echo.Context) error {
	var body api.Failover
	if err := readJSON(c, &body); err != nil {
		return err
	}
	if !body.Force {
		return badRequest("a failover by hand needs force: if a region that it names is in fact running, its sandboxes will run twice")
	}
	ctx, all := c.Request().Context(), g.regions.All()
	statuses, _ := askEach(ctx, all, func(ctx context.Context, region *regionclient.Region) (*schedulerpb.StatusResponse, error) {
		return order(ctx, region, &schedulerpb.StatusRequest{}, schedulerpb.SchedulerClient.Status)
	})
	var left []*regionclient.Region
	reply := api.FailedOver{Lost: []string{}, Taken: map[string]uint32{}}
	for i, region := range all {
		if statuses[i].GetLeading() {
			left = append(left, region)
		} else if len(body.Regions) == 0 {
			reply.Lost = append(reply.Lost, region.Name())
		}
	}
	for _, name := range body.Regions {
		region, err := g.findRegion("regions", name)
		if err != nil {
			return err
		}
		if slices.Contains(left, region) {
			return api.Errorf(http.StatusConflict, "region %s answers, so it is not down; to empty it, use `skerry region drain`", region.Name())
		}
		reply.Lost = append(reply.Lost, region.Name())
	}
	if len(reply.Lost) == 0 {
		return api.Errorf(http.StatusConflict, "every region answers, so there is none to take over from")
	}
	if len(left) == 0 {
		return api.Errorf(http.StatusServiceUnavailable, "no region answers, so there is none to take over")
	}
	replies, errs := askEach(ctx, left, func(ctx context.Context, region *regionclient.Region) (*schedulerpb.ForceFailoverResponse, error) {
		// A reserved region stands in for none that it does not know.
		listed := g.directory.Current().Regions
		lost := slices.DeleteFunc(slices.Clone(reply.Lost), func(name string) bool { return !listed[region.Name()].Sees(listed[name]) })
		if len(lost) == 0 {
			return &schedulerpb.ForceFailoverResponse{}, nil
		}
		return order(ctx, region, &schedulerpb.ForceFailoverRequest{Regions: lost}, schedulerpb.SchedulerClient.ForceFailover)
	})
	for i, region := range left {
		if errs[i] != nil {
			return errs[i]
		}
		reply.Taken[region.Name()] = replies[i].Taken
	}
	return c.JSON(http.StatusOK, reply)
}
