package skerry

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"skerry.dev/skerry/proto/api"
)

// CreateJoinToken makes a token for `skerry join`. It cannot be read again.
func (a *Admin) CreateJoinToken(ctx context.Context, token api.NewJoinToken) (api.JoinToken, error) {
	return call[api.JoinToken](ctx, a.client, http.MethodPost, "/admin/join-tokens", token)
}

// JoinTokens lists those that can still be used.
func (a *Admin) JoinTokens(ctx context.Context) ([]api.JoinToken, error) {
	return call[[]api.JoinToken](ctx, a.client, http.MethodGet, "/admin/join-tokens", nil)
}

// RevokeJoinToken ends the one with that ID.
func (a *Admin) RevokeJoinToken(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, a.client, http.MethodDelete, "/admin/join-tokens/"+url.PathEscape(id), nil)
	return err
}

// Members lists the deployment's processes.
func (a *Admin) Members(ctx context.Context) ([]api.Member, error) {
	return call[[]api.Member](ctx, a.client, http.MethodGet, "/admin/members", nil)
}

// RemoveMember returns once a member is locked out. With force, what a node has is given
// up, and a scheduler is locked out even if a Raft group needs its vote.
func (a *Admin) RemoveMember(ctx context.Context, name string, force bool) error {
	return a.remove(ctx, "/admin/members/", name, force)
}

// RemoveRegion is RemoveMember for a whole region.
func (a *Admin) RemoveRegion(ctx context.Context, name string, force bool) error {
	return a.remove(ctx, "/admin/regions/", name, force)
}

func (a *Admin) remove(ctx context.Context, path, name string, force bool) error {
	_, err := call[struct{}](ctx, a.client, http.MethodDelete,
		path+url.PathEscape(name)+"?force="+strconv.FormatBool(force), nil)
	return err
}

// RotateCredentials replaces the deployment's keys of secrets, tokens and gossip.
func (a *Admin) RotateCredentials(ctx context.Context, asked api.NewRotation) (api.Rotation, error) {
	return call[api.Rotation](ctx, a.client, http.MethodPost, "/admin/credentials/rotate", asked)
}
