package skerry

import (
	"context"
	"net/http"
	"net/url"

	"skerry.dev/skerry/proto/api"
)

// AddDrill has the deployment keep a drill's report, and returns that with its ID.
func (a *Admin) AddDrill(ctx context.Context, report api.Drill) (api.Drill, error) {
	return call[api.Drill](ctx, a.client, http.MethodPost, "/admin/drills", report)
}

// Drills lists the reports that are kept, latest first, without their details.
func (a *Admin) Drills(ctx context.Context) ([]api.Drill, error) {
	return call[[]api.Drill](ctx, a.client, http.MethodGet, "/admin/drills", nil)
}

// Drill returns a whole report.
func (a *Admin) Drill(ctx context.Context, id string) (api.Drill, error) {
	return call[api.Drill](ctx, a.client, http.MethodGet, "/admin/drills/"+url.PathEscape(id), nil)
}
