package node

import (
	"context"
	"net"
	"net/netip"
	"time"

	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/transport/bus"
)

// controlPlaneEvery is how often the control plane's addresses are looked for again.
const controlPlaneEvery = 5 * time.Second

// A controlPlane finds the addresses of Skerry's own processes.
type controlPlane struct {
	*agent
	member   *gossip.Member
	commands *bus.Client
	// resolved keeps a name's addresses while it does not resolve.
	resolved map[string][]netip.Addr
}

// follow keeps sandboxes from those addresses until the agent stops.
func (c *controlPlane) follow() {
	for c.sleep(controlPlaneEvery) {
		c.update()
	}
}

func (c *controlPlane) update() {
	hosts := c.member.Hosts()
	for _, scheduler := range c.cfg.Schedulers {
		host, _, _ := net.SplitHostPort(scheduler.Address)
		hosts = append(hosts, host)
	}
	c.mu.Lock()
	hosts = append(hosts, c.schedulerHosts...)
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(c.ctx, controlPlaneEvery)
	defer cancel()
	resolved, all := map[string][]netip.Addr{}, map[netip.Addr]bool{}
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
	c.host.Egress().SetControlPlane(all)
}
