package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
)

const (
	// callTimeout bounds a call to a region that answers pings and yet not the call.
	callTimeout = 30 * time.Second
	// slowTimeout is for a call that moves a sandbox's memory. It is longer than a
	// node allows itself, so that the node's reason arrives.
	slowTimeout = 21 * time.Minute
)

// regionOf returns the region that an ID names, or nil. A sandbox may have left it.
func (g *gateway) regionOf(id string) *regionclient.Region {
	name, _ := ids.BirthRegion(id)
	if region := g.regions.Get(name); region != nil {
		return region
	}
	return g.standIn(id)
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
func callOwner[Req, Reply any](g *gateway, c echo.Context, req *Req, call method[Req, Reply]) (*regionclient.Region, *Reply, error) {
	return callAbout(g, c, subject{"sandbox", c.Param("id"), callTimeout}, req, call)
}

// callSlowly is callOwner, with slowTimeout.
func callSlowly[Req, Reply any](g *gateway, c echo.Context, req *Req, call method[Req, Reply]) (*regionclient.Region, *Reply, error) {
	return callAbout(g, c, subject{"sandbox", c.Param("id"), slowTimeout}, req, call)
}

// refusalStatus holds the codes whose messages are meant for the user.
var refusalStatus = map[connect.Code]int{
	connect.CodeUnavailable:        http.StatusServiceUnavailable,
	connect.CodeResourceExhausted:  http.StatusTooManyRequests,
	connect.CodeFailedPrecondition: http.StatusTooManyRequests,
	connect.CodeAlreadyExists:      http.StatusConflict,
}

// callAbout calls a subject's region, and turns a refusal into an answer for the user.
func callAbout[Req, Reply any](g *gateway, c echo.Context, about subject, req *Req, call method[Req, Reply]) (*regionclient.Region, *Reply, error) {
	notFound := func(reason string) error {
		return api.Errorf(http.StatusNotFound, "%s %.80q was not found: %s", about.kind, about.id, cmp.Or(reason, "it is gone, or never existed"))
	}
	region := g.regionOf(about.id)
	if region == nil || about.kind != "sandbox" && !slices.Contains(g.regionsOf(tenantOf(c)), region) { // only a sandbox can have left it
		return nil, nil, notFound("")
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), about.timeout)
	defer cancel()
	var reply *Reply
	var err error
	if about.kind == "sandbox" {
		region, reply, err = callHolder(ctx, g, about.id, req, call)
	} else {
		reply, err = regionclient.Call(ctx, region, regionclient.Patient, req, call)
	}
	switch {
	case err == nil:
		err = g.checkClaims(ctx, region, about.id, reply)
	case connect.CodeOf(err) == connect.CodeNotFound:
		return nil, nil, notFound(failure.Message(err))
	case errors.As(err, new(regionclient.DownError)), errors.As(err, new(unlocatedError)), errors.Is(err, context.DeadlineExceeded):
		return nil, nil, regionUnavailable(region, err)
	case refusalStatus[connect.CodeOf(err)] != 0:
		return nil, nil, api.Errorf(refusalStatus[connect.CodeOf(err)], "%s", failure.Message(err))
	}
	return region, reply, err
}

func regionUnavailable(region *regionclient.Region, err error) *api.Error {
	if errors.As(err, new(unlocatedError)) {
		return api.Errorf(http.StatusServiceUnavailable, "%v; try again", err)
	}
	return api.Errorf(http.StatusServiceUnavailable, "its region, %s, is unavailable: %s; try again", region.Name(), failure.Message(err))
}

func describe(s *schedulerpb.Sandbox) api.Sandbox {
	d := api.Sandbox{
		SandboxID: s.Id, TemplateID: s.TemplateId, Alias: s.TemplateId, ClientID: s.Home(), EnvdVersion: api.EnvdVersion,
		StartedAt: time.UnixMilli(s.StartedUnixMs).UTC(), EndAt: time.UnixMilli(s.EndUnixMs).UTC(),
		CPUCount: s.Cpus, MemoryMB: s.MemoryMb, DiskSizeMB: s.DiskMb, State: api.StateRunning, Metadata: s.Metadata,
		Lifecycle: api.Lifecycle{OnTimeout: api.OnTimeoutKill, AutoResume: s.Lifecycle.GetWakeOnTraffic()}, VolumeMounts: describeMounts(s.Mounts),
	}
	if s.Lifecycle.GetPauseOnTimeout() {
		d.Lifecycle.OnTimeout = api.OnTimeoutPause
	}
	if retention := s.Lifecycle.GetRetentionMs(); retention != 0 {
		d.PausedRetentionSeconds = new(retention / 1000)
	}
	d.Durability = describeDurability(s)
	if s.Asleep() {
		d.State, d.PauseMode = api.StatePaused, modeOf(s.Saved)
	}
	if s.ExpiresUnixMs != 0 {
		d.ExpiresAt = new(time.UnixMilli(s.ExpiresUnixMs).UTC())
	}
	return d
}

