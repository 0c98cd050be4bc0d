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
	// Region and Federation choose groups. With neither, both are restored. A new host always
	// gets both, and needs Region only if the backup has several regions.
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
func (r Restore) Plan() (*Plan, error) {
	p := newPlan()
	err := p.findScheduler(r.Dir)
	hasScheduler := err == nil
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	src, err := r.readBackup(p.now)
	if err != nil {
		return nil, err
	}
	registry := src.federation.Registry()
	if hasScheduler && registry != nil && !bytes.Equal(p.authority, fingerprintOf(registry)) {
		return nil, fmt.Errorf("%s belongs to another deployment than the backup; move it away, or choose another --dir",
			r.Dir)
	}
	src.cache, err = p.newestCache(r.Caches)
	if err != nil {
		return nil, err
	}
	src.latest = src.federation.Directory()
	if src.cache.GetVersion() > src.latest.Version {
		src.latest = src.cache
	}

	// A host's address is written last, so a host without one may be from an attempt that was cut short.
	halfMade := hasScheduler && p.self.Address == "" && registry != nil && join.Host(r.Dir).HasAuthority()
	isNew := !hasScheduler || halfMade
	if isNew {
		err = r.planNewHost(p, src)
	} else {
		err = r.planExistingHost(p, src)
	}
	if err != nil {
		return nil, err
	}
	if err := r.addGroups(p, src, isNew); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// A source is what a restore has to go by.
type source struct {
	parts      map[string][]byte // of the backup, by name
	federation federation.Stopped
	// cache is the newest surviving copy of the directory, or nil. latest is the newer of that and the backup's.
	cache, latest *directorypb.Directory
}

func (r Restore) readBackup(now time.Time) (*source, error) {
	summary, parts, err := backup.ReadParts(r.File, r.AdminKey, func(string) bool { return true })
	if err != nil {
		return nil, err
	}
	if now.Add(clockSlack).Before(summary.TakenAt) {
		return nil, fmt.Errorf("the backup is of %s, so this host's clock is behind; set it",
			summary.TakenAt.Format(time.RFC3339))
	}
	src := &source{parts: parts, federation: federation.NewStopped()}
	if err := backup.Load(parts[backup.Federation], src.federation); err != nil {
		return nil, err
	}
	return src, nil
}

func (r Restore) planExistingHost(p *Plan, src *source) error {
	if r.Address != nil || r.Roles != nil {
		return fmt.Errorf("--address and --roles are for a new host, and %s has a scheduler", r.Dir)
	}
	if r.Region != "" && r.Region != p.self.Region {
		return fmt.Errorf("%s is a scheduler of region %s, and not of %s", p.self.Name, p.self.Region, r.Region)
	}
	p.self.Address = cmp.Or(p.self.Address, src.latest.Scheduler(p.self.Name).GetAddress())
	if p.self.Address == "" {
		return fmt.Errorf("the backup has no scheduler %s; issue credentials under the name of one that it has", p.self.Name)
	}
	return nil
}

// addGroups locks the scheduler's logs, and adds each group that is to be restored.
func (r Restore) addGroups(p *Plan, src *source, isNew bool) error {
	if err := p.lock(); err != nil {
		return err
	}
	both := isNew || (r.Region == "" && !r.Federation)
	if both || r.Region != "" {
		if err := r.addRegion(p, src); err != nil {
			return err
		}
	}
	if both || r.Federation {
		return r.addFederation(p, src)
	}
	return nil
}

func (r Restore) addRegion(p *Plan, src *source) error {
	region := p.self.Region
	if src.parts[region] == nil {
		return fmt.Errorf("the backup does not have region %s; `skerry backup inspect` shows what it has", region)
	}
	record := state.New()
	if err := backup.Load(src.parts[region], record); err != nil {
		return err
	}
	members := src.latest.Regions[region].GetSchedulers()
	if err := r.checkAlone(p, scheduler.RegionGroup, members); err != nil {
		return err
	}
	p.addRegion(record, members)
	return nil
}

func (r Restore) addFederation(p *Plan, src *source) error {
	if err := r.checkAlone(p, scheduler.FederationGroup, src.latest.Voters); err != nil {
		return err
	}
	if err := p.addFederation(src.federation, src.latest.Voters, src.cache); err != nil {
		return err
	}
	p.noteAccess(src.federation)
	return nil
}

// checkAlone refuses while another member of the group runs. That also keeps a rehearsal from taking
// over the deployment that it has a backup of.
func (r Restore) checkAlone(p *Plan, kind scheduler.Group, members []*directorypb.Member) error {
	if names := p.answering(kind, members); len(names) > 0 && !r.Force {
		return fmt.Errorf("%s still runs on %s, which would lose all that is newer than the backup; "+
			"restore without --dir, use `skerry recover` there, or pass --force", p.nameOf(kind), strings.Join(names, ", "))
	}
	return nil
}

// noteAccess lists the members that the restore lets in, since some may have been removed after the backup.
func (p *Plan) noteAccess(f federation.Stopped) {
	for _, name := range slices.Sorted(maps.Keys(f.Registry().GetMembers())) {
		if name != p.Scheduler && !slices.Contains(p.NewMembers, name) {
			p.Effects = append(p.Effects, api.Effect{
				Action: api.EffectNoted,
				Kind:   "member",
				Name:   name,
				Why:    "it is let in; if it is dead or was removed since, remove it",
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

// planNewHost has a new host take the place of the deployment's first, under that host's member names where
// those are still members. So a node finds its volumes, if they are put back.
func (r Restore) planNewHost(p *Plan, src *source) error {
	registry := src.federation.Registry()
	if registry == nil {
		return fmt.Errorf("%s has no scheduler, and this deployment's credentials are issued by hand; "+
			"issue them first with `skerry credentials issue`", r.Dir)
	}
	region, err := r.chooseRegion(src.latest)
	if err != nil {
		return err
	}
	roles := r.Roles
	if roles == nil {
		roles = join.Roles
	}
	if !slices.Contains(roles, identity.Scheduler) {
		return errors.New("--roles has to include the scheduler")
	}
	names := map[identity.Role]string{}
	for _, role := range roles {
		names[role] = src.enrol(role, region.Name, p.now)
		p.NewMembers = append(p.NewMembers, names[role])
	}
	p.Scheduler = names[identity.Scheduler]
	p.authority = fingerprintOf(registry)
	address, err := r.chooseAddress(src.latest.Scheduler(p.Scheduler))
	if err != nil {
		return err
	}
	p.self = &directorypb.Member{Name: p.Scheduler, Region: region.Name, Address: address.String()}

	if _, err := join.OpenVault(registry, r.AdminKey); err != nil {
		return err
	}
	host := join.Host(r.Dir)
	if err := checkAuthority(host, registry); err != nil {
		return err
	}
	p.setUpHost = func() error {
		if _, err := host.RestoreAuthority(registry, r.AdminKey); err != nil {
			return err
		}
		_, err := host.Found(join.Founding{
			Region:   region.Name,
			Position: geo.Point{Lat: region.Latitude, Lon: region.Longitude},
			Address:  address,
			Roles:    roles,
			Names:    names,
			Lifetime: time.Duration(registry.CertificateSeconds) * time.Second,
		})
		return err
	}
	return nil
}

func (r Restore) chooseRegion(d *directorypb.Directory) (*directorypb.Region, error) {
	names := slices.Sorted(maps.Keys(d.Regions))
	name := r.Region
	if name == "" && len(names) == 1 {
		name = names[0]
	}
	region := d.Regions[name]
	if region == nil {
		return nil, fmt.Errorf("say with --region which region this host is to be in: %s", strings.Join(names, ", "))
	}
	return region, nil
}

// chooseAddress falls back on the address of the scheduler that the host replaces, which may be nil.
func (r Restore) chooseAddress(replaced *directorypb.Member) (ports.Address, error) {
	if r.Address != nil {
		return *r.Address, nil
	}
	address, err := ports.Parse(replaced.GetAddress())
	if err != nil {
		return address, errors.New("say with --address where the other members reach this host")
	}
	return address, nil
}

// enrol adds a new host's role to the restored federation, and returns its member name.
func (s *source) enrol(role identity.Role, region string, now time.Time) string {
	m := &joinpb.Enrolled{Role: string(role), Region: region, JoinedUnixMs: now.UnixMilli()}
	prefix := region + "-" + m.Role
	if role == identity.Gateway { // it belongs to no region
		m.Region = ""
		prefix = m.Role
	}
	for _, old := range s.federation.Registry().Members {
		isFounder := len(old.FirstKey) == 0 // only a member that joined has sent a key
		samePlace := old.Role == m.Role && old.Region == m.Region
		if isFounder && samePlace && !s.latest.Removed(old.Role, old.Region, old.Name) {
			m.Name = max(m.Name, old.Name)
		}
	}
	if m.Name == "" {
		m.Name = s.federation.NewName(prefix)
	}
	s.federation.Enrol(m)
	return m.Name
}

// checkAuthority refuses a host that has another certificate authority than the backup's.
func checkAuthority(host join.Host, registry *joinpb.Registry) error {
	if !host.HasAuthority() {
		return nil
	}
	authority, err := identity.OpenAuthority(host.AuthorityDir())
	if err != nil || !bytes.Equal(authority.SignerPEM, registry.Signer) {
		return fmt.Errorf("%s is not the backup's authority; move it away, or choose another --dir", host.AuthorityDir())
	}
	return nil
}
