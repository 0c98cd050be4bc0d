package join

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
)

// How long a member's certificate lasts.
const (
	DefaultLifetime = 90 * 24 * time.Hour
	MinLifetime     = 10 * time.Second
	MaxLifetime     = 5 * 365 * 24 * time.Hour
)

const foundingFile = "founding"

// A Founding describes a deployment's first host.
type Founding struct {
	Region   string
	Position geo.Point
	// Address is the first of the host's ports.
	Address ports.Address
	// Roles has to include the scheduler.
	Roles []identity.Role
	// Names need not have every role.
	Names map[identity.Role]string
	// Lifetime is DefaultLifetime if zero.
	Lifetime time.Duration
}

// Found makes a deployment, with the host's authority if it has one, and returns its members.
// It leaves their other state alone. So it also turns a server whose credentials were issued by
// hand into one that others can join.
func (h Host) Found(f Founding) ([]identity.ID, error) {
	f.Lifetime = cmp.Or(f.Lifetime, DefaultLifetime)
	if err := f.check(); err != nil {
		return nil, err
	}
	members, err := h.founders(f)
	if err != nil {
		return nil, err
	}
	if err := h.prepare(); err != nil {
		return nil, err
	}
	authority, err := identity.OpenAuthority(h.AuthorityDir())
	if err != nil {
		return nil, err
	}
	registry, err := newRegistry(authority, f)
	if err != nil {
		return nil, err
	}
	places := map[identity.Role]*joinpb.Place{}
	for _, id := range members {
		files, err := authority.NewCredentialFiles(id, f.Lifetime)
		if err != nil {
			return nil, err
		}
		if err := files.Write(identity.Dir(h.Dir(id.Role))); err != nil {
			return nil, err
		}
		registry.Members[id.Name] = &joinpb.Enrolled{
			Role: string(id.Role), Region: id.Region, Name: id.Name, JoinedUnixMs: time.Now().UnixMilli(),
		}
		places[id.Role] = &joinpb.Place{
			Address: addressOf(id.Role, f.Address), Latitude: f.Position.Lat, Longitude: f.Position.Lon, Relocate: true,
		}
	}
	if err := stored.Write(filepath.Join(h.Dir(identity.Scheduler), foundingFile), registry); err != nil {
		return nil, err
	}
	return members, h.writePlaces(places)
}

func (f Founding) check() error {
	if err := ids.CheckRegion(f.Region); err != nil {
		return err
	}
	if !slices.Contains(f.Roles, identity.Scheduler) {
		return errors.New("the first host has to have a scheduler")
	}
	if f.Lifetime < MinLifetime || f.Lifetime > MaxLifetime {
		return fmt.Errorf("a certificate's lifetime must be from %s to %s", MinLifetime, MaxLifetime)
	}
	return nil
}

// founders names the first members. It fails if a role's directory has another member's credentials.
func (h Host) founders(f Founding) (members []identity.ID, _ error) {
	for _, role := range f.Roles {
		id := identity.ID{Role: role, Region: f.Region, Name: fmt.Sprintf("%s-%s-1", f.Region, role)}
		if role == identity.Gateway {
			id = identity.ID{Role: role, Name: "gateway"}
		}
		id.Name = cmp.Or(f.Names[role], id.Name)
		old, err := identity.Load(identity.Dir(h.Dir(role)), role)
		if err == nil && (old.ID != id || !h.HasAuthority()) {
			return nil, fmt.Errorf("%s holds %s of region %q; use that region, or another directory",
				h.Dir(role), old.Name, old.Region)
		}
		members = append(members, id)
	}
	return members, nil
}

// prepare makes the host's directory. Each role may be a user of its own, who has to pass through it.
func (h Host) prepare() error { return os.MkdirAll(string(h), 0o755) }

// writePlaces writes the scheduler's place last, so that a founding that was cut short is repeated.
func (h Host) writePlaces(places map[identity.Role]*joinpb.Place) error {
	if err := h.addOwnSeed(places); err != nil {
		return err
	}
	for _, role := range []identity.Role{identity.Gateway, identity.Node, identity.Scheduler} {
		if places[role] != nil {
			if err := writePlace(h.Dir(role), places[role]); err != nil {
				return err
			}
		}
	}
	return nil
}

func newRegistry(authority *identity.Authority, f Founding) (*joinpb.Registry, error) {
	adminKey, err := authority.AdminKey()
	if err != nil {
		return nil, err
	}
	vault, err := seal([]byte(adminKey), forVault, &joinpb.Files{Files: authority.Vault})
	return &joinpb.Registry{
		Format:             joinpb.Format,
		Signer:             authority.SignerPEM,
		Vault:              vault,
		CertificateSeconds: int64(f.Lifetime.Seconds()),
		Members:            map[string]*joinpb.Enrolled{},
		Sites: map[string]*joinpb.Site{
			f.Region: {Region: f.Region, Latitude: f.Position.Lat, Longitude: f.Position.Lon},
		},
	}, err
}

// ReadFounding reads the registry that a scheduler is to start the federation with. Only the first
// scheduler has one, and only until the federation has stored it.
func ReadFounding(dir string) (_ *joinpb.Registry, found bool, _ error) {
	registry := &joinpb.Registry{}
	err := stored.Read(filepath.Join(dir, foundingFile), registry, joinpb.Format)
	if errors.Is(err, os.ErrNotExist) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	return registry, true, nil
}

// RemoveFounding keeps a scheduler that loses its logs from starting a second federation.
func RemoveFounding(dir string) error {
	if err := os.Remove(filepath.Join(dir, foundingFile)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}
