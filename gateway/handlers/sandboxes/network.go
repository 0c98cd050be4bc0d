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

func (h *Handlers) setNetwork(c echo.Context) error {
	var body api.NetworkUpdate
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	sandbox, err := calls.GetSandbox(c, h.Router)
	if err != nil {
		return err
	}
	req := &schedulerpb.SetEgressRequest{Ref: calls.Ref(c), DirectoryVersion: h.Directory().Version}
	offline := httpx.IsOff(body.AllowInternetAccess)
	req.Egress, err = h.Network.ReadEgress(auth.TenantOf(c), body.Egress, offline, sandbox.Network.GetWorkload())
	if err != nil {
		return err
	}
	if _, _, err := calls.Sandbox(c, h.Router, req, schedulerpb.SchedulerClient.SetEgress); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}
