package node

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
)

// schedulersEvery is short, since a newcomer may lead as soon as it has a vote.
const schedulersEvery = 250 * time.Millisecond

func checkSchedulers(schedulers []*directorypb.Member) error {
	if len(schedulers) == 0 {
		return errors.New("no schedulers are configured")
	}
	for _, member := range schedulers {
		if _, err := ports.Parse(member.Address); err != nil {
			return fmt.Errorf("scheduler %s: %w", member.Name, err)
		}
	}
	return nil
}

// followSchedulers keeps the node connected to all of its region's until the agent stops.
func (c *controlPlane) followSchedulers() {
	defer c.commands.Close()
	for c.sleep(schedulersEvery) {
		c.commands.SetReportInterval(nodepb.ReportIntervalAmong(c.member.Size()))
		if err := c.commands.SetServers(c.findSchedulers()); err != nil {
			c.cfg.Logger.Warn("following the schedulers", "error", err)
		}
	}
}

// findSchedulers tells gossip of the schedulers, and returns their buses.
func (c *controlPlane) findSchedulers() (buses []ports.Address) {
	seeds := map[string]ports.Address{}
	for name, address := range c.knownSchedulers() {
		buses, seeds[name] = append(buses, address.Bus()), address.Gossip()
	}
	c.member.SetSeeds(seeds)
	return buses
}

// knownSchedulers returns their main addresses, by name. Gossip knows of a leader that has
// joined while this node was away, and so has not told it anything.
func (c *controlPlane) knownSchedulers() map[string]ports.Address {
	c.mu.Lock()
	told := c.schedulers
	c.mu.Unlock()
	alive, all := c.member.Schedulers(), map[string]ports.Address{}
	for _, m := range slices.Concat(told, c.cfg.Schedulers) {
		// Of two addresses, the node's own setting counts unless the other is seen to work.
		if address, err := ports.Parse(m.Address); err == nil && (all[m.Name].Port == 0 || all[m.Name] != alive[m.Name]) {
			all[m.Name] = address
		}
	}
	for name, address := range alive {
		if all[name].Port == 0 {
			all[name] = address
		}
	}
	maps.DeleteFunc(all, func(name string, _ ports.Address) bool {
		return c.cfg.Credentials.IsLockedOut(identity.ID{Role: identity.Scheduler, Region: c.cfg.Credentials.Region, Name: name})
	})
	return all
}
