package rebuild

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/consensus/backup"
	"skerry.dev/skerry/region/consensus/federation"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/scheduler/state"
)

// clockSlack is how far this host's clock may be behind that of the gateway that took a backup.
const clockSlack = time.Minute

// Restore says what of a backup a stopped scheduler, or a new host, is to start with.
type Restore struct {
	// Dir is a scheduler's own, or a host's. If it has no scheduler, the host is new.
	Dir      string
	File     io.Reader
	AdminKey string
	// With neither of these, it is both. A new host always gets both, and needs Region
	// only if the backup has several.
	Region     string
	Federation bool
	// Force goes on although others of a group are running.
	Force bool
	// Caches are copies of the directory that have survived on other hosts.
	Caches []string

	// These are for a new host. It has the old one's address and every role, unless they are set.
	Address *ports.Address
	Roles   []identity.Role
}

// Plan checks all of the backup, and asks who else is left.
func (r Restore) Plan() (_ *Plan, err error) {
	p := newPlan()
	found := p.findScheduler(r.Dir)
	if found != nil && !errors.Is(found, fs.ErrNotExist) {
		return nil, found
	}
	summary, parts, err := backup.ReadParts(r.File, r.AdminKey, func(string) bool { return true })
	if err != nil {
		return nil, err
	}
	if p.now.Add(clockSlack).Before(summary.TakenAt) {
		return nil, fmt.Errorf("the backup is of %s, so this host's clock is behind; set it", summary.TakenAt.Format(time.RFC3339))
	}
	f := federation.NewStopped()
	if err := backup.Load(parts[backup.Federation], f); err != nil {
		return nil, err
	}
	// The place is written last, so a host without one may be from an attempt that was cut short.
	isNew := found != nil || p.self.Address == "" && f.Registry() != nil && join.Host(r.Dir).HasAuthority()
	if found == nil && f.Registry() != nil && !bytes.Equal(p.authority, fingerprintOf(f.Registry())) {
		return nil, fmt.Errorf("%s belongs to another deployment than the backup; move it away, or choose another --dir", r.Dir)
	}
	cache, err := p.newestCache(r.Caches)
	if err != nil {
		return nil, err
	}
	latest := f.Directory()
	if cache.GetVersion() > latest.Version {
		latest = cache
	}

	withRegion, withFederation := r.Region != "" || !r.Federation, r.Federation || r.Region == ""
	switch {
	case isNew:
		withRegion, withFederation, err = true, true, r.planHost(p, f, latest)
	case r.Address != nil || r.Roles != nil:
		err = fmt.Errorf("--address and --roles are for a new host, and %s has a scheduler", r.Dir)
	case r.Region != "" && r.Region != p.self.Region:
		err = fmt.Errorf("%s is a scheduler of region %s, and not of %s", p.self.Name, p.self.Region, r.Region)
	default:
		p.self.Address = cmp.Or(p.self.Address, latest.Scheduler(p.self.Name).GetAddress())
		if p.self.Address == "" {
			err = fmt.Errorf("the backup has no scheduler %s; issue credentials under the name of one that it has", p.self.Name)
		}
	}
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	if err := p.lock(); err != nil {
		return nil, err
	}

	if withRegion {
		record, members := state.New(), latest.Regions[p.self.Region].GetSchedulers()
		if parts[p.self.Region] == nil {
			return nil, fmt.Errorf("the backup does not have region %s; `skerry backup inspect` shows what it has", p.self.Region)
		}
		if err := cmp.Or(backup.Load(parts[p.self.Region], record), r.checkAlone(p, scheduler.RegionGroup, members)); err != nil {
			return nil, err
		}
		p.addRegion(record, members)
	}
	if withFederation {
		if err := r.checkAlone(p, scheduler.FederationGroup, latest.Voters); err != nil {
			return nil, err
		}
		if err := p.addFederation(f, latest.Voters, cache); err != nil {
			return nil, err
		}
		p.noteAccess(f)
	}
	return p, nil
}

