// Package events serves a tenant's lifecycle events, and the webhooks that they are posted to.
package events

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/proto/schedulerpb"
)

// defaultPage is E2B's.
const defaultPage = 10

// A Directory has the webhooks.
type Directory interface {
	Current() *directorypb.Directory
	calls.Federation
}

// Handlers serves the routes.
type Handlers struct {
	Router    *router.Router
	Directory Directory
	// Seal encrypts a value for one use.
	Seal func(use, value string) ([]byte, error)
}

// Register adds the routes.
func (h *Handlers) Register(e *echo.Echo, guard *auth.Guard) {
	e.GET("/events/sandboxes", h.listEvents, guard.RequireKey)
	e.GET("/events/sandboxes/:id", h.listEvents, guard.RequireKey)
	e.POST("/events/webhooks", h.createWebhook, guard.RequireKey)
	e.GET("/events/webhooks", h.listWebhooks, guard.RequireKey)
	e.GET("/events/webhooks/:id", h.getWebhook, guard.RequireKey)
	e.PATCH("/events/webhooks/:id", h.updateWebhook, guard.RequireKey)
	e.DELETE("/events/webhooks/:id", h.deleteWebhook, guard.RequireKey)
}

// listEvents merges a page from every region, since an event stays where it happened.
func (h *Handlers) listEvents(c echo.Context) error {
	req, offset, err := readList(c)
	if err != nil {
		return err
	}
	list := []api.LifecycleEvent{}
	if offset > 0 { // the events that are skipped come without their metadata, which may be large
		skip := proto.CloneOf(req)
		skip.Limit, skip.Brief = uint32(offset), true
		skipped, err := h.merge(c, skip)
		if err != nil {
			return err
		}
		if len(skipped) < offset {
			return c.JSON(http.StatusOK, list)
		}
		req.After = skipped[offset-1].Position()
	}
	items, err := h.merge(c, req)
	if err != nil {
		return err
	}
	for _, item := range items {
		list = append(list, item.Public())
	}
	return c.JSON(http.StatusOK, list)
}

func readList(c echo.Context) (_ *eventpb.ListRequest, offset int, _ error) {
	skipped, err := httpx.QueryInt(c, "offset", "events", 0, api.MaxEventsOffset)
	if err != nil {
		return nil, 0, err
	}
	limit, err := httpx.QueryInt(c, "limit", "events", defaultPage, api.MaxEventsPage)
	if err != nil || limit == 0 {
		return nil, 0, httpx.BadRequest("limit must be a whole number of events, from 1 to %d", api.MaxEventsPage)
	}
	req := &eventpb.ListRequest{
		Tenant:    auth.TenantOf(c),
		SandboxId: strings.ToValidUTF8(c.Param("id"), "?"),
		Limit:     uint32(limit),
	}
	if req.Ascending, err = httpx.QueryBool(c, "orderAsc", false); err != nil {
		return nil, 0, err
	}
	req.Types, err = readTypes("types", httpx.QueryList(c, "types"))
	return req, int(skipped), err
}

// readTypes returns each once, in their usual order.
func readTypes(field string, names []string) (types []eventpb.Event_Type, _ error) {
	for _, name := range names {
		parsed, ok := eventpb.ParseType(strings.ToLower(strings.TrimSpace(name)))
		if !ok {
			return nil, httpx.BadRequest("%s cannot have %.80q; the types of events are %s",
				field, name, strings.Join(api.LifecycleTypes(), ", "))
		}
		types = append(types, parsed)
	}
	slices.Sort(types)
	return slices.Compact(types), nil
}

// merge returns the first events of all regions together.
func (h *Handlers) merge(c echo.Context, req *eventpb.ListRequest) ([]eventpb.Item, error) {
	ask := func(ctx context.Context, region *router.Region) (*eventpb.ListResponse, error) {
		req := proto.CloneOf(req)
		req.Confirming = region.Confirming()
		return router.CallQuickly(ctx, region, req, schedulerpb.SchedulerClient.ListEvents)
	}
	pages, missing, err := router.AskAll(c.Request().Context(), h.Router, req.Tenant, ask)
	httpx.AddMissing(c, missing...)
	if err != nil {
		return nil, err
	}
	if req.SandboxId != "" && !slices.ContainsFunc(pages, (*eventpb.ListResponse).GetKnown) {
		return nil, errUnknownSandbox(req.SandboxId, missing)
	}
	return firstOf(pages, req), nil
}

func errUnknownSandbox(id string, missing []string) error {
	if len(missing) > 0 {
		return api.Errorf(http.StatusServiceUnavailable,
			"no region that answers has events of sandbox %.80q, and %s did not; try again", id, strings.Join(missing, ", "))
	}
	return api.Errorf(http.StatusNotFound, "sandbox %.80q was not found, nor any event of it that is still kept", id)
}

// firstOf drops repeats: an event that was waiting when its sandbox changed regions is in both.
func firstOf(pages []*eventpb.ListResponse, req *eventpb.ListRequest) []eventpb.Item {
	var items []eventpb.Item
	for _, page := range pages {
		for _, sandbox := range page.Sandboxes {
			items = append(items, sandbox.Items()...)
		}
	}
	slices.SortFunc(items, eventpb.Compare)
	if !req.Ascending {
		slices.Reverse(items)
	}
	seen := map[string]bool{}
	items = slices.DeleteFunc(items, func(item eventpb.Item) bool {
		id := item.ID()
		isRepeat := seen[id]
		seen[id] = true
		return isRepeat
	})
	return items[:min(len(items), int(req.Limit))]
}
