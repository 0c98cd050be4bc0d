package federation

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
)

const (
	maxRegions    = 100
	maxSchedulers = 9 // in a region
	maxRemovals   = 10_000

	scheduler = string(identity.Scheduler)
)

// editRegion edits a copy, since earlier directories share the region.
func editRegion(d *directorypb.Directory, name string, edit func(*directorypb.Region)) error {
	if d.Regions[name] == nil {
		return refuse("there is no region %s", name)
	}
	d.Regions[name] = proto.CloneOf(d.Regions[name])
	edit(d.Regions[name])
	return nil
}

// openRegion adds a region if it is new, as its token has described it.
func (s *state) openRegion(d *directorypb.Directory, name, founder string) error {
	switch {
	case d.Regions[name] != nil:
		return nil
	case d.Removed("", name, ""):
		return refuse("region %s has been removed, and its name cannot be used again", name)
	case len(d.Regions) >= maxRegions:
		return refuse("a deployment has at most %d regions", maxRegions)
	}
	site := s.getRegistry().GetSites()[name]
	d.Regions[name] = &directorypb.Region{
		Name:      name,
		Latitude:  site.GetLatitude(),
		Longitude: site.GetLongitude(),
		Tenants:   site.GetTenants(),
		Founder:   founder,
	}
	return nil
}

func (s *state) putRegion(d *directorypb.Directory, put *directorypb.Region) error {
	if err := s.openRegion(d, put.Name, ""); err != nil {
		return err
	}
	for _, m := range put.Schedulers {
		if !d.Removed(scheduler, put.Name, m.Name) {
			if err := s.addScheduler(d, put.Name, m); err != nil {
				return err
			}
		}
	}
	return editRegion(d, put.Name, func(r *directorypb.Region) { r.Latitude, r.Longitude = put.Latitude, put.Longitude })
}

// addScheduler adds a scheduler, or changes its address. The first one of a new region is its founder.
func (s *state) addScheduler(d *directorypb.Directory, region string, m *directorypb.Member) error {
	listed := d.Regions[region].GetSchedulers()
	if d.Removed(scheduler, region, m.Name) {
		return refuse("%s has been removed", m.Name)
	}
	if directorypb.Find(listed, m.Name) == nil && len(listed) >= maxSchedulers {
		return refuse("a region has at most %d schedulers", maxSchedulers)
	}
	if err := s.openRegion(d, region, m.Name); err != nil {
		return err
	}
	return editRegion(d, region, func(r *directorypb.Region) {
		if old := directorypb.Find(r.Schedulers, m.Name); old != nil {
			old.Address = m.Address
		} else {
			r.Schedulers = append(r.Schedulers, &directorypb.Member{Name: m.Name, Address: m.Address})
		}
	})
}

// applyLeaderReport notes that a region's Raft group has started, and drops the removed schedulers
// that have left the group.
func applyLeaderReport(d *directorypb.Directory, report *directorypb.Settle) error {
	return editRegion(d, report.Region, func(r *directorypb.Region) {
		r.Founder = ""
		r.Schedulers = slices.DeleteFunc(r.Schedulers, func(m *directorypb.Member) bool {
			return slices.Contains(report.Left, m.Name) && d.Removed(scheduler, r.Name, m.Name)
		})
	})
}

// remainingSchedulers returns a region's schedulers that have not been removed.
func remainingSchedulers(d *directorypb.Directory, region string) []*directorypb.Member {
	return slices.DeleteFunc(slices.Clone(d.Regions[region].GetSchedulers()), func(m *directorypb.Member) bool {
		return d.Removed(scheduler, region, m.Name)
	})
}

func (s *state) remove(d *directorypb.Directory, asked *directorypb.Removal) error {
	removal := proto.CloneOf(asked)
	old := d.Removals[asked.Key()]
	d.Removals = clone(d.Removals)
	maps.DeleteFunc(d.Removals, func(_ string, r *directorypb.Removal) bool {
		return r.ForgetUnixMs != 0 && r.ForgetUnixMs < asked.UnixMs
	})
	if old != nil {
		removal = proto.CloneOf(old)
		removal.Force = old.Force || asked.Force
	} else if registry := s.getRegistry(); registry.GetMembers()[removal.Name] != nil && removal.Role != scheduler {
		removal.ForgetUnixMs = removal.UnixMs + 1000*registry.CertificateSeconds + (24 * time.Hour).Milliseconds()
	}
	d.Removals[removal.Key()] = removal
	if len(d.Removals) > maxRemovals {
		return refuse("a deployment remembers at most %d removed members, each until its certificate has expired",
			maxRemovals)
	}

	if err := removeFromRegions(d, removal); err != nil {
		return err
	}
	s.editRegistry(func(r *joinpb.Registry) {
		maps.DeleteFunc(r.Members, func(_ string, m *joinpb.Enrolled) bool { return d.Removed(m.Role, m.Region, m.Name) })
		maps.DeleteFunc(r.Sites, func(name string, _ *joinpb.Site) bool { return d.Removed("", name, "") })
	})
	return nil
}

// removeFromRegions applies a removal to the list of regions, or refuses one that would leave a
// region without a scheduler.
func removeFromRegions(d *directorypb.Directory, removal *directorypb.Removal) error {
	if removal.Role == "" {
		delete(d.Regions, removal.Region)
		if len(d.Regions) == 0 {
			return refuse("%s is the only region", removal.Region)
		}
		return nil
	}
	region := d.Regions[removal.Region]
	if removal.Role != scheduler || region == nil {
		return nil
	}
	if len(remainingSchedulers(d, region.Name)) == 0 {
		return refuse("%s is the last scheduler of %s; join another first, or remove the region", removal.Name, region.Name)
	}
	if region.Founder == removal.Name {
		return refuse("%s has yet to start region %s; start it, or remove the region", removal.Name, region.Name)
	}
	if !removal.Force {
		return nil // it stays listed until its leader reports that it has left
	}
	return editRegion(d, region.Name, func(r *directorypb.Region) {
		r.Schedulers = slices.DeleteFunc(r.Schedulers, func(m *directorypb.Member) bool { return m.Name == removal.Name })
	})
}
