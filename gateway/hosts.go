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
	// These are as clients write them, or empty. The API is at https://api.APIDOMAIN.
	sandboxes, domain, apiDomain string
	// These have no port.
	suffix, api string
}

func newHosts(cfg Config) hosts {
	h := hosts{sandboxes: cfg.SandboxDomain, domain: cfg.Domain, suffix: "." + Hostname(cfg.SandboxDomain)}
	if public, err := url.Parse(cfg.PublicURL); err == nil {
		h.api = Hostname(public.Host)
	}
	if domain, ok := strings.CutPrefix(strings.ToLower(cfg.PublicURL), "https://api."); ok {
		h.apiDomain, _, _ = strings.Cut(domain, "/")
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
	case host == "api"+h.suffix && strings.HasPrefix(r.URL.Path, "/volumecontent/"): // see volumeDomain
		return nil
	case match == nil && theirs && host != h.api:
		return api.Errorf(http.StatusNotFound, "this domain has only sandboxes' ports, as PORT-ID.%s", h.sandboxes)
	case match != nil && host != match[0]+h.suffix[1:] && !(target{port: match[1]}).isService():
		return api.Errorf(http.StatusNotFound, "sandboxes have a domain of their own: use %s%s", match[0], h.sandboxes)
	}
	return nil
}
