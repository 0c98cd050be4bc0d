package geo_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/geo/geotest"
)

func TestLocate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "city.mmdb")
	berlin := geo.Point{Lat: 52.5, Lon: 13.4}
	for _, kind := range []string{"GeoLite2-City", "GeoIP2-City", "DBIP-City-Lite"} {
		geotest.Write(t, path, kind, map[string]*geo.Point{
			"203.0.113.0/24": &berlin, "2001:db8::/32": &berlin, "198.51.100.0/24": nil,
		})
		database, err := geo.OpenDatabase(path)
		if err != nil {
			t.Fatal(err)
		}
		for addr, known := range map[string]bool{
			"203.0.113.1": true, "::ffff:203.0.113.1": true, "2001:db8::1": true, "198.51.100.1": false, "192.0.2.1": false,
		} {
			if point, ok := database.Locate(netip.MustParseAddr(addr)); ok != known || ok && point != berlin {
				t.Errorf("%s: %s gave %v, %v", kind, addr, point, ok)
			}
		}
	}
}

func TestUnusableFilesAreRefused(t *testing.T) {
	dir := t.TempDir()
	geotest.Write(t, dir+"/country", "GeoLite2-Country", map[string]*geo.Point{"203.0.113.0/24": nil})
	whole, _ := os.ReadFile(dir + "/country")
	for name, content := range map[string][]byte{"empty": nil, "cut": whole[:len(whole)/2]} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, cause := range map[string]string{
		"country": "no coordinates", "empty": "MaxMind", "cut": "MaxMind", "missing": "no such file", ".": "regular file",
	} {
		if _, err := geo.OpenDatabase(filepath.Join(dir, name)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gave %v, want %q", name, err, cause)
		}
	}
}
