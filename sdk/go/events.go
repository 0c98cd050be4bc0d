package skerry

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"skerry.dev/skerry/proto/api"
)

// Events reads the lifecycle events of a Client's tenant.
type Events struct{ client *Client }

// EventOptions choose a page of events. The zero value gives the newest ten.
type EventOptions struct {
	// SandboxID, if set, leaves out other sandboxes' events. The sandbox may have ended.
	SandboxID string
	// Types, if set, has constants such as api.LifecycleKilled.
	Types         []string
	Offset, Limit int
	OldestFirst   bool
}

// List returns one page. The next is at a higher Offset, and so has no NextToken.
func (e Events) List(ctx context.Context, options EventOptions) (Page[api.LifecycleEvent], error) {
	path := "/events/sandboxes"
	if options.SandboxID != "" {
		path += "/" + url.PathEscape(options.SandboxID)
	}
	query := url.Values{
		"types":    options.Types,
		"offset":   {strconv.Itoa(options.Offset)},
		"orderAsc": {strconv.FormatBool(options.OldestFirst)},
	}
	if options.Limit != 0 {
		query.Set("limit", strconv.Itoa(options.Limit))
	}
	return getPage[api.LifecycleEvent](ctx, e.client, path, query)
}

// Webhooks manages those of a Client's tenant. A receiver checks a request with api.IsWebhookSigned, and
// reads its body as an api.LifecycleEvent.
type Webhooks struct{ client *Client }

const webhooksPath = "/events/webhooks"

func webhookPath(id string) string { return webhooksPath + "/" + url.PathEscape(id) }

// Create needs all the settings but Enabled.
func (w Webhooks) Create(ctx context.Context, settings api.WebhookSettings) (api.Webhook, error) {
	return call[api.Webhook](ctx, w.client, http.MethodPost, webhooksPath, settings)
}

// List returns them oldest first.
func (w Webhooks) List(ctx context.Context) ([]api.Webhook, error) {
	return call[[]api.Webhook](ctx, w.client, http.MethodGet, webhooksPath, nil)
}

// Get describes a webhook, and how its deliveries are going.
func (w Webhooks) Get(ctx context.Context, id string) (api.Webhook, error) {
	return call[api.Webhook](ctx, w.client, http.MethodGet, webhookPath(id), nil)
}

// Update changes the settings that are given. They also apply to the events that are waiting.
func (w Webhooks) Update(ctx context.Context, id string, settings api.WebhookSettings) (api.Webhook, error) {
	return call[api.Webhook](ctx, w.client, http.MethodPatch, webhookPath(id), settings)
}

// Delete also ends the delivery of the events that are waiting.
func (w Webhooks) Delete(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, w.client, http.MethodDelete, webhookPath(id), nil)
	return err
}
