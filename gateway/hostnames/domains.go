package hostnames

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"golang.org/x/net/publicsuffix"

	"skerry.dev/skerry/proto/networkpb"
)

// E2B's SDKs call a sandbox at https://PORT-ID.DOMAIN and a volume at https://api.DOMAIN, unless
// they have E2B_SANDBOX_URL and E2B_VOLUME_API_URL. They take DOMAIN from our reply, and if that has
// none, they send the user's code, files and tokens to E2B. So every reply has one.

// These stand in where no name can lead to the gateway. Nothing under .invalid resolves or
// gets a certificate, and the client's error then shows what to set.
const (
	noSandboxDomain = "set-e2b-sandbox-url.invalid"
	noVolumeDomain  = "set-e2b-volume-api-url.invalid"
)

// SandboxDomain is for the reply to a request. It is never empty.
func (h Hosts) SandboxDomain(r *http.Request) string {
	return cmp.Or(h.sandboxes, h.domain, domainOfHost(r.Host), noSandboxDomain)
}

// VolumeDomain is for the reply to a request. It is never empty.
func (h Hosts) VolumeDomain(r *http.Request) string {
	if domain := cmp.Or(h.apiDomain, h.sandboxes, h.domain); domain != "" {
		return domain
	}
	domain := domainOfHost(r.Host)
	if domain == "" || Hostname(domain) == "localhost" { // such a gateway speaks no TLS
		return noVolumeDomain
	}
	return domain
}

// domainOfHost derives a domain from the host at which a client has reached the API. It
// returns "" for an address that is not loopback, since nothing has a name under that.
func domainOfHost(host string) string {
	name := Hostname(host)
	if addr, err := netip.ParseAddr(name); err == nil {
		if !addr.IsLoopback() {
			return ""
		}
		name = "localhost"
	}
	if _, valid := networkpb.HostName(name); !valid {
		return ""
	}
	if parent, ok := strings.CutPrefix(name, "api."); ok && !isOpenToAll(parent) {
		name = parent
	}
	if port := (&url.URL{Host: host}).Port(); port != "" && port != "443" {
		return net.JoinHostPort(name, port)
	}
	return name
}

// isOpenToAll reports whether anybody can get a name under a domain, as under co.uk.
func isOpenToAll(domain string) bool {
	suffix, icann := publicsuffix.PublicSuffix(domain)
	isListed := icann || strings.Contains(suffix, ".")
	return suffix == domain && isListed
}
