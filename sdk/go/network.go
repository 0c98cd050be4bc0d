package skerry

import (
	"context"
	"net/http"
	"net/url"

	"skerry.dev/skerry/proto/api"
)

// SetNetwork replaces what the sandbox may reach, for its open connections too.
func (s *Sandbox) SetNetwork(ctx context.Context, update api.NetworkUpdate) error {
	_, err := call[struct{}](ctx, s.client, http.MethodPut, s.path("/network"), update)
	return err
}

// EgressLog returns what a sandbox has contacted, and what it was refused. The
// sandbox may be paused, or have lately ended.
func (c *Client) EgressLog(ctx context.Context, id string) (api.EgressLog, error) {
	return call[api.EgressLog](ctx, c, http.MethodGet, "/sandboxes/"+url.PathEscape(id)+"/egress", nil)
}

// CreateSecret stores a value that rules can name. It cannot be read again.
func (c *Client) CreateSecret(ctx context.Context, secret api.NewSecret) (api.Secret, error) {
	return call[api.Secret](ctx, c, http.MethodPost, "/secrets", secret)
}

// UpdateSecret gives a secret a new value, for running sandboxes too.
func (c *Client) UpdateSecret(ctx context.Context, idOrName, value string) (api.Secret, error) {
	return call[api.Secret](ctx, c, http.MethodPost, "/secrets/"+url.PathEscape(idOrName), api.NewSecret{Value: value})
}

// DeleteSecret makes the requests that would have had the secret fail.
func (c *Client) DeleteSecret(ctx context.Context, idOrName string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/secrets/"+url.PathEscape(idOrName), nil)
	return err
}
