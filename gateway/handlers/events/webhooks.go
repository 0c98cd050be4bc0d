package events

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/schedulerpb"
)

func describeWebhook(w *directorypb.Webhook) api.Webhook {
	described := api.Webhook{
		ID: w.Id, Tenant: w.Tenant, Name: w.Name, CreatedAt: describe.Time(w.CreatedUnixMs), URL: w.Url, Enabled: w.Enabled,
	}
	for _, eventType := range w.Types {
		described.Events = append(described.Events, eventType.Name())
	}
	return described
}

// findWebhook returns the caller's that the path names.
func (h *Handlers) findWebhook(c echo.Context) (*directorypb.Webhook, error) {
	id := httpx.PathID(c)
	w := h.Directory.Current().Webhook(auth.TenantOf(c), strings.ToLower(id))
	if w == nil {
		return nil, api.Errorf(http.StatusNotFound, "webhook %.80q was not found", id)
	}
	return w, nil
}

// change returns once the regions that can be reached queue events by the change.
func (h *Handlers) change(c echo.Context, change *directorypb.Change) error {
	err := calls.Change(c, h.Directory, change)
	if err == nil {
		calls.CatchUp(c, h.Router, auth.TenantOf(c))
	}
	return err
}

// complete checks the settings that a body has, and returns them as a webhook with that ID.
func (h *Handlers) complete(c echo.Context, id string, body api.WebhookSettings) (*directorypb.Webhook, error) {
	w, err := readSettings(body)
	if err != nil {
		return nil, err
	}
	w.Id, w.Tenant, w.UpdatedUnixMs = id, auth.TenantOf(c), time.Now().UnixMilli()
	if body.Secret != nil {
		if w.Sealed, err = h.Seal(networkpb.WebhookUse(w.Tenant, w.Id), *body.Secret); err != nil {
			return nil, err
		}
	}
	if body.URL != nil {
		err = h.checkReachable(c.Request().Context(), w)
	}
	return w, err
}

// checkReachable refuses a URL that no region would connect to. That only spares the tenant a webhook
// which cannot work: it is the node that judges each connection, as it makes it.
func (h *Handlers) checkReachable(ctx context.Context, w *directorypb.Webhook) error {
	ctx, cancel := context.WithTimeout(ctx, router.AskTimeout)
	defer cancel()
	req := &eventpb.CheckRequest{Tenant: w.Tenant, Url: w.Url, DirectoryVersion: h.Directory.Current().Version}
	answers, _, _ := router.AskAll(ctx, h.Router, w.Tenant, router.Ask(req, schedulerpb.SchedulerClient.CheckWebhook))
	allows := func(answer *eventpb.CheckResponse) bool { return answer.Refusal == "" }
	if len(answers) == 0 || slices.ContainsFunc(answers, allows) {
		return nil
	}
	return httpx.BadRequest("a webhook can reach only what the tenant's sandboxes can, and this url is %s",
		answers[0].Refusal)
}

func (h *Handlers) createWebhook(c echo.Context) error {
	var body api.WebhookSettings
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	if err := checkWhole(body); err != nil {
		return err
	}
	w, err := h.complete(c, uuid.NewString(), body)
	if err != nil {
		return err
	}
	w.CreatedUnixMs = w.UpdatedUnixMs
	if err := h.change(c, &directorypb.Change{Kind: &directorypb.Change_AddWebhook{AddWebhook: w}}); err != nil {
		return err
	}
	auth.AuditOf(c).Target = w.Name
	auth.AuditOf(c).Created = []string{w.Id}
	return c.JSON(http.StatusCreated, describeWebhook(w))
}

func (h *Handlers) updateWebhook(c echo.Context) error {
	var body api.WebhookSettings
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	old, err := h.findWebhook(c)
	if err != nil {
		return err
	}
	w, err := h.complete(c, old.Id, body)
	if err != nil {
		return err
	}
	update := &directorypb.UpdateWebhook{Webhook: w, KeepEnabled: body.Enabled == nil}
	change := &directorypb.Change{Kind: &directorypb.Change_UpdateWebhook{UpdateWebhook: update}}
	if err := h.change(c, change); err != nil {
		return err
	}
	if w, err = h.findWebhook(c); err != nil {
		return err
	}
	return c.JSON(http.StatusOK, describeWebhook(w))
}

func (h *Handlers) deleteWebhook(c echo.Context) error {
	w, err := h.findWebhook(c)
	if err != nil {
		return err
	}
	which := &directorypb.Webhook{Tenant: w.Tenant, Id: w.Id}
	if err := h.change(c, &directorypb.Change{Kind: &directorypb.Change_RemoveWebhook{RemoveWebhook: which}}); err != nil {
		return err
	}
	return c.JSON(http.StatusOK, describeWebhook(w))
}

func (h *Handlers) getWebhook(c echo.Context) error {
	w, err := h.findWebhook(c)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, h.withStatuses(c, w)[0])
}

func (h *Handlers) listWebhooks(c echo.Context) error {
	var own []*directorypb.Webhook
	for _, w := range h.Directory.Current().Webhooks {
		if w.Tenant == auth.TenantOf(c) {
			own = append(own, w)
		}
	}
	slices.SortFunc(own, func(a, b *directorypb.Webhook) int {
		return cmp.Or(cmp.Compare(a.CreatedUnixMs, b.CreatedUnixMs), strings.Compare(a.Id, b.Id))
	})
	return c.JSON(http.StatusOK, h.withStatuses(c, own...))
}

// withStatuses describes webhooks even if no region answers. A header names those that do not.
func (h *Handlers) withStatuses(c echo.Context, webhooks ...*directorypb.Webhook) []api.Webhook {
	list := []api.Webhook{}
	if len(webhooks) == 0 {
		return list
	}
	req := &eventpb.StatusRequest{Tenant: auth.TenantOf(c)}
	answers, _ := calls.AskAll(c, h.Router, router.Ask(req, schedulerpb.SchedulerClient.GetWebhookStatus))
	for _, w := range webhooks {
		described := describeWebhook(w)
		if len(answers) > 0 {
			described.Status = sumUp(answers, w.Id)
		}
		list = append(list, described)
	}
	return list
}

func sumUp(answers []*eventpb.StatusResponse, id string) *api.WebhookStatus {
	sum := &api.WebhookStatus{}
	var lastErrorUnixMs int64
	for _, answer := range answers {
		status := answer.Webhooks[id]
		sum.Waiting += status.GetWaiting()
		sum.Delivered += status.GetDelivered()
		sum.Dropped += status.GetDropped()
		if status.GetErrorUnixMs() > lastErrorUnixMs {
			lastErrorUnixMs = status.ErrorUnixMs
			sum.LastError, sum.LastErrorAt = status.Error, new(describe.Time(lastErrorUnixMs))
		}
	}
	return sum
}
