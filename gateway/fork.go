package gateway

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"connectrpc.com/connect"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/schedulerpb"
)

const maxPathBytes = 4096

func (g *gateway) fork(c echo.Context) error {
	body := api.Fork{}
	if err := readJSON(c, &body); err != nil {
		return err
	}
	count := *cmp.Or(body.Count, new(int64(1)))
	if count < 1 || count > api.MaxForks {
		return badRequest("count must be from 1 to %d", api.MaxForks)
	}
	timeout, err := timeoutMs(body.Timeout, defaultTimeoutV1, 1)
	if err != nil {
		return err
	}
	req := &schedulerpb.ForkRequest{Ref: refOf(c), Count: uint32(count), TimeoutMs: timeout, KeyId: callerOf(c).keyID}
	region, reply, err := callSlowly(g, c, req, schedulerpb.SchedulerClient.Fork)
	if err != nil {
		return err
	}
	if err := c.Request().Context().Err(); err != nil {
		return err // nobody is left to give them to, so they are not confirmed
	}

	var started []string
	outcomes := make([]api.Forked, len(reply.Children))
	for i, child := range reply.Children {
		if child.Created == nil {
			outcomes[i].Error = api.Errorf(cmp.Or(refusalStatus[connect.Code(child.Code)], http.StatusServiceUnavailable), "%s", child.Error)
			continue
		}
		sandbox := child.Created.Sandbox
		g.routes.remember(sandbox.Id, child.Created.Route)
		outcomes[i].Sandbox, started = g.withTokens(c.Request(), sandbox), append(started, sandbox.Id)
		c.Response().Header().Set(api.HeaderRuntime, sandbox.Runtime)
	}
	auditOf(c).Created = started
	if len(started) > 0 {
		region.Confirm(started...)
	}
	c.Response().Header().Set(api.HeaderRegion, region.Name())
	return c.JSON(http.StatusCreated, outcomes)
}

func (g *gateway) rollback(c echo.Context) error {
	var body api.Rollback
	if err := readJSON(c, &body); err != nil {
		return err
	}
	if body.SnapshotID == "" {
		return badRequest("snapshotID is required: a snapshot's ID or name")
	}
	_, snapshot, err := g.findSnapshot(c, "snapshot", body.SnapshotID)
	if err != nil {
		return err
	}
	region, reply, err := callSlowly(g, c, &schedulerpb.RollbackRequest{Ref: refOf(c), SnapshotId: snapshot.Id}, schedulerpb.SchedulerClient.Rollback)
	if err != nil {
		return err
	}
	g.routes.remember(reply.Sandbox.Id, reply.Route)
	return g.respond(c, http.StatusOK, region, reply.Sandbox)
}

// diff is answered by the guest, which knows a snapshot by its ID in the store.
func (g *gateway) diff(c echo.Context) error {
	since, path := c.QueryParam("since"), cmp.Or(c.QueryParam("path"), "/")
	if !strings.HasPrefix(path, "/") || len(path) > maxPathBytes {
		return badRequest("path must start with a slash, and have at most %d bytes", maxPathBytes)
	}
	_, sandbox, err := callOwner(g, c, refOf(c), schedulerpb.SchedulerClient.Get)
	if err != nil {
		return err
	}
	if sandbox.Asleep() && !sandbox.WakesOnTraffic() {
		return api.Errorf(http.StatusConflict, "%s", pausedReason)
	}
	if since != "" && since != api.SinceFork {
		_, snapshot, err := g.findSnapshot(c, "snapshot", since)
		if err != nil {
			return err
		}
		since = snapshot.Saved.GetId()
	}
	query := url.Values{"since": {since}, "path": {path}}
	r, err := http.NewRequestWithContext(c.Request().Context(), http.MethodGet, guestpb.DiffPath+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	distrust(c.Response())
	if refusal := g.forward(c.Response(), r, sandbox.Id); refusal != nil {
		return refusal
	}
	return nil
}
