package join

import (
	"os"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
)

// The fixture is a host after `skerry init`. Its registry is what the federation then keeps.
func TestFixtures(t *testing.T) {
	storedtest.Each(t, "first-host", joinpb.Format, func(t *testing.T, dir string) {
		_, err := Host(dir).Found(Founding{
			Region: "sjc", Position: geo.Point{Lat: 37.36, Lon: -121.93}, Address: ports.Address{Host: "127.0.0.1", Port: 7400},
			Roles: []identity.Role{identity.Scheduler},
		})
		storedtest.Check(t, err)
	}, func(t *testing.T, dir string) {
		own := Host(dir).Dir(identity.Scheduler)
		place, _, err := ReadPlace(own)
		storedtest.Check(t, err)
		storedtest.Equal(t, []any{place.GetAddress(), place.GetLatitude(), place.GetLongitude()},
			"[127.0.0.1:7400 37.36 -121.93]")
		registry, _, err := ReadFounding(own)
		storedtest.Check(t, err)
		storedtest.Equal(t, []any{len(registry.Members), registry.Members["sjc-scheduler-1"].GetRegion()}, "[1 sjc]")
		_, err = identity.ParseSigner(registry.Signer)
		storedtest.Check(t, err)

		authority, err := identity.OpenAuthority(Host(dir).AuthorityDir())
		storedtest.Check(t, err)
		adminKey, err := authority.AdminKey()
		storedtest.Check(t, err)
		vault, err := OpenVault(registry, adminKey)
		storedtest.Check(t, err)
		tokenKey, err := os.ReadFile(filepath.Join(Host(dir).AuthorityDir(), "token.key"))
		storedtest.Check(t, err)
		storedtest.Equal(t, vault["token.key"], tokenKey)

		storedtest.Edit(t, filepath.Join(own, placeFile), storedtest.LaterMessage)
		storedtest.Edit(t, filepath.Join(own, foundingFile), storedtest.LaterMessage)
		storedtest.Refused(t, dir, filepath.Join(own, placeFile), func() error { _, _, err := ReadPlace(own); return err })
		storedtest.Refused(t, dir, filepath.Join(own, foundingFile), func() error {
			_, _, err := ReadFounding(own)
			return err
		})
	})
}
