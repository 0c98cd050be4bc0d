package admin

import (
	"context"
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
)

// setDrain starts a drain for a PUT, and ends it for a DELETE.
func setDrain(c echo.Context, region *router.Region, node string) error {
	req := &schedulerpb.SetDrainRequest{Node: node, Drain: c.Request().Method == http.MethodPut}
	_, err := router.CallForOperator(c.Request().Context(), region, req, schedulerpb.SchedulerClient.SetDrain)
	if err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

func (h *Handlers) drainRegion(c echo.Context) error {
	region, err := h.findRegion("the path", c.Param("id"))
	if err != nil {
		return err
	}
	return setDrain(c, region, "")
}

func (h *Handlers) drainNode(c echo.Context) error {
	region, err := h.findNode(c, c.Param("id"))
	if err != nil {
		return err
	}
	return setDrain(c, region, c.Param("id"))
}

// findNode returns the region of the one node with that name.
func (h *Handlers) findNode(c echo.Context, name string) (*router.Region, error) {
	if err := ids.CheckName("node", name); err != nil {
		return nil, httpx.BadRequest("%v", err)
	}
	req := &schedulerpb.StatusRequest{WithNodes: true}
	found, err := calls.AskAll(c, h.Router, func(ctx context.Context, region *router.Region) (*router.Region, error) {
		status, err := router.CallQuickly(ctx, region, req, schedulerpb.SchedulerClient.Status)
		if hasNode(status, name) {
			return region, nil
		}
		return nil, err
	})
	if err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(r *router.Region) bool { return r == nil })
	switch len(found) {
	case 0:
		return nil, api.Errorf(http.StatusNotFound, "no region that answers has a node %s; `skerry status` lists them", name)
	case 1:
		return found[0], nil
	default:
		return nil, api.Errorf(http.StatusConflict, "regions %s and %s both have a node %s; give each node a name of its own",
			found[0].Name(), found[1].Name(), name)
	}
}

// hasNode also counts a node that is gone, and whose drain has yet to be ended.
func hasNode(status *schedulerpb.StatusResponse, name string) bool {
	return slices.Contains(status.GetOperatorState().GetDrainingNodes(), name) ||
		slices.ContainsFunc(status.GetNodes(), func(n *schedulerpb.NodeStatus) bool { return n.Report.Node == name })
}
