package sim

import (
	"fmt"
	"path/filepath"

	"skerry.dev/skerry/region/membership/identity"
)

// Keys are a deployment's credentials. Runs share them, since they are slow to make.
type Keys struct {
	dir   string
	admin string
}

// NewKeys makes them in dir.
func NewKeys(dir string) (*Keys, error) {
	authority, err := identity.OpenAuthority(filepath.Join(dir, "authority"))
	if err != nil {
		return nil, err
	}
	keys := &Keys{dir: dir}
	for _, id := range memberIDs() {
		if err := authority.Issue(id, filepath.Join(dir, id.Name)); err != nil {
			return nil, err
		}
	}
	keys.admin, err = authority.AdminKey()
	return keys, err
}

func (k *Keys) credentials(id identity.ID) (*identity.Credentials, error) {
	return identity.Load(filepath.Join(k.dir, id.Name), id.Role)
}

// memberIDs returns those of the processes that run the real code.
func memberIDs() (ids []identity.ID) {
	for _, at := range sites {
		ids = append(ids, gatewayID(at))
		for i := range schedulersPerRegion {
			ids = append(ids, schedulerID(at, i))
		}
	}
	return ids
}

func gatewayID(at site) identity.ID {
	return identity.ID{Role: identity.Gateway, Name: "gateway-" + at.name}
}

func schedulerID(at site, i int) identity.ID {
	return identity.ID{Role: identity.Scheduler, Region: at.name, Name: fmt.Sprint(at.name, "-s", i+1)}
}
