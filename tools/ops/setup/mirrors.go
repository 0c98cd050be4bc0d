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
		u, err := url.Parse(mirror.url)
		switch {
		case mirror.url == "" && mirror.optional:
		case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.ContainsFunc(mirror.url, unicode.IsSpace):
			errs = append(errs, fmt.Errorf("--%s-mirror must be an http or https URL", mirror.flag))
		case mirror.public && u.User != nil:
			errs = append(errs, fmt.Errorf("--%s-mirror cannot have a login, since sandboxes could read it in /etc/apt", mirror.flag))
		}
	}
	if m.DebianSecurity != "" && m.Debian == "" {
		errs = append(errs, errors.New("--debian-security-mirror needs --debian-mirror"))
	}
	return errors.Join(errs...)
}
