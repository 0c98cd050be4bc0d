package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/keys"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/region/transport/bus"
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

// followSchedulers keeps the node connected to all of its region's until ctx ends.
func (c *controlPlane) followSchedulers(ctx context.Context, commands *bus.Client) {
	defer commands.Close()
	for sleep(ctx, schedulersEvery) {
		commands.SetReportInterval(nodepb.ReportIntervalAmong(c.member.Size()))
		if err := commands.SetServers(c.findSchedulers()); err != nil {
			c.logger.Warn("following the schedulers", "error", err)
		}
	}
}

// findSchedulers tells gossip of the schedulers, and returns their buses.
func (c *controlPlane) findSchedulers() (buses []ports.Address) {
	seeds := map[string]ports.Address{}
	for name, address := range c.knownSchedulers() {
		buses = append(buses, address.Bus())
		seeds[name] = address.Gossip()
	}
	c.member.SetSeeds(seeds)
	return buses
}

// knownSchedulers returns their main addresses, by name. Gossip knows of a leader that has
// joined while this node was away, and so has not told it anything.
func (c *controlPlane) knownSchedulers() map[string]ports.Address {
	told := c.catalogue.current().GetSchedulers()
	alive := c.member.Schedulers()
	all := map[string]ports.Address{}
	for _, m := range slices.Concat(told, c.configured) {
		address, err := ports.Parse(m.Address)
		if err != nil {
			continue
		}
		// Of two addresses, the node's own setting counts unless the other is seen to work.
		if other := all[m.Name]; other.Port == 0 || other != alive[m.Name] {
			all[m.Name] = address
		}
	}
	for name, address := range alive {
		if all[name].Port == 0 {
			all[name] = address
		}
	}
	maps.DeleteFunc(all, func(name string, _ ports.Address) bool {
		return c.creds.Lockout.Has(identity.ID{Role: identity.Scheduler, Region: c.creds.Region, Name: name})
	})
	return all
}

// openKeys has the region's schedulers act for the node wherever the deployment's keys are needed.
func (c *controlPlane) openKeys() (*keys.Client, error) {
	addresses := func() (all []string) {
		for _, address := range c.knownSchedulers() {
			all = append(all, address.String())
		}
		return all
	}
	return keys.NewClient(c.creds, addresses, c.logger)
}
