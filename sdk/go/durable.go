package skerry

import (
	"context"
	"net/http"
	"net/url"

	"skerry.dev/skerry/proto/api"
)

// Checkpoint returns the sandbox once its standby region holds it as it is now.
func (s *Sandbox) Checkpoint(ctx context.Context) (*Sandbox, error) {
	return s.client.sandbox(callWith[api.Sandbox](ctx, s.client, http.MethodPost, s.path("/checkpoint"), http.Header{}, nil))
}

// Migrate returns the sandbox once it is in another region, with all its state.
func (s *Sandbox) Migrate(ctx context.Context, region string) (*Sandbox, error) {
	return s.client.sandbox(callWith[api.Sandbox](ctx, s.client, http.MethodPost, s.path("/migrate"), http.Header{}, api.Migrate{Region: region}))
}

// Events returns the sandbox's latest moves and recoveries, oldest first.
func (s *Sandbox) Events(ctx context.Context) ([]api.Event, error) {
	return call[[]api.Event](ctx, s.client, http.MethodGet, s.path("/events"), nil)
}

// The rest need the operator's admin key.

// DrainRegion starts or ends a drain. Status shows its progress.
func (c *Client) DrainRegion(ctx context.Context, region string, drain bool) error {
	return c.setDrain(ctx, "/admin/regions/"+url.PathEscape(region), drain)
}

// DrainNode is DrainRegion for one node.
func (c *Client) DrainNode(ctx context.Context, node string, drain bool) error {
	return c.setDrain(ctx, "/admin/nodes/"+url.PathEscape(node), drain)
}

func (c *Client) setDrain(ctx context.Context, path string, drain bool) error {
	method := http.MethodDelete
	if drain {
		method = http.MethodPut
	}
	_, err := call[struct{}](ctx, c, method, path+"/drain", nil)
	return err
}

// FailOver has the regions that answer take over from some that do not.
func (c *Client) FailOver(ctx context.Context, failover api.Failover) (api.FailedOver, error) {
	return call[api.FailedOver](ctx, c, http.MethodPost, "/admin/failover", failover)
}

// InjectFault troubles the deployment for a while, and says which processes suffer.
func (c *Client) InjectFault(ctx context.Context, fault api.Fault) (api.FaultPlan, error) {
	return call[api.FaultPlan](ctx, c, http.MethodPost, "/admin/faults", fault)
}
