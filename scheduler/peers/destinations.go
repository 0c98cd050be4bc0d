package peers

import (
	"slices"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/scheduler/state"
)

// IsDown reports whether the federation has found a region's lease to have lapsed.
func (p *Peers) IsDown(region string) bool {
	return p.term.Directory.Current().LeaseStatuses[region].GetDown()
}

// Allows reports whether a sandbox may be in a region, this one included. It is false while
// the tenant is not known.
func (p *Peers) Allows(s *state.Sandbox, region string) bool {
	if len(s.Mounts) > 0 && region != p.term.Region {
		return false
	}
	directory := p.term.Directory.Current()
	return directory.Tenants[s.Tenant] != nil && directory.Allows(s.Tenant, s.Metadata, region)
}

// MayHaveDataOf reports whether a region serves a tenant, or has yet to hand its data on. It is
// false of a region that the directory lacks.
func MayHaveDataOf(directory *directorypb.Directory, region, tenant string) bool {
	listed := directory.Regions[region]
	return listed != nil && listed.MayHold(tenant)
}

// AllowsAnyOther reports whether a sandbox may be in any other region, reachable or not.
func (p *Peers) AllowsAnyOther(s *state.Sandbox) bool {
	return slices.ContainsFunc(p.rankedNames(), func(name string) bool { return p.Allows(s, name) })
}

// Destinations returns the regions that are worth trying for a sandbox, best first. Its standby
// keeps its place through a bad moment, since a new one would need everything copied again.
func (p *Peers) Destinations(s *state.Sandbox) []string {
	var good, doubtful []string
	forced := p.term.Record.OperatorState().Forced
	for _, region := range p.Nearest() {
		name := region.Name()
		if !p.Allows(s, name) || p.IsDown(name) || slices.Contains(forced, name) {
			continue
		}
		status, _ := region.Status()
		isDraining := status.GetOperatorState().GetDraining()
		isStandby := name == s.Ownership.GetStandby()
		switch {
		case isDraining && !isStandby:
		case !isDraining && (isStandby || region.Healthy()):
			good = append(good, name)
		default:
			doubtful = append(doubtful, name)
		}
	}
	return append(good, doubtful...)
}

// HasWorkingStandby reports whether another region could take a sandbox over now. A standby
// that is down stays on record while there is no other.
func (p *Peers) HasWorkingStandby(s *state.Sandbox) bool {
	standby := p.Get(s.Ownership.GetStandby())
	return standby != nil && standby.Healthy() && s.Durability.GetSafe() != nil
}

// MayHaveTakenOver is false if a standby is known not to have taken this region's sandboxes by
// force since some time. The federation may not have heard of such a takeover yet.
func (p *Peers) MayHaveTakenOver(standby string, since time.Time) bool {
	if standby == "" || p.IsDown(standby) {
		return false
	}
	peer := p.Get(standby)
	if peer == nil {
		return true
	}
	status, asked := peer.Status()
	return !asked.After(since) || slices.Contains(status.OperatorState.GetForced(), p.term.Region)
}
