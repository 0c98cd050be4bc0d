package skerry

import (
	"context"
	"net/http"
	"net/url"

	"skerry.dev/skerry/proto/api"
)

// DrainRegion starts or ends a drain. Status shows its progress.
func (a *Admin) DrainRegion(ctx context.Context, region string, drain bool) error {
	return a.setDrain(ctx, "/admin/regions/"+url.PathEscape(region), drain)
}

// DrainNode is DrainRegion for one node.
func (a *Admin) DrainNode(ctx context.Context, node string, drain bool) error {
	return a.setDrain(ctx, "/admin/nodes/"+url.PathEscape(node), drain)
}

func (a *Admin) setDrain(ctx context.Context, path string, drain bool) error {
	method := http.MethodDelete
	if drain {
		method = http.MethodPut
	}
	_, err := call[struct{}](ctx, a.client, method, path+"/drain", nil)
	return err
}

// FailOver has the regions that answer take over from some that do not.
func (a *Admin) FailOver(ctx context.Context, failover api.Failover) (api.FailedOver, error) {
	return call[api.FailedOver](ctx, a.client, http.MethodPost, "/admin/failover", failover)
}

// InjectFault troubles the deployment for a while, and says which processes suffer.
func (a *Admin) InjectFault(ctx context.Context, fault api.Fault) (api.FaultPlan, error) {
	return call[api.FaultPlan](ctx, a.client, http.MethodPost, "/admin/faults", fault)
}
