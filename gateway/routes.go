package gateway

import (
	"context"
	"net/http"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/regionclient"
	"skerry.dev/skerry/region/transport/graceful"
	"skerry.dev/skerry/region/transport/keepalive"
)

const (
	maxRoutes = 100_000
	maxNodes  = 10_000
)

type route = schedulerpb.RouteResponse

// routes remembers where sandboxes are, and keeps connections to their nodes. A
// stale route does no harm, since the node checks the sandbox and its epoch.
type routes struct {
	connect   identity.Connector
	sandboxes *lru.Cache[string, *route]
	holders   *lru.Cache[string, string] // the regions of those that have left their first
	nodes     *lru.Cache[nodeKey, *nodeClient]
	volumes   *lru.Cache[string, *volumepb.Volume]
}

type nodeKey struct{ region, name, address string }

type nodeClient struct {
	transport nodeTransport
	pulse     *keepalive.Monitor
	answered  atomic.Int64 // when it last did, in Unix nanoseconds
	// suspected is set from when it has gone silent during a call until it answers another.
	suspected atomic.Bool
}

func newRoutes(connect identity.Connector) *routes {
	// These fail only for a size below one.
	sandboxes, _ := lru.New[string, *route](maxRoutes)
	nodes, _ := lru.NewWithEvict(maxNodes, func(_ nodeKey, n *nodeClient) { n.transport.CloseIdleConnections() })
	holders, _ := lru.New[string, string](maxRoutes)
	volumes, _ := lru.New[string, *volumepb.Volume](maxRoutes)
	return &routes{connect, sandboxes, holders, nodes, volumes}
}

// setHolder takes "" for the region that the ID names.
func (rs *routes) setHolder(id, region string) {
	if born, _ := ids.BirthRegion(id); region == born || region == "" {
		rs.holders.Remove(id)
	} else {
		rs.holders.Add(id, region)
	}
}

// remember keeps only a route that leads somewhere.
func (rs *routes) remember(id string, r *route) {
	rs.setHolder(id, r.GetRegion())
	if r == nil || r.Paused {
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

// askRoute finds a sandbox wherever it is, and waits for one that is on its way.
func (g *gateway) askRoute(ctx context.Context, id string) (*route, *regionclient.Region, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	region, r, err := callHolder(ctx, g, id, &schedulerpb.RouteRequest{Id: id}, schedulerpb.SchedulerClient.Route)
	if err == nil {
		g.routes.remember(id, r)
	}
	return r, region, err
}

func (rs *routes) node(r *route) *nodeClient {
	key := nodeKey{r.Region, r.Node, r.Address}
	if n, ok := rs.nodes.Get(key); ok {
		return n
	}
	// Addresses come from gossip. The certificate is what proves the node.
	transport := graceful.Transport{Transport: rs.connect(identity.ID{Role: identity.Node, Region: r.Region, Name: r.Node})}
	n := &nodeClient{transport: nodeTransport{transport, r.Region, r.Node}, pulse: keepalive.New(func(ctx context.Context) error {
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
