package sandboxes

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

var errBadStep = httpx.BadRequest(
	"step must be the number of a step in the sandbox's timeline, or 0 for the state before the first")

// rewind gives the sandbox in the path the state that it had just after a step.
func (h *Handlers) rewind(c echo.Context) error {
	var body api.Rewind
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	if body.Step == nil || *body.Step < 0 {
		return errBadStep
	}
	req := &schedulerpb.RewindRequest{Ref: calls.Ref(c), Step: uint64(*body.Step)}
	region, reply, err := calls.SandboxSlowly(c, h.Router, req, schedulerpb.SchedulerClient.RewindToStep)
	if err != nil {
		return err
	}
	h.Router.Routes.Remember(reply.Sandbox.Id, reply.Route)
	return h.respond(c, http.StatusOK, region, reply.Sandbox)
}
