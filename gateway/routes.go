package gateway

import (
	"context"
	"net/http"

	lru "github.com/hashicorp/golang-lru/v2"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/identity"
	"skerry.dev/skerry/region/pulse"
	"skerry.dev/skerry/region/regions"
)

const (
	maxRoutes = 100_000
	maxNodes  = 10_000
)

type route = schedulerpb.RouteResponse

// routes remembers where sandboxes are, and keeps connections to their nodes. A
// stale route does no harm, since the node checks the sandbox and its epoch.
type routes struct {
	creds     *identity.Credentials
	sandboxes *lru.Cache[string, *route]
	nodes     *lru.Cache[nodeKey, *nodeClient]
}

type nodeKey struct{ region, name, address string }

type nodeClient struct {
	transport *http.Transport
	pulse     *pulse.Monitor
}

func newRoutes(creds *identity.Credentials) *routes {
	// These fail only for a size below one.
	sandboxes, _ := lru.New[string, *route](maxRoutes)
	nodes, _ := lru.NewWithEvict(maxNodes, func(_ nodeKey, n *nodeClient) { n.transport.CloseIdleConnections() })
	return &routes{creds, sandboxes, nodes}
}

// remember keeps only a route that leads somewhere.
func (rs *routes) remember(id string, r *route) {
	if r.GetPaused() {
		rs.forget(id)
	} else {
		rs.sandboxes.Add(id, r)
	}
}

func (rs *routes) forget(id string) { rs.sandboxes.Remove(id) }

// recent returns the IDs of the last n sandboxes to be used, oldest first.
func (rs *routes) recent(n int) []string {
	ids := rs.sandboxes.Keys()
	return ids[max(0, len(ids)-n):]
}

func (rs *routes) close() { rs.nodes.Purge() }

// find returns the remembered route, or else asks the region.
func (rs *routes) find(ctx context.Context, region *regions.Region, id string) (*route, error) {
	if r, ok := rs.sandboxes.Get(id); ok {
		return r, nil
	}
	return rs.ask(ctx, region, regions.Patient, id)
}

func (rs *routes) ask(ctx context.Context, region *regions.Region, patience regions.Patience, id string) (*route, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	r, err := regions.Call(ctx, region, patience, &schedulerpb.RouteRequest{Id: id}, schedulerpb.SchedulerClient.Route)
	if err == nil {
		rs.remember(id, r)
	}
	return r, err
}

func (rs *routes) node(region string, r *route) *nodeClient {
	key := nodeKey{region, r.Node, r.Address}
	if n, ok := rs.nodes.Get(key); ok {
		return n
	}
	// Addresses come from gossip. The certificate is what proves the node.
	transport := rs.creds.Transport(identity.ID{Role: identity.Node, Region: region, Name: r.Node})
	n := &nodeClient{transport, pulse.New(func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+key.address+nodepb.PingPath, nil)
		if err != nil {
			return err
		}
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	})}
	if other, raced, _ := rs.nodes.PeekOrAdd(key, n); raced {
		return other
	}
	return n
}
