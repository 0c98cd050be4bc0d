package sandboxes

import (
	"math"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
)

const (
	// Default timeouts of the two generations of the API, in seconds.
	defaultTimeoutV1 = 15
	defaultTimeoutV2 = 300

	maxTimeoutSeconds = math.MaxInt32
)

// timeoutMs checks a timeout in seconds, which is fallback if it is absent.
func timeoutMs(seconds *int64, fallback, least int64) (int64, error) {
	if seconds == nil {
		seconds = &fallback
	}
	if *seconds < least || *seconds > maxTimeoutSeconds {
		return 0, httpx.BadRequest("timeout must be given in seconds, from %d to %d", least, maxTimeoutSeconds)
	}
	return *seconds * 1000, nil
}

func (h *Handlers) get(c echo.Context) error {
	region, sandbox, err := calls.Sandbox(c, h.Router, calls.Ref(c), schedulerpb.SchedulerClient.Get)
	if err != nil {
		return err
	}
	return h.respond(c, http.StatusOK, region, sandbox)
}

func (h *Handlers) setTimeout(c echo.Context) error {
	const required = -1
	var body api.Timeout
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	timeout, err := timeoutMs(body.Timeout, required, 0)
	if err != nil {
		return err
	}
	req := &schedulerpb.SetTimeoutRequest{Ref: calls.Ref(c), TimeoutMs: timeout}
	if _, _, err := calls.Sandbox(c, h.Router, req, schedulerpb.SchedulerClient.SetTimeout); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

// refresh only ever extends a sandbox's life, and unlike connect does not resume it.
func (h *Handlers) refresh(c echo.Context) error {
	var body api.Refresh
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	duration, err := timeoutMs(body.Duration, defaultTimeoutV1, 0)
	if err != nil {
		return httpx.BadRequest("duration must be given in seconds, from 0 to %d", maxTimeoutSeconds)
	}
	sandbox, err := calls.GetSandbox(c, h.Router)
	if err != nil {
		return err
	}
	if sandbox.Asleep() {
		return api.Errorf(http.StatusConflict, "%s", httpx.PausedReason)
	}
	if sandbox.EndUnixMs < time.Now().UnixMilli()+duration {
		// Another call may have given it longer since.
		req := &schedulerpb.SetTimeoutRequest{Ref: calls.Ref(c), TimeoutMs: duration, OnlyExtend: true}
		if _, _, err := calls.Sandbox(c, h.Router, req, schedulerpb.SchedulerClient.SetTimeout); err != nil {
			return err
		}
	}
	return c.NoContent(http.StatusNoContent)
}

func (h *Handlers) kill(c echo.Context) error {
	remove := router.Once(failure.NotFound, schedulerpb.SchedulerClient.Delete)
	if _, _, err := calls.Sandbox(c, h.Router, calls.Ref(c), remove); err != nil {
		return err
	}
	h.Router.Routes.Forget(c.Param("id"))
	return c.NoContent(http.StatusNoContent)
}
