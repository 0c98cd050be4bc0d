package clientinfo

import (
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/geo/geotest"
)

func TestLocate(t *testing.T) {
	own := geo.Point{Lat: 1, Lon: 1}
	berlin := geo.Point{Lat: 52.5, Lon: 13.4}
	lima := geo.Point{Lat: -12, Lon: -77}
	path := filepath.Join(t.TempDir(), "city.mmdb")
	geotest.Write(t, path, "GeoLite2-City", map[string]*geo.Point{
		"203.0.113.0/24": &berlin, "198.51.100.0/24": &lima, "192.0.2.0/24": nil, "2001:db8::/32": &lima,
	})
	database, err := geo.OpenDatabase(path)
	if err != nil {
		t.Fatal(err)
	}
	l := Locator{Database: database, Fallback: own, Proxies: TrustedProxies{netip.MustParsePrefix("10.1.0.0/16")}}
	for name, c := range map[string]struct {
		peer, header, value string
		want                geo.Point
	}{
		"the peer":                         {"203.0.113.1", "Accept", "", berlin},
		"the header beats the database":    {"203.0.113.1", "Skerry-Location", "-12,-77", lima},
		"no coordinates":                   {"192.0.2.1", "Accept", "", own},
		"a trusted proxy":                  {"10.1.0.1", "X-Forwarded-For", "203.0.113.1", berlin},
		"a chain of trusted proxies":       {"10.1.0.1", "X-Forwarded-For", "203.0.113.1, 10.1.0.2", berlin},
		"a client that adds a hop":         {"10.1.0.1", "X-Forwarded-For", "198.51.100.1, 203.0.113.1", berlin},
		"an address with a port":           {"10.1.0.1", "X-Forwarded-For", "203.0.113.1:50123", berlin},
		"a chain with ports":               {"10.1.0.1", "X-Forwarded-For", "x, 203.0.113.1:5012,10.1.0.2:443", berlin},
		"IPv6":                             {"10.1.0.1", "X-Forwarded-For", "2001:db8::1", lima},
		"IPv6 in brackets":                 {"10.1.0.1", "X-Forwarded-For", "[2001:db8::1]", lima},
		"IPv6 with a port":                 {"10.1.0.1", "X-Forwarded-For", "[2001:db8::1]:50123", lima},
		"X-Real-IP with a port":            {"10.1.0.1", "X-Real-IP", "203.0.113.1:50123", berlin},
		"a proxy that sends nonsense":      {"10.1.0.1", "X-Forwarded-For", "unknown", own},
		"X-Real-IP from a trusted proxy":   {"10.1.0.1", "X-Real-IP", "203.0.113.1", berlin},
		"X-Real-IP from anyone else":       {"198.51.100.1", "X-Real-IP", "203.0.113.1", lima},
		"an untrusted peer":                {"198.51.100.1", "X-Forwarded-For", "203.0.113.1", lima},
		"a private peer is not trusted":    {"10.2.0.1", "X-Forwarded-For", "203.0.113.1", own},
		"a peer on loopback is not either": {"127.0.0.1", "X-Forwarded-For", "203.0.113.1", own},
	} {
		r := httptest.NewRequest("GET", "/", nil)
		r.RemoteAddr = c.peer + ":1234"
		r.Header.Set(c.header, c.value)
		if got, err := l.Locate(r); err != nil || got != c.want {
			t.Errorf("%s: got %v, %v; want %v", name, got, err, c.want)
		}
	}
}
