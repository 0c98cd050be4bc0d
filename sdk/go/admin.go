package skerry

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"skerry.dev/skerry/proto/api"
)

// Admin has the operator's calls, which need the admin key. Those about keys, usage and
// the audit log, and Tenants, also take a tenant's key of the admin scope.
type Admin struct{ client *Client }

// Admin returns the operator's calls. They use this client's key and connections.
func (c *Client) Admin() *Admin { return &Admin{client: c} }

// Status describes every region and node.
func (a *Admin) Status(ctx context.Context) ([]api.RegionStatus, error) {
	return call[[]api.RegionStatus](ctx, a.client, http.MethodGet, "/admin/status", nil)
}

// CreateKey makes an API key. Its secret cannot be read again.
func (a *Admin) CreateKey(ctx context.Context, key api.NewKey) (api.Key, error) {
	return call[api.Key](ctx, a.client, http.MethodPost, "/admin/keys", key)
}

// Keys lists the API keys, oldest first.
func (a *Admin) Keys(ctx context.Context) ([]api.Key, error) {
	return call[[]api.Key](ctx, a.client, http.MethodGet, "/admin/keys", nil)
}

// RevokeKey revokes the API key with that ID, or that secret. Its sandboxes run on.
func (a *Admin) RevokeKey(ctx context.Context, id string) error { return a.revokeKey(ctx, id, "") }

// RevokeKeyAndKill is RevokeKey, and also kills the sandboxes that the key has made.
func (a *Admin) RevokeKeyAndKill(ctx context.Context, id string) error {
	return a.revokeKey(ctx, id, "?killSandboxes=true")
}

func (a *Admin) revokeKey(ctx context.Context, id, query string) error {
	if api.KeyPattern.MatchString(id) {
		id = api.HashKey(id) // paths end up in logs
	}
	_, err := call[struct{}](ctx, a.client, http.MethodDelete, "/admin/keys/"+url.PathEscape(id)+query, nil)
	return err
}

// Tenants lists the tenants.
func (a *Admin) Tenants(ctx context.Context) ([]api.Tenant, error) {
	return call[[]api.Tenant](ctx, a.client, http.MethodGet, "/admin/tenants", nil)
}

// PutTenant makes or replaces a tenant.
func (a *Admin) PutTenant(ctx context.Context, tenant api.Tenant) (api.Tenant, error) {
	return call[api.Tenant](ctx, a.client, http.MethodPut, "/admin/tenants/"+url.PathEscape(tenant.ID), tenant)
}

// Usage returns a tenant's in each region, or for "" every tenant's. It also names the
// regions that did not answer.
func (a *Admin) Usage(ctx context.Context, tenant string) (_ []api.Usage, missingRegions string, _ error) {
	path := "/admin/usage?tenant=" + url.QueryEscape(tenant)
	usage, header, err := callWith[[]api.Usage](ctx, a.client, http.MethodGet, path, http.Header{}, nil)
	return usage, header.Get(api.HeaderMissingRegions), err
}

// Audit returns this gateway's latest events, oldest first, of a tenant or for "" of all.
func (a *Admin) Audit(ctx context.Context, tenant string, limit int) ([]api.AuditEvent, error) {
	query := url.Values{"tenant": {tenant}, "limit": {strconv.Itoa(limit)}}
	return call[[]api.AuditEvent](ctx, a.client, http.MethodGet, "/admin/audit?"+query.Encode(), nil)
}

// Templates lists the templates.
func (a *Admin) Templates(ctx context.Context) ([]api.Template, error) {
	return call[[]api.Template](ctx, a.client, http.MethodGet, "/admin/templates", nil)
}

// Template returns one template.
func (a *Admin) Template(ctx context.Context, id string) (api.Template, error) {
	return call[api.Template](ctx, a.client, http.MethodGet, "/admin/templates/"+url.PathEscape(id), nil)
}

// PutTemplate makes or replaces a template. Running sandboxes keep their size.
func (a *Admin) PutTemplate(ctx context.Context, template api.Template) (api.Template, error) {
	return call[api.Template](ctx, a.client, http.MethodPut, "/admin/templates/"+url.PathEscape(template.ID), template)
}
