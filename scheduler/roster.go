package scheduler

import (
	"crypto/tls"
	"fmt"
	"slices"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
)

// A roster says who the other schedulers are, and where, by the directory and by the settings.
type roster struct {
	// region and federation are as in Config.
	region     *directorypb.Region
	federation []*directorypb.Member
	directory  *directory.Cache
}

// listed returns this region's entry in the directory, or nil.
func (r roster) listed() *directorypb.Region { return r.directory.Current().Regions[r.region.Name] }

func (r roster) isRemoved(peer string) bool {
	return r.directory.Current().Removed(string(identity.Scheduler), r.region.Name, peer)
}

// addressOfPeer is for a scheduler of this region.
func (r roster) addressOfPeer(name string) string {
	return directorypb.Find(r.listed().GetSchedulers(), name).GetAddress()
}

// addressOfVoter is for one of the federation's.
func (r roster) addressOfVoter(name string) string {
	d := r.directory.Current()
	if m := d.Scheduler(name); m != nil {
		return m.Address
	}
	return directorypb.Find(d.Voters, name).GetAddress()
}

func (r roster) gossipSeeds() map[string]ports.Address {
	seeds := map[string]ports.Address{}
	for _, m := range slices.Concat(r.listed().GetSchedulers(), r.region.Schedulers) {
		if address, err := ports.Parse(m.Address); err == nil && !r.isRemoved(m.Name) {
			seeds[m.Name] = address.Gossip()
		}
	}
	return seeds
}

// onlyVoters keeps the schedulers of a reserved region, whose hosts may be a tenant's, from posing
// as voters of the federation.
func (r roster) onlyVoters(config *tls.Config) *tls.Config {
	verify := config.VerifyConnection
	config.VerifyConnection = func(connection tls.ConnectionState) error {
		if err := verify(connection); err != nil {
			return err
		}
		peer, err := identity.Peer(&connection)
		if err == nil && !r.mayVote(peer) {
			return fmt.Errorf("%s cannot be one of the federation's voters", peer)
		}
		return err
	}
	return config
}

func (r roster) mayVote(peer identity.ID) bool {
	d := r.directory.Current()
	switch {
	case d.Version == 0: // nothing is known yet
		return true
	case peer.Region == r.region.Name:
		return true
	case directorypb.Find(d.Voters, peer.Name).GetRegion() == peer.Region:
		return true
	case directorypb.Find(r.federation, peer.Name) != nil:
		return true
	default:
		region := d.Regions[peer.Region]
		return region != nil && len(region.Tenants) == 0
	}
}
