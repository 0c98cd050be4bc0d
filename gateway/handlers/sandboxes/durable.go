package sandboxes

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

func (h *Handlers) checkpoint(c echo.Context) error {
	region, sandbox, err := calls.SandboxSlowly(c, h.Router, calls.Ref(c), schedulerpb.SchedulerClient.Checkpoint)
	if err != nil {
		return err
	}
	return h.respond(c, http.StatusOK, region, sandbox)
}

func (h *Handlers) migrate(c echo.Context) error {
	var body api.Migrate
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	if body.Region == "" {
		return httpx.BadRequest("region is required: where the sandbox is to go")
	}
	to, err := h.Router.FindRegion(auth.TenantOf(c), "region", body.Region)
	if err != nil {
		return err
	}
	req := &schedulerpb.MigrateRequest{Ref: calls.Ref(c), Region: to.Name()}
	_, reply, err := calls.SandboxSlowly(c, h.Router, req, schedulerpb.SchedulerClient.Migrate)
	if err != nil {
		return err
	}
	h.Router.Routes.Remember(reply.Sandbox.Id, reply.Route)
	return h.respond(c, http.StatusOK, to, reply.Sandbox)
}
