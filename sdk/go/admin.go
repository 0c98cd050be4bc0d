package skerry

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

// The calls in this file need the operator's admin key. Those about keys, usage and
// the audit log, and Tenants, also take a tenant's key of the admin scope.

// Status describes every region and node.
func (c *Client) Status(ctx context.Context) ([]api.RegionStatus, error) {
	return call[[]api.RegionStatus](ctx, c, http.MethodGet, "/admin/status", nil)
}

// CreateKey makes an API key. Its secret cannot be read again.
func (c *Client) CreateKey(ctx context.Context, key api.NewKey) (api.Key, error) {
	return call[api.Key](ctx, c, http.MethodPost, "/admin/keys", key)
}

// Keys lists the API keys, oldest first.
func (c *Client) Keys(ctx context.Context) ([]api.Key, error) {
	return call[[]api.Key](ctx, c, http.MethodGet, "/admin/keys", nil)
}

// RevokeKey revokes the API key with that ID, or that secret. Its sandboxes run on.
func (c *Client) RevokeKey(ctx context.Context, id string) error { return c.revokeKey(ctx, id, "") }

// RevokeKeyAndKill is RevokeKey, and also kills the sandboxes that the key has made.
func (c *Client) RevokeKeyAndKill(ctx context.Context, id string) error {
	return c.revokeKey(ctx, id, "?killSandboxes=true")
}

func (c *Client) revokeKey(ctx context.Context, id, query string) error {
	if api.KeyPattern.MatchString(id) {
		id = directorypb.HashKey(id) // paths end up in logs
	}
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/admin/keys/"+url.PathEscape(id)+query, nil)
	return err
}

// Tenants lists the tenants.
func (c *Client) Tenants(ctx context.Context) ([]api.Tenant, error) {
	return call[[]api.Tenant](ctx, c, http.MethodGet, "/admin/tenants", nil)
}

// PutTenant makes or replaces a tenant.
func (c *Client) PutTenant(ctx context.Context, tenant api.Tenant) (api.Tenant, error) {
	return call[api.Tenant](ctx, c, http.MethodPut, "/admin/tenants/"+url.PathEscape(tenant.ID), tenant)
}

// Usage returns a tenant's in each region, or for "" every tenant's. It also names the
// regions that did not answer.
func (c *Client) Usage(ctx context.Context, tenant string) (_ []api.Usage, missingRegions string, _ error) {
	usage, header, err := callWith[[]api.Usage](ctx, c, http.MethodGet, "/admin/usage?tenant="+url.QueryEscape(tenant), http.Header{}, nil)
	return usage, header.Get(api.HeaderMissingRegions), err
}

// Audit returns this gateway's latest events, oldest first, of a tenant or for "" of all.
func (c *Client) Audit(ctx context.Context, tenant string, limit int) ([]api.AuditEvent, error) {
	query := url.Values{"tenant": {tenant}, "limit": {strconv.Itoa(limit)}}
	return call[[]api.AuditEvent](ctx, c, http.MethodGet, "/admin/audit?"+query.Encode(), nil)
}

// Templates lists the templates.
func (c *Client) Templates(ctx context.Context) ([]api.Template, error) {
	return call[[]api.Template](ctx, c, http.MethodGet, "/admin/templates", nil)
}

// Template returns one template.
func (c *Client) Template(ctx context.Context, id string) (api.Template, error) {
	return call[api.Template](ctx, c, http.MethodGet, "/admin/templates/"+url.PathEscape(id), nil)
}

// PutTemplate makes or replaces a template. Running sandboxes keep their size.
func (c *Client) PutTemplate(ctx context.Context, template api.Template) (api.Template, error) {
	return call[api.Template](ctx, c, http.MethodPut, "/admin/templates/"+url.PathEscape(template.ID), template)
}
