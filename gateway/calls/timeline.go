package calls

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
)

// Timeline is SandboxSlowly, for a call about a timeline, which may have outlived its sandbox. If that had
// moved, only the region where it ended knows of the timeline, so all are asked before it is denied.
func Timeline[Req, Reply any](
	c echo.Context, r *router.Router, req *Req, method router.Method[Req, Reply],
) (*router.Region, *Reply, error) {
	isUnknown := false
	region, reply, err := SandboxSlowly(c, r, req,
		func(client schedulerpb.SchedulerClient, ctx context.Context, req *Req) (*Reply, error) {
			reply, err := method(client, ctx, req)
			isUnknown = failure.ReasonOf(err) != failure.NoStep
			return reply, err
		})
	refusal, _ := errors.AsType[*api.Error](err)
	if !isUnknown || refusal == nil || refusal.Code != http.StatusNotFound {
		return region, reply, err
	}
	keeper, silent := findEnded(c, r)
	switch {
	case keeper != nil:
		r.Routes.SetOwner(c.Param("id"), keeper.Name())
		return SandboxSlowly(c, r, req, method)
	case len(silent) > 0:
		return nil, nil, api.Errorf(http.StatusNotFound,
			"%s. If it had moved, its timeline may be in a region that is unavailable: %s",
			refusal.Message, strings.Join(silent, ", "))
	}
	return nil, nil, err
}

// findEnded returns the region that has the timeline, or else the names of those that have not answered.
func findEnded(c echo.Context, r *router.Router) (keeper *router.Region, silent []string) {
	ctx, cancel := context.WithTimeout(c.Request().Context(), router.AskTimeout)
	defer cancel()
	regions := r.RegionsOf(auth.TenantOf(c))
	_, errs := router.AskEach(ctx, regions, router.Ask(Ref(c), schedulerpb.SchedulerClient.GetTimeline))
	if i := slices.Index(errs, nil); i >= 0 {
		return regions[i], nil
	}
	for i, err := range errs {
		if failure.ReasonOf(err) != failure.NotFound {
			silent = append(silent, regions[i].Name())
		}
	}
	return nil, silent
}
