package skerry

import (
	"context"
	"net/http"
	"net/url"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

// The calls in this file need the admin key.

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

// RevokeKey revokes the API key with that ID, or that secret.
func (c *Client) RevokeKey(ctx context.Context, id string) error {
	if api.KeyPattern.MatchString(id) {
		id = directorypb.HashKey(id) // paths end up in logs
	}
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/admin/keys/"+url.PathEscape(id), nil)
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
