package hostnames

import (
	"net/http"
	"net/url"
	"strings"

	"skerry.dev/skerry/proto/api"
)

// Config has a gateway's names, as gateway.Config describes them. Each may be empty.
type Config struct {
	PublicURL     string
	Domain        string
	SandboxDomain string
}

// Hosts keeps the sandboxes' own domain apart from the API's. It goes by each request's host
// and never by its connection's, since a browser uses one for all that a certificate names.
type Hosts struct {
	// These are as clients write them, or empty. The API is at https://api.APIDOMAIN.
	sandboxes, domain, apiDomain string
	// These have no port.
	suffix, api string
}

// New returns the Hosts of a gateway.
func New(cfg Config) Hosts {
	h := Hosts{sandboxes: cfg.SandboxDomain, domain: cfg.Domain, suffix: "." + Hostname(cfg.SandboxDomain)}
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

// Check refuses a request for the API under the sandboxes' domain, and one for a sandbox's own
// port under any other.
func (h Hosts) Check(r *http.Request) *api.Error {
	if h.sandboxes == "" {
		return nil
	}
	host := Hostname(r.Host)
	if host == "api"+h.suffix && strings.HasPrefix(r.URL.Path, "/volumecontent/") { // see VolumeDomain
		return nil
	}
	match := matchHost(r)
	if match == nil {
		if strings.HasSuffix("."+host, h.suffix) && host != h.api {
			return api.Errorf(http.StatusNotFound,
				"this domain has only sandboxes' ports, as PORT-ID.%s; a sandbox's name does not stand for its ID here",
				h.sandboxes)
		}
		return nil
	}
	label := match[0] // with its dot
	target := Target{Port: match[1]}
	if host != label+h.suffix[1:] && !target.IsService() {
		return api.Errorf(http.StatusNotFound, "sandboxes have a domain of their own: use %s%s", label, h.sandboxes)
	}
	return nil
}