// withTokens describes a sandbox to its owner.
func (g *gateway) withTokens(r *http.Request, s *schedulerpb.Sandbox) *api.Sandbox {
	d := describe(s)
	d.EnvdAccessToken, d.TrafficAccessToken = g.token(accessToken, s.Id), g.token(trafficToken, s.Id)
	d.Domain = g.hosts.sandboxDomain(r)
	d.AllowInternetAccess, d.Network = new(!s.Network.GetEgress().GetOffline()), describeNetwork(s.Network)
	return &d
}

// respond gives a sandbox, with its tokens, to its owner.
func (g *gateway) respond(c echo.Context, status int, region *regionclient.Region, s *schedulerpb.Sandbox) error {
	c.Response().Header().Set(api.HeaderRegion, region.Name())
	c.Response().Header().Set(api.HeaderRuntime, s.Runtime)
	return c.JSON(status, g.withTokens(c.Request(), s))
}

func (g *gateway) get(c echo.Context) error {
	region, sandbox, err := callOwner(g, c, refOf(c), schedulerpb.SchedulerClient.Get)
	if err != nil {
		return err
	}
	return g.respond(c, http.StatusOK, region, sandbox)
}

func (g *gateway) setTimeout(c echo.Context) error {
	const required = -1
	var body api.Timeout
	if err := readJSON(c, &body); err != nil {
		return err
	}
	timeout, err := timeoutMs(body.Timeout, required, 0)
	if err != nil {
		return err
	}
	req := &schedulerpb.SetTimeoutRequest{Ref: refOf(c), TimeoutMs: timeout}
	if _, _, err := callOwner(g, c, req, schedulerpb.SchedulerClient.SetTimeout); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

// refresh only ever extends a sandbox's life, and unlike connect does not resume it.
func (g *gateway) refresh(c echo.Context) error {
	var body api.Refresh
	if err := readJSON(c, &body); err != nil {
		return err
	}
	duration, err := timeoutMs(body.Duration, defaultTimeoutV1, 0)
	if err != nil {
		return badRequest("duration must be given in seconds, from 0 to %d", maxTimeoutSeconds)
	}
	_, sandbox, err := callOwner(g, c, refOf(c), schedulerpb.SchedulerClient.Get)
	if err != nil {
		return err
	}
	if sandbox.Asleep() {
		return api.Errorf(http.StatusConflict, "%s", pausedReason)
	}
	if sandbox.EndUnixMs < time.Now().UnixMilli()+duration {
		req := &schedulerpb.SetTimeoutRequest{Ref: refOf(c), TimeoutMs: duration}
		if _, _, err := callOwner(g, c, req, schedulerpb.SchedulerClient.SetTimeout); err != nil {
			return err
		}
	}
	return c.NoContent(http.StatusNoContent)
}

// once makes a repeat succeed that is refused with that code, as done already: a
// leader that fell may have committed our own earlier attempt. There is then no reply.
func once[Req, Reply any](done connect.Code, call method[Req, Reply]) method[Req, Reply] {
	maybeDone := false
	return func(client schedulerpb.SchedulerClient, ctx context.Context, req *Req) (*Reply, error) {
		reply, err := call(client, ctx, req)
		if err != nil && connect.CodeOf(err) == done && maybeDone {
			return nil, nil
		}
		// After these two it may go on to another region, having done nothing.
		code := connect.CodeOf(err)
		maybeDone = maybeDone || code != schedulerpb.CodeElsewhere && code != connect.CodeNotFound
		return reply, err
	}
}

func (g *gateway) kill(c echo.Context) error {
	if _, _, err := callOwner(g, c, refOf(c), once(connect.CodeNotFound, schedulerpb.SchedulerClient.Delete)); err != nil {
		return err
	}
	g.routes.forget(c.Param("id"))
	return c.NoContent(http.StatusNoContent)
}
