package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/regions"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
)

// callTimeout bounds a call to a region that answers pings and yet not the call.
const callTimeout = 30 * time.Second

// regionOf returns the region that holds a sandbox, or nil if the ID names none.
func (g *gateway) regionOf(id string) *regions.Region {
	name, _ := ids.BirthRegion(id)
	return g.regions.Get(name)
}

func refOf(c echo.Context) *schedulerpb.Ref {
	return &schedulerpb.Ref{Tenant: tenantOf(c), Id: c.Param("id")}
}

// A method is one of a scheduler's calls.
type method[Req, Reply any] = func(schedulerpb.SchedulerClient, context.Context, *Req) (*Reply, error)

// A subject is the sandbox or snapshot that a call is about.
type subject struct {
	kind, id string
	timeout  time.Duration
}

// callOwner makes a call about the sandbox in the request's path.
func callOwner[Req, Reply any](g *gateway, c echo.Context, req *Req, call method[Req, Reply]) (*regions.Region, *Reply, error) {
	return callAbout(g, c, subject{"sandbox", c.Param("id"), callTimeout}, req, call)
}

// callAbout calls a subject's region, and turns a failure to find either into an
// answer for the user.
func callAbout[Req, Reply any](g *gateway, c echo.Context, about subject, req *Req, call method[Req, Reply]) (*regions.Region, *Reply, error) {
	notFound := func(reason string) error {
		return api.Errorf(http.StatusNotFound, "%s %.80q was not found: %s", about.kind, about.id, cmp.Or(reason, "it is gone, or never existed"))
	}
	region := g.regionOf(about.id)
	if region == nil {
		return nil, nil, notFound("")
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), about.timeout)
	defer cancel()
	reply, err := regions.Call(ctx, region, regions.Patient, req, call)
	switch {
	case connect.CodeOf(err) == connect.CodeNotFound:
		return nil, nil, notFound(reasonOf(err))
	case errors.As(err, new(regions.DownError)), errors.Is(err, context.DeadlineExceeded):
		return nil, nil, regionUnavailable(region, err)
	}
	return region, reply, err
}

func regionUnavailable(region *regions.Region, err error) *api.Error {
	return api.Errorf(http.StatusServiceUnavailable, "its region, %s, is unavailable: %s; try again", region.Name(), reasonOf(err))
}

func describe(s *schedulerpb.Sandbox) api.Sandbox {
	region, _ := ids.BirthRegion(s.Id)
	return api.Sandbox{
		SandboxID: s.Id, TemplateID: s.TemplateId, Alias: s.TemplateId, ClientID: region, EnvdVersion: api.EnvdVersion,
		StartedAt: time.UnixMilli(s.StartedUnixMs).UTC(), EndAt: time.UnixMilli(s.EndUnixMs).UTC(),
		CPUCount: s.Cpus, MemoryMB: s.MemoryMb, DiskSizeMB: s.DiskMb, State: api.StateRunning, Metadata: s.Metadata,
	}
}

// respond gives a sandbox, with its tokens, to its owner.
func (g *gateway) respond(c echo.Context, status int, region *regions.Region, s *schedulerpb.Sandbox) error {
	c.Response().Header().Set(api.HeaderRegion, region.Name())
	c.Response().Header().Set(api.HeaderRuntime, s.Runtime)
	body := describe(s)
	body.EnvdAccessToken, body.TrafficAccessToken = g.token(accessToken, s.Id), g.token(trafficToken, s.Id)
	return c.JSON(status, body)
}

func (g *gateway) get(c echo.Context) error {
	region, sandbox, err := callOwner(g, c, refOf(c), schedulerpb.SchedulerClient.Get)
	if err != nil {
		return err
	}
	return g.respond(c, http.StatusOK, region, sandbox)
}

func (g *gateway) connect(c echo.Context) error {
	region, sandbox, err := g.changeTimeout(c, defaultTimeoutV2, true)
	if err != nil {
		return err
	}
	return g.respond(c, http.StatusOK, region, sandbox)
}

func (g *gateway) setTimeout(c echo.Context) error {
	const required = -1
	if _, _, err := g.changeTimeout(c, required, false); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

func (g *gateway) changeTimeout(c echo.Context, fallback int64, onlyExtend bool) (*regions.Region, *schedulerpb.Sandbox, error) {
	var body api.Timeout
	if err := readJSON(c, &body); err != nil {
		return nil, nil, err
	}
	timeout, err := timeoutMs(body.Timeout, fallback, 0)
	if err != nil {
		return nil, nil, err
	}
	req := &schedulerpb.SetTimeoutRequest{Ref: refOf(c), TimeoutMs: timeout, OnlyExtend: onlyExtend}
	return callOwner(g, c, req, schedulerpb.SchedulerClient.SetTimeout)
}

// deleteOnce makes a repeated delete succeed: a leader that fell may have
// committed our own earlier attempt.
func deleteOnce(call method[schedulerpb.Ref, schedulerpb.DeleteResponse]) method[schedulerpb.Ref, schedulerpb.DeleteResponse] {
	maybeDone := false
	return func(client schedulerpb.SchedulerClient, ctx context.Context, ref *schedulerpb.Ref) (*schedulerpb.DeleteResponse, error) {
		reply, err := call(client, ctx, ref)
		if connect.CodeOf(err) == connect.CodeNotFound && maybeDone {
			return reply, nil
		}
		maybeDone = true
		return reply, err
	}
}

func (g *gateway) kill(c echo.Context) error {
	if _, _, err := callOwner(g, c, refOf(c), deleteOnce(schedulerpb.SchedulerClient.Delete)); err != nil {
		return err
	}
	g.routes.forget(c.Param("id"))
	return c.NoContent(http.StatusNoContent)
}
