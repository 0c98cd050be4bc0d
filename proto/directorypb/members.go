package directorypb

import (
	"maps"
	"slices"

	"skerry.dev/skerry/proto/joinpb"
)

// MemberKey names a process or, with no role and no name, a whole region.
func MemberKey(role, region, name string) string { return role + "/" + region + "/" + name }

// Key returns the removal's key in Directory.Removals.
func (r *Removal) Key() string { return MemberKey(r.Role, r.Region, r.Name) }

// Removed reports whether a member is leaving, or has left.
func (d *Directory) Removed(role, region, name string) bool {
	return d.GetRemovals()[MemberKey(role, region, name)] != nil || d.GetRemovals()[MemberKey("", region, "")] != nil
}

// LockedOut returns the sorted MemberKeys of the members that no process may talk to.
func (d *Directory) LockedOut() []string {
	removed := slices.Sorted(maps.Keys(d.GetRemovals()))
	return slices.DeleteFunc(removed, func(key string) bool { return d.IsLeaving(d.Removals[key]) })
}

// IsLeaving reports whether a Raft group still counts on a member that has been removed.
func (d *Directory) IsLeaving(r *Removal) bool {
	if r.Force {
		return false
	}
	votesInRegion := r.Role == "scheduler" && Find(d.Regions[r.Region].GetSchedulers(), r.Name) != nil
	return votesInRegion || slices.ContainsFunc(d.Voters, r.covers)
}

func (r *Removal) covers(voter *Member) bool {
	isOfWholeRegion := r.Role == ""
	isOfVoter := r.Role == "scheduler" && r.Name == voter.Name
	return voter.Region == r.Region && (isOfWholeRegion || isOfVoter)
}

// Find returns the member of that name, or nil.
func Find(members []*Member, name string) *Member {
	if i := slices.IndexFunc(members, func(m *Member) bool { return m.Name == name }); i >= 0 {
		return members[i]
	}
	return nil
}

// Scheduler looks for a scheduler in every region. It returns nil, or a copy with Region set.
func (d *Directory) Scheduler(name string) *Member {
	for _, region := range slices.Sorted(maps.Keys(d.GetRegions())) {
		if m := Find(d.Regions[region].Schedulers, name); m != nil {
			return &Member{Name: m.Name, Address: m.Address, Region: region}
		}
	}
	return nil
}

// SeedsFor returns the schedulers that a member has to know of. A node gets its own region's.
// Other roles also get the federation's voters.
func (d *Directory) SeedsFor(role, region string) (seeds []*joinpb.Seed) {
	members := d.GetRegions()[region].GetSchedulers()
	if role != "node" {
		members = slices.Concat(d.GetVoters(), members)
	}
	for i, m := range members {
		if Find(members[:i], m.Name) == nil {
			seeds = append(seeds, &joinpb.Seed{Name: m.Name, Address: m.Address})
		}
	}
	return seeds
}
