package roles

import (
	"cmp"
	"errors"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"skerry.dev/skerry/gateway/hostnames"
)

var domainName = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)

// domainFlag is a domain in lower case, with the port that clients use unless that is 443.
type domainFlag string

func (f *domainFlag) Type() string   { return "DOMAIN" }
func (f *domainFlag) String() string { return string(*f) }

func (f *domainFlag) Set(text string) error {
	name, port, hasPort := strings.Cut(strings.ToLower(text), ":")
	name = strings.TrimSuffix(name, ".")
	isName := domainName.MatchString(name) && len(name) <= 200
	if !isName || (hasPort && !isPort(port)) {
		return errors.New("it must be like example.com or example.com:8443, with no scheme and no *")
	}
	*f = domainFlag(name)
	if hasPort && port != "443" {
		*f += domainFlag(":" + port)
	}
	return nil
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

// publicNames are what clients know the gateways by. Any may be empty.
type publicNames struct {
	url string
	// domain is E2B_DOMAIN.
	domain string
	// api is a host's name, and sandboxes is a wildcard.
	api, sandboxes string
}

// names lets --domain and --public-url stand in for each other.
func (cfg *Gateway) names() publicNames {
	n := publicNames{url: cfg.PublicURL, domain: cfg.domain}
	if n.url == "" && n.domain != "" {
		n.url = "https://api." + n.domain
	}
	if public, err := url.Parse(n.url); err == nil {
		if _, err := netip.ParseAddr(public.Hostname()); err != nil {
			n.api = hostnames.Hostname(public.Host)
		}
		if domain, ok := strings.CutPrefix(strings.ToLower(public.Host), "api."); ok {
			n.domain = cmp.Or(n.domain, domain)
		}
	}
	n.domain = cmp.Or(n.domain, cfg.SandboxDomain)
	if n.domain != "" {
		n.sandboxes = "*." + hostnames.Hostname(cmp.Or(cfg.SandboxDomain, n.domain))
	}
	return n
}
