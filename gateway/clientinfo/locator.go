// Package clientinfo says where a request comes from: its client's address behind trusted
// proxies, and that client's place on the globe.
package clientinfo

import (
	"net/http"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
)

// A Locator is safe for concurrent use.
type Locator struct {
	// Database may be nil.
	Database *geo.Database
	// Fallback stands in for a client that cannot be located.
	Fallback geo.Point
	Proxies  TrustedProxies
}

// Locate returns the position that a request states, or else that of its address.
func (l *Locator) Locate(r *http.Request) (geo.Point, error) {
	if text := r.Header.Get(api.HeaderLocation); text != "" {
		point, err := geo.ParsePoint(text)
		if err != nil {
			return point, api.Errorf(http.StatusBadRequest, "%s: %v", api.HeaderLocation, err)
		}
		return point, nil
	}
	if l.Database == nil {
		return l.Fallback, nil
	}
	if addr := l.Proxies.clientOf(r); addr.IsValid() {
		if point, ok := l.Database.Locate(addr); ok {
			return point, nil
		}
	}
	return l.Fallback, nil
}

// ClientIP returns the client's address, or "" if it is not known.
func (l *Locator) ClientIP(r *http.Request) string {
	if addr := l.Proxies.clientOf(r); addr.IsValid() {
		return addr.String()
	}
	return ""
}
