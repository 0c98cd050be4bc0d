package registry

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// A Mirror is an operator's copy of a registry.
type Mirror struct {
	// Of is the registry that it stands in for.
	Of name.Registry
	// URL's path, if it has one, goes before the names of repositories.
	URL *url.URL
}

// ParseMirror reads [REGISTRY=]URL. The registry is Docker Hub if it is left out.
func ParseMirror(text string) (Mirror, error) {
	of, address, ok := strings.Cut(text, "=")
	if !ok {
		of, address = "", text
	}
	registry, err := name.NewRegistry(strings.ToLower(strings.TrimSpace(of)))
	if err != nil {
		return Mirror{}, fmt.Errorf("%q is not a registry's host", of)
	}
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return Mirror{}, errors.New("give an http:// or https:// URL, perhaps after REGISTRY=")
	}
	if u.User != nil {
		return Mirror{}, errors.New("a mirror takes no password, since every tenant can read what it has")
	}
	u.Host = strings.ToLower(u.Host)
	// People copy the address of the registry's API.
	u.Path = strings.TrimPrefix(path.Clean("/"+u.Path)+"/", "/v2/")
	u.Path = strings.TrimSuffix(path.Clean("/"+u.Path), "/")
	m := Mirror{Of: registry, URL: u}
	if _, err := m.repository("library/any"); err != nil {
		return Mirror{}, fmt.Errorf("%q cannot be the start of a repository's name", u.Host+u.Path)
	}
	return m, nil
}

func (m Mirror) String() string { return m.Of.Name() + "=" + m.URL.String() }

// repository returns the mirror's copy of one of the registry's.
func (m Mirror) repository(original string) (name.Repository, error) {
	var options []name.Option
	if m.URL.Scheme == "http" {
		options = append(options, name.Insecure)
	}
	// The host is set afterwards, since one without a dot or a port would pass for a part of the name.
	repository, err := name.NewRepository("x.invalid"+m.URL.Path+"/"+original, options...)
	if err != nil {
		return name.Repository{}, err
	}
	repository.Registry, err = name.NewRegistry(m.URL.Host, options...)
	return repository, err
}

// A mirrorTransport opens the mirror's own address and no other. So if the mirror passes a redirect
// on, that reaches only what the tenant could.
type mirrorTransport struct {
	mirror         *url.URL
	direct, tenant http.RoundTripper
}

func (t mirrorTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Host != t.mirror.Host {
		return t.tenant.RoundTrip(r)
	}
	r = r.Clone(r.Context())
	r.URL.Scheme = t.mirror.Scheme // the library would try both at a private address
	return t.direct.RoundTrip(r)
}
