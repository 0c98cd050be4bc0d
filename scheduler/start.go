package scheduler

import (
	"crypto/tls"
	"fmt"
	"slices"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/membership/ports"
)

// A start is what a scheduler knows of the others before it has a directory.
type start struct {
	address ports.Address
	// region and federation are the founders of the Raft groups, if this one is among them.
	region, federation []*directorypb.Member
	seeds              []*directorypb.Member
	// founding is set only until the deployment's first scheduler has led the federation.
	founding *joinpb.Registry
}

func startOf(cfg Config) (s start, err error) {
	name := cfg.Credentials.Name
	if cfg.Place == nil {
		for _, m := range cfg.Region.Schedulers {
			if address, err := ports.Parse(m.Address); err != nil {
				return s, fmt.Errorf("scheduler %s: %w", m.Name, err)
			} else if m.Name == name {
				s.address = address
			}
		}
		if s.address.Port == 0 {
			return s, fmt.Errorf("these credentials are for %s, which is not among the region's schedulers", name)
		}
		s.region, s.federation, s.seeds = cfg.Region.Schedulers, cfg.Federation, cfg.Federation
		return s, nil
	}
	if s.address, err = ports.Parse(cfg.Place.Address); err != nil {
		return s, err
	}
	self := []*directorypb.Member{{Name: name, Address: s.address.String()}}
	s.founding, err = join.ReadFounding(cfg.Dir)
	if s.founding != nil {
		s.region, s.federation = self, self
	}
	s.seeds = slices.Concat(self, join.Seeds(cfg.Place))
	return s, err
}

func (s *scheduler) listedRegion() *directorypb.Region {
	return s.directory.Current().Regions[s.cfg.Region.Name]
}

func (s *scheduler) addressOfPeer(name string) string {
	return directorypb.Find(s.listedRegion().GetSchedulers(), name).GetAddress()
}

func (s *scheduler) addressOfVoter(name string) string {
	d := s.directory.Current()
	if m := d.Scheduler(name); m != nil {
		return m.Address
	}
	return directorypb.Find(d.Voters, name).GetAddress()
}

func (s *scheduler) gossipSeeds() map[string]ports.Address {
	seeds := map[string]ports.Address{}
	for _, m := range slices.Concat(s.listedRegion().GetSchedulers(), s.cfg.Region.Schedulers) {
		if address, err := ports.Parse(m.Address); err == nil && !s.isRemoved(m.Name) {
			seeds[m.Name] = address.Gossip()
		}
	}
	return seeds
}

func (s *scheduler) isRemoved(peer string) bool {
	return s.directory.Current().Removed(string(identity.Scheduler), s.cfg.Region.Name, peer)
}

// federationTLS keeps the schedulers of a reserved region, whose hosts may be a tenant's,
// from posing as voters.
func (s *scheduler) federationTLS() *tls.Config {
	config := s.cfg.Credentials.TLS(identity.ID{Role: identity.Scheduler})
	verify := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := verify(state); err != nil {
			return err
		}
		peer, err := identity.Peer(&state)
		d := s.directory.Current()
		if err == nil && d.Version > 0 && peer.Region != s.cfg.Region.Name && directorypb.Find(d.Voters, peer.Name).GetRegion() != peer.Region &&
			(d.Regions[peer.Region] == nil || len(d.Regions[peer.Region].Tenants) > 0) && directorypb.Find(s.cfg.Federation, peer.Name) == nil {
			return fmt.Errorf("%s cannot be one of the federation's voters", peer)
		}
		return err
	}
	return config
}
