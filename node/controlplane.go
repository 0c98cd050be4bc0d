package node

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"skerry.dev/skerry/node/egress"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/membership/identity"
)

// controlPlaneEvery is how often the control plane's addresses are looked for again.
const controlPlaneEvery = 5 * time.Second

// A controlPlane finds the addresses of Skerry's own processes: for the node to reach its
// schedulers, and for its sandboxes to be kept from all of them.
type controlPlane struct {
	creds *identity.Credentials
	// configured are the schedulers that the node knew of at its start.
	configured []*directorypb.Member
	catalogue  *catalogue
	member     *gossip.Member
	egress     *egress.Proxy
	logger     *slog.Logger

	// resolved keeps a name's addresses while it does not resolve. Only update uses it.
	resolved map[string][]netip.Addr
}

// follow keeps sandboxes from those addresses until ctx ends.
func (c *controlPlane) follow(ctx context.Context) {
	for sleep(ctx, controlPlaneEvery) {
		c.update(ctx)
	}
}

func (c *controlPlane) update(ctx context.Context) {
	hosts := c.member.Hosts()
	for _, scheduler := range c.configured {
		host, _, _ := net.SplitHostPort(scheduler.Address)
		hosts = append(hosts, host)
	}
	hosts = append(hosts, c.catalogue.current().GetSchedulerHosts()...)

	ctx, cancel := context.WithTimeout(ctx, controlPlaneEvery)
	defer cancel()
	resolved := map[string][]netip.Addr{}
	all := map[netip.Addr]bool{}
	for _, host := range hosts {
		addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // an address is its own answer
		if err != nil {
			addrs = c.resolved[host]
		}
		resolved[host] = addrs
		for _, addr := range addrs {
			all[addr.Unmap()] = true
		}
	}
	c.resolved = resolved
	c.egress.SetControlPlane(all)
}
