package history

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

var eventTypes = map[schedulerpb.Event_Kind]string{
	schedulerpb.Event_KIND_MOVED:       api.EventMoved,
	schedulerpb.Event_KIND_REGION_LOST: api.EventRegionLost,
	schedulerpb.Event_KIND_NODE_LOST:   api.EventNodeLost,
	schedulerpb.Event_KIND_CRASHED:     api.EventCrashed,
}

// Events serves the moves, failovers and crashes of the sandbox in the path.
func (h *Handlers) Events(c echo.Context) error {
	sandbox, err := calls.GetSandbox(c, h.Router)
	if err != nil {
		return err
	}
	events := []api.Event{}
	for _, e := range sandbox.Events {
		events = append(events, api.Event{
			Type: eventTypes[e.Kind], Time: describe.Time(e.UnixMs), From: e.From, Region: e.Region,
			Checkpoint: describe.Checkpoint(e.Checkpoint), Detail: e.Detail,
		})
	}
	return c.JSON(http.StatusOK, events)
}
