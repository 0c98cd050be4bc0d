package scheduler

import (
	"fmt"
	"slices"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/membership/ports"
)

// A start is what a scheduler knows of the others before it has a directory.
type start struct {
	address ports.Address
	// region and federation are the founders of the Raft groups, if this one is among them.
	region, federation []*directorypb.Member
	// seeds are asked for the directory.
	seeds []*directorypb.Member
	// founding is set only until the deployment's first scheduler has led the federation.
	founding *joinpb.Registry
}

func startOf(cfg Config) (start, error) {
	if cfg.Place == nil {
		return startFromLists(cfg)
	}
	address, err := ports.Parse(cfg.Place.Address)
	if err != nil {
		return start{}, err
	}
	founding, _, err := join.ReadFounding(cfg.Dir)
	if err != nil {
		return start{}, err
	}
	self := []*directorypb.Member{{Name: cfg.Credentials.Name, Address: address.String()}}
	s := start{address: address, seeds: slices.Concat(self, join.Seeds(cfg.Place)), founding: founding}
	if founding != nil {
		s.region, s.federation = self, self
	}
	return s, nil
}

// startFromLists is for a scheduler whose settings list all the others.
func startFromLists(cfg Config) (start, error) {
	s := start{region: cfg.Region.Schedulers, federation: cfg.Federation, seeds: cfg.Federation}
	name := cfg.Credentials.Name
	for _, m := range cfg.Region.Schedulers {
		address, err := ports.Parse(m.Address)
		if err != nil {
			return start{}, fmt.Errorf("scheduler %s: %w", m.Name, err)
		}
		if m.Name == name {
			s.address = address
		}
	}
	if s.address.Port == 0 {
		return start{}, fmt.Errorf("these credentials are for %s, which is not among the region's schedulers", name)
	}
	return s, nil
}
