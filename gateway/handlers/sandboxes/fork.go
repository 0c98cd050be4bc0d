package sandboxes

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"connectrpc.com/connect"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/schedulerpb"
)

func (h *Handlers) fork(c echo.Context) error {
	body := api.Fork{}
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	outcomes, err := h.Fork(c, body)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusCreated, outcomes)
}

// Fork makes copies of the sandbox in the path, as it is now or as it was after a step of its timeline.
// The outcomes have the copies' tokens.
func (h *Handlers) Fork(c echo.Context, body api.Fork) ([]api.Forked, error) {
	count := *cmp.Or(body.Count, new(int64(1)))
	if count < 1 || count > api.MaxForks {
		return nil, httpx.BadRequest("count must be from 1 to %d", api.MaxForks)
	}
	timeout, err := timeoutMs(body.Timeout, defaultTimeoutV1, 1)
	if err != nil {
		return nil, err
	}
	req := &schedulerpb.ForkRequest{
		Ref:       calls.Ref(c),
		Count:     uint32(count),
		TimeoutMs: timeout,
		KeyId:     auth.CallerOf(c).KeyID,
	}
	call := calls.SandboxSlowly[schedulerpb.ForkRequest, schedulerpb.ForkResponse]
	if body.Step != nil {
		if *body.Step < 0 {
			return nil, errBadStep
		}
		req.Step = new(uint64(*body.Step))
		call = calls.Timeline
	}
	region, reply, err := call(c, h.Router, req, schedulerpb.SchedulerClient.Fork)
	if err != nil {
		return nil, err
	}
	if err := c.Request().Context().Err(); err != nil {
		return nil, err // nobody is left to give them to, so they are not confirmed
	}

	var started []string
	outcomes := make([]api.Forked, len(reply.Children))
	for i, child := range reply.Children {
		if child.Created == nil {
			status := router.RefusalStatus(failure.ReasonOfCode(connect.Code(child.Code)))
			outcomes[i].Error = api.Errorf(cmp.Or(status, http.StatusServiceUnavailable), "%s", child.Error)
			continue
		}
		sandbox := child.Created.Sandbox
		h.Router.Routes.Remember(sandbox.Id, child.Created.Route)
		outcomes[i].Sandbox = h.withTokens(c.Request(), sandbox)
		started = append(started, sandbox.Id)
		c.Response().Header().Set(api.HeaderRuntime, sandbox.Runtime)
	}
	auth.AuditOf(c).Created = started
	if len(started) > 0 {
		region.Confirm(started...)
	}
	c.Response().Header().Set(api.HeaderRegion, region.Name())
	return outcomes, nil
}

func (h *Handlers) rollback(c echo.Context) error {
	var body api.Rollback
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	if body.SnapshotID == "" {
		return httpx.BadRequest("snapshotID is required: a snapshot's ID or name")
	}
	_, snapshot, err := h.Catalog.Snapshot(c, "snapshot", body.SnapshotID)
	if err != nil {
		return err
	}
	req := &schedulerpb.RollbackRequest{Ref: calls.Ref(c), SnapshotId: snapshot.Id}
	region, reply, err := calls.SandboxSlowly(c, h.Router, req, schedulerpb.SchedulerClient.Rollback)
	if err != nil {
		return err
	}
	h.Router.Routes.Remember(reply.Sandbox.Id, reply.Route)
	return h.respond(c, http.StatusOK, region, reply.Sandbox)
}

// diff is answered by the guest, which knows a snapshot by its ID in the store.
func (h *Handlers) diff(c echo.Context) error {
	since := c.QueryParam("since")
	path := cmp.Or(c.QueryParam("path"), "/")
	if !strings.HasPrefix(path, "/") || len(path) > httpx.MaxPathBytes {
		return httpx.BadRequest("path must start with a slash, and have at most %d bytes", httpx.MaxPathBytes)
	}
	sandbox, err := calls.GetSandbox(c, h.Router)
	if err != nil {
		return err
	}
	if sandbox.Asleep() && !sandbox.WakesOnTraffic() {
		return api.Errorf(http.StatusConflict, "%s", httpx.PausedReason)
	}
	if since != "" && since != api.SinceFork {
		_, snapshot, err := h.Catalog.Snapshot(c, "snapshot", since)
		if err != nil {
			return err
		}
		since = snapshot.Saved.GetId()
	}
	query := url.Values{"since": {since}, "path": {path}}
	target := guestpb.DiffPath + "?" + query.Encode()
	r, err := http.NewRequestWithContext(c.Request().Context(), http.MethodGet, target, nil)
	if err != nil {
		return err
	}
	httpx.Distrust(c.Response())
	if refusal := h.Guests.Forward(c.Response(), r, sandbox.Id); refusal != nil {
		return refusal
	}
	return nil
}
