package gateway

import (
	"context"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

var eventTypes = map[schedulerpb.Event_Kind]string{
	schedulerpb.Event_KIND_MOVED:       api.EventMoved,
	schedulerpb.Event_KIND_REGION_LOST: api.EventRegionLost,
	schedulerpb.Event_KIND_NODE_LOST:   api.EventNodeLost,
	schedulerpb.Event_KIND_CRASHED:     api.EventCrashed,
}

func describeCheckpoint(c *schedulerpb.Checkpoint) *api.Checkpoint {
	if c == nil {
		return nil
	}
	return &api.Checkpoint{ID: c.Id, TakenAt: time.UnixMilli(c.TakenUnixMs).UTC()}
}

// describeDurability returns nil for an ordinary sandbox.
func describeDurability(s *schedulerpb.Sandbox) *api.Durability {
	d := s.Durability
	if d == nil {
		return nil
	}
	shown := &api.Durability{
		IntervalSeconds: float64(d.IntervalMs) / 1000, Survives: api.SurvivesNode, Note: d.Problem,
		Checkpoint: describeCheckpoint(d.Last), Unchanged: d.Unchanged || s.Asleep(),
	}
	if d.Safe != nil {
		shown.Survives, shown.Standby, shown.Checkpoint = api.SurvivesRegion, s.Ownership.GetStandby(), describeCheckpoint(d.Safe)
	}
	if shown.Checkpoint != nil {
		shown.CheckpointAgeSeconds = max(0, time.Since(shown.Checkpoint.TakenAt).Round(time.Millisecond).Seconds())
	}
	for _, event := range s.Events {
		if event.Checkpoint != nil {
			shown.RestoredFrom = describeCheckpoint(event.Checkpoint)
		}
	}
	return shown
}

func (g *gateway) checkpoint(c echo.Context) error {
	region, sandbox, err := callSlowly(g, c, refOf(c), schedulerpb.SchedulerClient.Checkpoint)
	if err != nil {
		return err
	}
	return g.respond(c, http.StatusOK, region, sandbox)
}

func (g *gateway) migrate(c echo.Context) error {
	var body api.Migrate
	if err := readJSON(c, &body); err != nil {
		return err
	}
	if body.Region == "" {
		return badRequest("region is required: where the sandbox is to go")
	}
	to, err := g.findRegionOf(tenantOf(c), "region", body.Region)
	if err != nil {
		return err
	}
	_, reply, err := callSlowly(g, c, &schedulerpb.MigrateRequest{Ref: refOf(c), Region: to.Name()}, schedulerpb.SchedulerClient.Migrate)
	if err != nil {
		return err
	}
	g.routes.remember(reply.Sandbox.Id, reply.Route)
	return g.respond(c, http.StatusOK, to, reply.Sandbox)
}

func (g *gateway) events(c echo.Context) error {
	_, sandbox, err := callOwner(g, c, refOf(c), schedulerpb.SchedulerClient.Get)
	if err != nil {
		return err
	}
	events := []api.Event{}
	for _, e := range sandbox.Events {
		events = append(events, api.Event{
			Type: eventTypes[e.Kind], Time: time.UnixMilli(e.UnixMs).UTC(), From: e.From, Region: e.Region,
			Checkpoint: describeCheckpoint(e.Checkpoint), Detail: e.Detail,
		})
	}
	return c.JSON(http.StatusOK, events)
}

// disown kills a durable sandbox that a silent region may have made. If it got as far as
// a standby, that would bring it back, not knowing that no client has it.
func (g *gateway) disown(tenant, id string) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	_, _, _ = callHolder(ctx, g, id, &schedulerpb.Ref{Tenant: tenant, Id: id}, schedulerpb.SchedulerClient.Delete) // or its timeout does
}
