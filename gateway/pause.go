package gateway

import (
	"net/http"
	"strconv"

	"connectrpc.com/connect"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
)

// maxRetentionSeconds is a hundred years.
const maxRetentionSeconds = 100 * 366 * 24 * 3600

func modeOf(saved *nodepb.Saved) string {
	if saved.GetDiskOnly() {
		return api.ModeFilesystem
	}
	return api.ModeFull
}

func showStoredBytes(c echo.Context, saved *nodepb.Saved) {
	c.Response().Header().Set(api.HeaderStoredBytes, strconv.FormatInt(saved.GetAddedBytes(), 10))
}

func showPool(c echo.Context, hit bool) {
	c.Response().Header().Set(api.HeaderPool, api.PoolMiss)
	if hit {
		c.Response().Header().Set(api.HeaderPool, api.PoolHit)
	}
}

func retentionMs(body api.Retention) (int64, error) {
	seconds := body.PausedRetentionSeconds
	if seconds == nil {
		return 0, nil
	}
	if *seconds < 1 || *seconds > maxRetentionSeconds {
		return 0, badRequest("pausedRetentionSeconds must be from 1 to %d, or null for no limit", maxRetentionSeconds)
	}
	return *seconds * 1000, nil
}

// readLifecycle checks a create's options about pausing.
func readLifecycle(body *api.NewSandbox, timeoutMs int64) (lifecycle *schedulerpb.Lifecycle, err error) {
	lifecycle = &schedulerpb.Lifecycle{
		PauseOnTimeout: body.AutoPause, DiskOnly: isOff(body.AutoPauseMemory), WakeOnTraffic: body.AutoResume.Enabled, TimeoutMs: timeoutMs,
	}
	if lifecycle.DiskOnly && !lifecycle.PauseOnTimeout {
		return nil, badRequest("autoPauseMemory: false needs autoPause")
	}
	if lifecycle.DiskOnly && lifecycle.WakeOnTraffic {
		return nil, badRequest("autoResume needs the sandbox's memory, which autoPauseMemory: false drops")
	}
	lifecycle.RetentionMs, err = retentionMs(body.Retention)
	return lifecycle, err
}

func (g *gateway) pause(c echo.Context) error {
	var body api.Pause
	if err := readJSON(c, &body); err != nil {
		return err
	}
	req := &schedulerpb.PauseRequest{Ref: refOf(c), DiskOnly: isOff(body.Memory), RequireHealthy: body.RequireHealthyGuest}
	_, sandbox, err := callSlowly(g, c, req, once(connect.CodeAlreadyExists, schedulerpb.SchedulerClient.Pause))
	if err != nil {
		return err
	}
	if sandbox != nil {
		showStoredBytes(c, sandbox.Saved)
	}
	g.routes.forget(req.Ref.Id)
	return c.NoContent(http.StatusNoContent)
}

func (g *gateway) connect(c echo.Context) error {
	region, reply, err := g.callResume(c, defaultTimeoutV2)
	if err != nil {
		return err
	}
	if reply.Resumed {
		return g.respond(c, http.StatusCreated, region, reply.Sandbox)
	}
	return g.respond(c, http.StatusOK, region, reply.Sandbox)
}

// resume is the older route, which is only for a sandbox that is paused.
func (g *gateway) resume(c echo.Context) error {
	region, reply, err := g.callResume(c, defaultTimeoutV1)
	if err != nil {
		return err
	}
	if !reply.Resumed {
		return api.Errorf(http.StatusConflict, "the sandbox is running already")
	}
	return g.respond(c, http.StatusCreated, region, reply.Sandbox)
}

func (g *gateway) callResume(c echo.Context, defaultTimeout int64) (*regionclient.Region, *schedulerpb.ResumeResponse, error) {
	var body api.Connect
	if err := readJSON(c, &body); err != nil {
		return nil, nil, err
	}
	if body.CPUCount != 0 || body.MemoryMB != 0 || body.AutoPause != nil {
		return nil, nil, unsupported("changing a sandbox's size or autoPause when it resumes")
	}
	timeout, err := timeoutMs(body.Timeout, defaultTimeout, 0)
	if err != nil {
		return nil, nil, err
	}
	region, reply, err := callSlowly(g, c, &schedulerpb.ResumeRequest{
		Ref: refOf(c), TimeoutMs: timeout, Reboot: isOff(body.Memory), BypassPool: c.Request().Header.Get(api.HeaderPool) == api.PoolBypass,
	}, schedulerpb.SchedulerClient.Resume)
	if err != nil {
		return nil, nil, err
	}
	g.routes.remember(reply.Sandbox.Id, reply.Route)
	if reply.Resumed {
		showPool(c, reply.Thawed)
	}
	return region, reply, nil
}

func (g *gateway) setRetention(c echo.Context) error {
	var body api.Retention
	if err := readJSON(c, &body); err != nil {
		return err
	}
	retention, err := retentionMs(body)
	if err != nil {
		return err
	}
	req := &schedulerpb.SetRetentionRequest{Ref: refOf(c), RetentionMs: retention}
	if _, _, err := callOwner(g, c, req, schedulerpb.SchedulerClient.SetRetention); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}
