package skerry

import (
	"context"
	"net/http"
	"net/url"

	"skerry.dev/skerry/proto/api"
)

// The calls in this file need the operator's admin key.

// AddDrill has the deployment keep a drill's report, and returns that with its ID.
func (c *Client) AddDrill(ctx context.Context, report api.Drill) (api.Drill, error) {
	return call[api.Drill](ctx, c, http.MethodPost, "/admin/drills", report)
}

// Drills lists the reports that are kept, latest first, without their details.
func (c *Client) Drills(ctx context.Context) ([]api.Drill, error) {
	return call[[]api.Drill](ctx, c, http.MethodGet, "/admin/drills", nil)
}

// Drill returns a whole report.
func (c *Client) Drill(ctx context.Context, id string) (api.Drill, error) {
	return call[api.Drill](ctx, c, http.MethodGet, "/admin/drills/"+url.PathEscape(id), nil)
}
