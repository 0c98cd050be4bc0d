// Package geotest writes small GeoIP databases for tests.
package geotest

import (
	"bytes"
	"net"
	"testing"

	"github.com/google/renameio/v2"
	"github.com/maxmind/mmdbwriter"
	"github.com/maxmind/mmdbwriter/mmdbtype"

	"skerry.dev/skerry/geo"
)

// Write replaces the file at path with a database of the given type. A network
// whose point is nil is listed without coordinates.
func Write(t testing.TB, path, kind string, networks map[string]*geo.Point) {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	tree, err := mmdbwriter.New(mmdbwriter.Options{DatabaseType: kind, IncludeReservedNetworks: true})
	check(err)
	for cidr, point := range networks {
		_, network, err := net.ParseCIDR(cidr)
		check(err)
		record := mmdbtype.Map{"country": mmdbtype.Map{"iso_code": mmdbtype.String("ZZ")}}
		if point != nil {
			record["location"] = mmdbtype.Map{"latitude": mmdbtype.Float64(point.Lat), "longitude": mmdbtype.Float64(point.Lon)}
		}
		check(tree.Insert(network, record))
	}
	var data bytes.Buffer
	_, err = tree.WriteTo(&data)
	check(err)
	check(renameio.WriteFile(path, data.Bytes(), 0o600))
}
