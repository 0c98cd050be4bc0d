package admin

import (
	"context"
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

// forceFailover has the regions that answer take over from some that do not, without the federation.
func (h *Handlers) forceFailover(c echo.Context) error {
	var body api.Failover
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	if !body.Force {
		return httpx.BadRequest(
			"a failover by hand needs force: if a region that it names is in fact running, its sandboxes will run twice")
	}
	ctx := c.Request().Context()
	left, lost, err := h.findLost(ctx, body.Regions)
	if err != nil {
		return err
	}
	if len(lost) == 0 {
		return api.Errorf(http.StatusConflict, "every region answers, so there is none to take over from")
	}
	if len(left) == 0 {
		return api.Errorf(http.StatusServiceUnavailable, "no region answers, so there is none to take over")
	}
	taken, errs := router.AskEach(ctx, left, func(ctx context.Context, region *router.Region) (uint32, error) {
		return h.takeOver(ctx, region, lost)
	})
	reply := api.FailedOver{Lost: lost, Taken: map[string]uint32{}}
	for i, region := range left {
		if errs[i] != nil {
			return errs[i]
		}
		reply.Taken[region.Name()] = taken[i]
	}
	return c.JSON(http.StatusOK, reply)
}

// findLost returns the regions that have a leader, and the names of those to take over from: the
// named ones, or if none is named, all the others.
func (h *Handlers) findLost(ctx context.Context, named []string) (left []*router.Region, lost []string, _ error) {
	all := h.Router.Regions()
	isLed, _ := router.AskEach(ctx, all, func(ctx context.Context, region *router.Region) (bool, error) {
		status, err := router.CallForOperator(ctx, region, &schedulerpb.StatusRequest{}, schedulerpb.SchedulerClient.Status)
		return status.GetLeading(), err
	})
	for i, region := range all {
		if isLed[i] {
			left = append(left, region)
		} else if len(named) == 0 {
			lost = append(lost, region.Name())
		}
	}
	for _, name := range named {
		region, err := h.findRegion("regions", name)
		if err != nil {
			return nil, nil, err
		}
		if slices.Contains(left, region) {
			return nil, nil, api.Errorf(http.StatusConflict,
				"region %s answers, so it is not down; to empty it, use `skerry region drain`", region.Name())
		}
		lost = append(lost, region.Name())
	}
	return left, lost, nil
}

// takeOver returns how many sandboxes a region has taken.
func (h *Handlers) takeOver(ctx context.Context, region *router.Region, lost []string) (uint32, error) {
	// A reserved region stands in for none that it does not know.
	listed := h.Directory.Current().Regions
	req := &schedulerpb.ForceFailoverRequest{}
	for _, name := range lost {
		if listed[region.Name()].Sees(listed[name]) {
			req.Regions = append(req.Regions, name)
		}
	}
	if len(req.Regions) == 0 {
		return 0, nil
	}
	reply, err := router.CallForOperator(ctx, region, req, schedulerpb.SchedulerClient.ForceFailover)
	return reply.GetTaken(), err
}
