package gateway

import (
	"net/http"
	"net/url"
	"strings"

	"skerry.dev/skerry/proto/api"
)

// hosts keeps a domain that is the sandboxes' own apart from the API's. It goes by each request's
// host and never by its connection's, since a browser uses one for all that a certificate names.
type hosts struct {
	// sandboxes is the domain as clients write it, or empty. The others have no port.
	sandboxes, suffix, api string
}

func newHosts(cfg Config) hosts {
	h := hosts{sandboxes: cfg.SandboxDomain, suffix: "." + Hostname(cfg.SandboxDomain)}
	if public, err := url.Parse(cfg.PublicURL); err == nil {
		h.api = Hostname(public.Host)
	}
	return h
}

// Hostname returns the name in HOST or HOST:PORT, in the form in which names are compared.
func Hostname(host string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
}

func (h hosts) check(r *http.Request) *api.Error {
	if h.sandboxes == "" {
		return nil
	}
	host := Hostname(r.Host)
	match, theirs := sandboxHost.FindStringSubmatch(strings.ToLower(r.Host)), strings.HasSuffix("."+host, h.suffix)
	switch {
	case match == nil && theirs && host != h.api:
		return api.Errorf(http.StatusNotFound, "this domain has only sandboxes' ports, as PORT-ID.%s", h.sandboxes)
	case match != nil && host != match[0]+h.suffix[1:] && !(target{port: match[1]}).isService():
		return api.Errorf(http.StatusNotFound, "sandboxes have a domain of their own: use %s%s", match[0], h.sandboxes)
	}
	return nil
}
