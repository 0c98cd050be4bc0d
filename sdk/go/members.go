package skerry

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"skerry.dev/skerry/proto/api"
)

// The calls in this file need the operator's admin key.

// CreateJoinToken makes a token for `skerry join`. It cannot be read again.
func (c *Client) CreateJoinToken(ctx context.Context, token api.NewJoinToken) (api.JoinToken, error) {
	return call[api.JoinToken](ctx, c, http.MethodPost, "/admin/join-tokens", token)
}

// JoinTokens lists those that can still be used.
func (c *Client) JoinTokens(ctx context.Context) ([]api.JoinToken, error) {
	return call[[]api.JoinToken](ctx, c, http.MethodGet, "/admin/join-tokens", nil)
}

// RevokeJoinToken ends the one with that ID.
func (c *Client) RevokeJoinToken(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/admin/join-tokens/"+url.PathEscape(id), nil)
	return err
}

// Members lists the deployment's processes.
func (c *Client) Members(ctx context.Context) ([]api.Member, error) {
	return call[[]api.Member](ctx, c, http.MethodGet, "/admin/members", nil)
}

// RemoveMember returns once a member is locked out. With force, what a node holds is given
// up, and a scheduler is locked out even if a Raft group needs its vote.
func (c *Client) RemoveMember(ctx context.Context, name string, force bool) error {
	return c.remove(ctx, "/admin/members/", name, force)
}

// RemoveRegion is RemoveMember for a whole region.
func (c *Client) RemoveRegion(ctx context.Context, name string, force bool) error {
	return c.remove(ctx, "/admin/regions/", name, force)
}

func (c *Client) remove(ctx context.Context, path, name string, force bool) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, path+url.PathEscape(name)+"?force="+strconv.FormatBool(force), nil)
	return err
}

// RotateCredentials replaces the deployment's keys of secrets, tokens and gossip.
func (c *Client) RotateCredentials(ctx context.Context, asked api.NewRotation) (api.Rotation, error) {
	return call[api.Rotation](ctx, c, http.MethodPost, "/admin/credentials/rotate", asked)
}
