// Package identitytest gives tests credentials and addresses for processes.
package identitytest

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"

	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
)

// An Issuer issues the credentials of one deployment.
type Issuer func(role identity.Role, region, name string) *identity.Credentials

// NewIssuer makes a deployment that lasts as long as the test.
func NewIssuer(t testing.TB) Issuer {
	authority, err := identity.OpenAuthority(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return func(role identity.Role, region, name string) *identity.Credentials {
		creds, err := authority.Credentials(identity.ID{Role: role, Region: region, Name: name}, t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		return creds
	}
}

// Address returns a loopback host of its own, on which a process can have its
// consecutive ports, and have them again after a restart.
func Address(t testing.TB) ports.Address {
	for range 100 {
		host := netip.AddrFrom4([4]byte{127, byte(1 + rand.N(250)), byte(rand.N(250)), byte(1 + rand.N(250))})
		address := ports.Address{Host: host.String(), Port: 20000 + rand.N(10000)}
		if l, err := net.Listen("tcp", address.String()); err == nil {
			l.Close()
			return address
		}
	}
	t.Fatal("no loopback address is free")
	return ports.Address{}
}
