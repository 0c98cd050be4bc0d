// Package join makes processes members of a deployment. The first host founds the deployment.
// The others join with a token, which the federation accepts for a short time. Each member then
// renews its certificate, until it is removed.
package join

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
)

const (
	// DefaultPort is the first of a scheduler's ports. A node's ports follow the scheduler's.
	DefaultPort = 7400

	authorityDir = "authority"
	placeFile    = "place" // written last, so it says that the rest is there
)

// Roles are all that a host can have, in the order that they are listed in.
var Roles = []identity.Role{identity.Gateway, identity.Scheduler, identity.Node}

// A Host is the path of a directory that has a subdirectory for each of the host's roles.
type Host string

// Dir returns a role's directory.
func (h Host) Dir(role identity.Role) string { return filepath.Join(string(h), string(role)) }

// AuthorityDir returns the authority's directory, which only the founding host has.
func (h Host) AuthorityDir() string { return filepath.Join(string(h), authorityDir) }

// HasAuthority reports whether AuthorityDir exists.
func (h Host) HasAuthority() bool {
	_, err := os.Stat(h.AuthorityDir())
	return err == nil
}

// Places returns the place of each role that the host has: its address, position and seeds.
func (h Host) Places() (map[identity.Role]*joinpb.Place, error) {
	places := map[identity.Role]*joinpb.Place{}
	for _, role := range Roles {
		place, found, err := ReadPlace(h.Dir(role))
		if err != nil {
			return nil, err
		}
		if found {
			places[role] = place
		}
	}
	return places, nil
}

// ReadPlace reads a process's place. One whose credentials were issued by hand has none.
func ReadPlace(dir string) (_ *joinpb.Place, found bool, _ error) {
	place := &joinpb.Place{}
	err := stored.Read(filepath.Join(dir, placeFile), place, joinpb.Format)
	if errors.Is(err, os.ErrNotExist) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	return place, true, nil
}

func writePlace(dir string, place *joinpb.Place) error {
	place.Format = joinpb.Format
	if err := stored.Write(filepath.Join(dir, placeFile), place); err != nil {
		return err
	}
	return errors.Join(stored.Sync(dir), keepOwner(dir, placeFile))
}

// Seeds returns the schedulers that a process asks first.
func Seeds(place *joinpb.Place) (members []*directorypb.Member) {
	for _, seed := range place.GetSeeds() {
		members = append(members, &directorypb.Member{Name: seed.Name, Address: seed.Address})
	}
	return members
}

// addressOf returns where a role listens on a host whose ports start at first.
func addressOf(role identity.Role, first ports.Address) string {
	switch role {
	case identity.Scheduler:
		return first.String()
	case identity.Node:
		return ports.Address{Host: first.Host, Port: first.Port + ports.Span}.String()
	}
	return ""
}

// Move gives the host's roles another address, or position, for their next start. It
// leaves what is nil as it is.
func (h Host) Move(first *ports.Address, position *geo.Point) error {
	places, err := h.Places()
	if err != nil {
		return err
	}
	if first == nil && position == nil {
		return nil
	}
	for role, place := range places {
		if position != nil {
			place.Latitude, place.Longitude = position.Lat, position.Lon
			place.Relocate = true
		}
		if first != nil {
			place.Address = addressOf(role, *first)
		}
	}
	if err := h.addOwnSeed(places); err != nil {
		return err
	}
	for role, place := range places {
		if err := writePlace(h.Dir(role), place); err != nil {
			return fmt.Errorf("saving the %s's address: %w", role, err)
		}
	}
	return nil
}

// addOwnSeed makes the host's own scheduler, if it has one, a seed of its other roles.
func (h Host) addOwnSeed(places map[identity.Role]*joinpb.Place) error {
	if places[identity.Scheduler] == nil {
		return nil
	}
	creds, err := identity.Load(identity.Dir(h.Dir(identity.Scheduler)), identity.Scheduler)
	if err != nil {
		return err
	}
	own := &joinpb.Seed{Name: creds.Name, Address: places[identity.Scheduler].Address}
	for _, place := range places {
		seeds := []*joinpb.Seed{own}
		for _, seed := range place.Seeds {
			if seed.Name != own.Name {
				seeds = append(seeds, seed)
			}
		}
		place.Seeds = seeds
	}
	return nil
}
