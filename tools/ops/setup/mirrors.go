package setup

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"
)

// Mirrors are URLs. For the first four, "" leaves the choice to apt, pip or npm.
type Mirrors struct {
	Debian, DebianSecurity, PyPI, NPM string
	Firecracker, GeoIP                string
}

// parseHTTP accepts an absolute http or https URL. Spaces would add fields to a line of apt's sources.
func parseHTTP(text string) (_ *url.URL, ok bool) {
	u, err := url.Parse(text)
	if err != nil || strings.ContainsFunc(text, unicode.IsSpace) {
		return nil, false
	}
	return u, u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}

func (m Mirrors) check() error {
	var errs []error
	for _, mirror := range []struct {
		flag, url string
		// public ones are written into the image, where every sandbox can read them.
		optional, public bool
	}{
		{"debian", m.Debian, true, true}, {"debian-security", m.DebianSecurity, true, true},
		{"pypi", m.PyPI, true, false}, {"npm", m.NPM, true, false},
		{"firecracker", m.Firecracker, false, false}, {"geoip", m.GeoIP, false, false},
	} {
		if mirror.url == "" && mirror.optional {
			continue
		}
		u, ok := parseHTTP(mirror.url)
		switch {
		case !ok:
			errs = append(errs, fmt.Errorf("--%s-mirror must be an http or https URL", mirror.flag))
		case mirror.public && u.User != nil:
			errs = append(errs,
				fmt.Errorf("--%s-mirror cannot have a login, since sandboxes could read it in /etc/apt", mirror.flag))
		}
	}
	if m.DebianSecurity != "" && m.Debian == "" {
		errs = append(errs, errors.New("--debian-security-mirror needs --debian-mirror"))
	}
	return errors.Join(errs...)
}
