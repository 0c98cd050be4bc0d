package directorypb

import (
	"maps"
	"slices"

	"skerry.dev/skerry/proto/joinpb"
)

// MemberKey names a process or, with no role and no name, a whole region.
func MemberKey(role, region, name string) string { return role + "/" + region + "/" + name }

// Key is where the directory has the removal.
func (r *Removal) Key() string { return MemberKey(r.Role, r.Region, r.Name) }

// Removed reports whether a member is leaving, or has left.
func (d *Directory) Removed(role, region, name string) bool {
	return d.GetRemovals()[MemberKey(role, region, name)] != nil || d.GetRemovals()[MemberKey("", region, "")] != nil
}

// LockedOut returns the keys of those that no process may talk to, in order.
func (d *Directory) LockedOut() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.GetRemovals())), func(key string) bool { return d.IsLeaving(d.Removals[key]) })
}

// IsLeaving reports whether a Raft group still counts on one that has been removed.
func (d *Directory) IsLeaving(r *Removal) bool {
	if r.Force {
		return false
	}
	return slices.ContainsFunc(d.Voters, r.covers) || r.Role == "scheduler" && Find(d.Regions[r.Region].GetSchedulers(), r.Name) != nil
}

func (r *Removal) covers(voter *Member) bool {
	return voter.Region == r.Region && (r.Role == "" || r.Role == "scheduler" && r.Name == voter.Name)
}

// Find returns the member of that name, or nil.
func Find(members []*Member, name string) *Member {
	if i := slices.IndexFunc(members, func(m *Member) bool { return m.Name == name }); i >= 0 {
		return members[i]
	}
	return nil
}

// Scheduler returns one of any region, with its region filled in, or nil.
func (d *Directory) Scheduler(name string) *Member {
	for _, region := range slices.Sorted(maps.Keys(d.GetRegions())) {
		if m := Find(d.Regions[region].Schedulers, name); m != nil {
			return &Member{Name: m.Name, Address: m.Address, Region: region}
		}
	}
	return nil
}

// SeedsFor returns the schedulers that a member has to know of: a node its region's,
// and the others the voters too.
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
