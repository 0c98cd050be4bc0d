package sandboxes

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
)

// maxRetentionSeconds is a hundred years.
const maxRetentionSeconds = 100 * 366 * 24 * 3600

func retentionMs(body api.Retention) (int64, error) {
	seconds := body.PausedRetentionSeconds
	if seconds == nil {
		return 0, nil
	}
	if *seconds < 1 || *seconds > maxRetentionSeconds {
		return 0, httpx.BadRequest("pausedRetentionSeconds must be from 1 to %d, or null for no limit", maxRetentionSeconds)
	}
	return *seconds * 1000, nil
}

// readLifecycle checks a create's options about pausing.
func readLifecycle(body *api.NewSandbox, timeoutMs int64) (lifecycle *schedulerpb.Lifecycle, err error) {
	lifecycle = &schedulerpb.Lifecycle{
		PauseOnTimeout: body.AutoPause,
		DiskOnly:       httpx.IsOff(body.AutoPauseMemory),
		WakeOnTraffic:  body.AutoResume.Enabled,
		TimeoutMs:      timeoutMs,
	}
	if lifecycle.DiskOnly && !lifecycle.PauseOnTimeout {
		return nil, httpx.BadRequest("autoPauseMemory: false needs autoPause")
	}
	if lifecycle.DiskOnly && lifecycle.WakeOnTraffic {
		return nil, httpx.BadRequest("autoResume needs the sandbox's memory, which autoPauseMemory: false drops")
	}
	lifecycle.RetentionMs, err = retentionMs(body.Retention)
	return lifecycle, err
}

func (h *Handlers) pause(c echo.Context) error {
	var body api.Pause
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	req := &schedulerpb.PauseRequest{
		Ref:            calls.Ref(c),
		DiskOnly:       httpx.IsOff(body.Memory),
		RequireHealthy: body.RequireHealthyGuest,
	}
	pause := router.Once(failure.Conflict, schedulerpb.SchedulerClient.Pause)
	_, sandbox, err := calls.SandboxSlowly(c, h.Router, req, pause)
	if err != nil {
		return err
	}
	if sandbox.Id != "" { // it is empty if the reply to an earlier attempt was lost
		httpx.ShowStoredBytes(c, sandbox.Saved)
	}
	h.Router.Routes.Forget(req.Ref.Id)
	return c.NoContent(http.StatusNoContent)
}

func (h *Handlers) connect(c echo.Context) error {
	region, reply, err := h.callResume(c, defaultTimeoutV2)
	if err != nil {
		return err
	}
	if reply.Resumed {
		return h.respond(c, http.StatusCreated, region, reply.Sandbox)
	}
	return h.respond(c, http.StatusOK, region, reply.Sandbox)
}

// resume is the older route, which is only for a sandbox that is paused.
func (h *Handlers) resume(c echo.Context) error {
	region, reply, err := h.callResume(c, defaultTimeoutV1)
	if err != nil {
		return err
	}
	if !reply.Resumed {
		return api.Errorf(http.StatusConflict, "the sandbox is running already")
	}
	return h.respond(c, http.StatusCreated, region, reply.Sandbox)
}

func (h *Handlers) callResume(
	c echo.Context, defaultTimeout int64,
) (*router.Region, *schedulerpb.ResumeResponse, error) {
	var body api.Connect
	if err := httpx.ReadJSON(c, &body); err != nil {
		return nil, nil, err
	}
	if body.CPUCount != 0 || body.MemoryMB != 0 || body.AutoPause != nil {
		return nil, nil, httpx.Unsupported("changing a sandbox's size or autoPause when it resumes")
	}
	timeout, err := timeoutMs(body.Timeout, defaultTimeout, 0)
	if err != nil {
		return nil, nil, err
	}
	req := &schedulerpb.ResumeRequest{
		Ref:        calls.Ref(c),
		TimeoutMs:  timeout,
		Reboot:     httpx.IsOff(body.Memory),
		BypassPool: c.Request().Header.Get(api.HeaderPool) == api.PoolBypass,
	}
	region, reply, err := calls.SandboxSlowly(c, h.Router, req, schedulerpb.SchedulerClient.Resume)
	if err != nil {
		return nil, nil, err
	}
	h.Router.Routes.Remember(reply.Sandbox.Id, reply.Route)
	if reply.Resumed {
		showPool(c, reply.Thawed)
	}
	return region, reply, nil
}

func (h *Handlers) setRetention(c echo.Context) error {
	var body api.Retention
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	retention, err := retentionMs(body)
	if err != nil {
		return err
	}
	req := &schedulerpb.SetRetentionRequest{Ref: calls.Ref(c), RetentionMs: retention}
	if _, _, err := calls.Sandbox(c, h.Router, req, schedulerpb.SchedulerClient.SetRetention); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}
