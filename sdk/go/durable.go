package skerry

import (
	"context"
	"net/http"

	"skerry.dev/skerry/proto/api"
)

// Checkpoint returns the sandbox once its standby region has a replica of it as it is now.
func (s *Sandbox) Checkpoint(ctx context.Context) (*Sandbox, error) {
	return s.client.callForSandbox(ctx, http.MethodPost, s.path("/checkpoint"), http.Header{}, nil)
}

// Migrate returns the sandbox once it is in another region, with all its state.
func (s *Sandbox) Migrate(ctx context.Context, region string) (*Sandbox, error) {
	return s.client.callForSandbox(ctx, http.MethodPost, s.path("/migrate"), http.Header{}, api.Migrate{Region: region})
}

// Events returns the sandbox's latest moves and recoveries, oldest first.
func (s *Sandbox) Events(ctx context.Context) ([]api.Event, error) {
	return call[[]api.Event](ctx, s.client, http.MethodGet, s.path("/events"), nil)
}