// checkAlone also keeps a rehearsal from taking over the deployment that it has a backup of.
func (r Restore) checkAlone(p *Plan, kind scheduler.Group, members []*directorypb.Member) error {
	if names := p.answering(kind, members); len(names) > 0 && !r.Force {
		return fmt.Errorf("%s still runs on %s, which would lose all that is newer than the backup; "+
			"restore without --dir, use `skerry recover` there, or pass --force", p.nameOf(kind), strings.Join(names, ", "))
	}
	return nil
}

// noteAccess names the members, since one that has been removed since may be among them.
func (p *Plan) noteAccess(f federation.Stopped) {
	for _, name := range slices.Sorted(maps.Keys(f.Registry().GetMembers())) {
		if name != p.Scheduler && !slices.Contains(p.NewMembers, name) {
			p.Effects = append(p.Effects, api.Effect{
				Action: api.EffectNoted, Kind: "member", Name: name, Why: "it is let in; if it is dead or was removed since, remove it",
			})
		}
	}
}

func fingerprintOf(registry *joinpb.Registry) []byte {
	block, _ := pem.Decode(registry.Signer)
	if block == nil {
		return nil
	}
	sum := sha256.Sum256(block.Bytes)
	return sum[:]
}

// planHost has a new host take the place of the deployment's first, under its names, as far as
// those are still members. So a node finds its volumes, if they are put back.
func (r Restore) planHost(p *Plan, f federation.Stopped, d *directorypb.Directory) error {
	registry, host := f.Registry(), join.Host(r.Dir)
	if registry == nil {
		return fmt.Errorf("%s has no scheduler, and this deployment's credentials are issued by hand; issue them first with `skerry credentials issue`", r.Dir)
	}
	regions := slices.Sorted(maps.Keys(d.Regions))
	if r.Region == "" && len(regions) == 1 {
		r.Region = regions[0]
	}
	region := d.Regions[r.Region]
	if region == nil {
		return fmt.Errorf("say with --region which region this host is to be in: %s", strings.Join(regions, ", "))
	}
	founding := join.Founding{
		Region: region.Name, Position: geo.Point{Lat: region.Latitude, Lon: region.Longitude}, Roles: r.Roles,
		Names: map[identity.Role]string{}, Lifetime: time.Duration(registry.CertificateSeconds) * time.Second,
	}
	if r.Roles == nil {
		founding.Roles = join.Roles
	} else if !slices.Contains(r.Roles, identity.Scheduler) {
		return errors.New("--roles has to include the scheduler")
	}
	for _, role := range founding.Roles {
		m := &joinpb.Enrolled{Role: string(role), Region: region.Name, JoinedUnixMs: p.now.UnixMilli()}
		prefix := region.Name + "-" + m.Role
		if role == identity.Gateway {
			m.Region, prefix = "", m.Role
		}
		for _, old := range registry.Members {
			if old.Role == m.Role && old.Region == m.Region && len(old.FirstKey) == 0 && !d.Removed(old.Role, old.Region, old.Name) {
				m.Name = max(m.Name, old.Name)
			}
		}
		if m.Name == "" {
			m.Name = f.NewName(prefix)
		}
		f.Enrol(m)
		founding.Names[role], p.NewMembers = m.Name, append(p.NewMembers, m.Name)
	}
	p.Scheduler, p.authority = founding.Names[identity.Scheduler], fingerprintOf(registry)

	var err error
	if r.Address != nil {
		founding.Address = *r.Address
	} else if founding.Address, err = ports.Parse(d.Scheduler(p.Scheduler).GetAddress()); err != nil {
		return errors.New("say with --address where the other members reach this host")
	}
	p.self = &directorypb.Member{Name: p.Scheduler, Region: region.Name, Address: founding.Address.String()}
	if _, err := join.OpenVault(registry, r.AdminKey); err != nil {
		return err
	}
	if host.HasAuthority() {
		if authority, err := identity.OpenAuthority(host.AuthorityDir()); err != nil || !bytes.Equal(authority.SignerPEM, registry.Signer) {
			return fmt.Errorf("%s is not the backup's authority; move it away, or choose another --dir", host.AuthorityDir())
		}
	}
	p.equip = func() error {
		if _, err := host.RestoreAuthority(registry, r.AdminKey); err != nil {
			return err
		}
		_, err := host.Found(founding)
		return err
	}
	return nil
}
