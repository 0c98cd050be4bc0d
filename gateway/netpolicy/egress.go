package netpolicy

import (
	"crypto/x509"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/networkpb"
)

// framingHeaders say where a request goes or ends, so no rule may set them.
var framingHeaders = []string{
	"Connection", "Content-Length", "Expect", "Host", "Keep-Alive", "Proxy-Connection", "Te", "Trailer",
	"Transfer-Encoding", "Upgrade",
}

// ReadEgress checks what a sandbox may reach. The egress is nil if all is as by default. workload,
// which may be nil, has the tokens that rules can name.
func (r *Reader) ReadEgress(
	tenant string, body api.Egress, offline bool, workload *networkpb.Workload,
) (_ *networkpb.Egress, err error) {
	if len(body.DNSServers) > 0 {
		return nil, httpx.Unsupported(
			"dnsServers: the host answers a sandbox's lookups under its policy, whichever server they are sent to")
	}
	if len(body.Rules) > maxRules {
		return nil, httpx.BadRequest("rules has more than %d hosts", maxRules)
	}
	egress := &networkpb.Egress{Offline: offline}
	egress.Lists, err = networkpb.NewLists(body.AllowOut, body.DenyOut)
	if err != nil {
		return nil, httpx.BadRequest("%v", err)
	}
	if body.EgressProxy != nil {
		egress.Proxy, err = r.readProxy(tenant, body.EgressProxy)
		if err != nil {
			return nil, err
		}
	}
	for _, host := range slices.Sorted(maps.Keys(body.Rules)) {
		rule, err := r.readRule(tenant, host, body.Rules[host])
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(egress.Rules, func(other *networkpb.Rule) bool { return other.Host == rule.Host }) {
			return nil, httpx.BadRequest("rules names %s twice", rule.Host)
		}
		egress.Rules = append(egress.Rules, rule)
	}
	if proto.Size(egress) > maxEgressBytes {
		return nil, httpx.BadRequest("network is too large: the limit is %d bytes", maxEgressBytes)
	}
	return unlessEmpty(egress), r.checkPlaceholders(tenant, egress.Placeholders(), workload)
}

func (r *Reader) checkPlaceholders(
	tenant string, placeholders []networkpb.Placeholder, workload *networkpb.Workload,
) error {
	if len(placeholders) > maxPlaceholders {
		return httpx.BadRequest("rules name more than %d secrets and tokens", maxPlaceholders)
	}
	for _, p := range placeholders {
		if p.IsToken && workload.GetAudiences()[p.Name] == "" {
			return httpx.BadRequest("rules name the token %.80q, which is not in the sandbox's iam option", p.Name)
		}
		if !p.IsToken && r.Directory().Secret(tenant, p.Name) == nil {
			return httpx.BadRequest("rules name the secret %.80q, which does not exist; make it with POST /secrets first",
				p.Name)
		}
	}
	return nil
}

// readRule merges a host's rules. Of two values for a header, the later counts.
func (r *Reader) readRule(tenant, host string, rules []api.Rule) (*networkpb.Rule, error) {
	entry, err := networkpb.ParseEntry(host)
	if err != nil || entry.Domain == "" {
		return nil, httpx.BadRequest("rules: %.80q is not a domain or *.DOMAIN", host)
	}
	values := map[string]string{}
	for _, rule := range rules {
		for _, name := range slices.Sorted(maps.Keys(rule.Transform.Headers)) {
			maps.DeleteFunc(values, func(earlier, _ string) bool { return strings.EqualFold(earlier, name) })
			values[name] = rule.Transform.Headers[name]
		}
	}
	rule := &networkpb.Rule{Host: entry.String()}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		header, err := r.readHeader(tenant, rule.Host, name, values[name])
		if err != nil {
			return nil, err
		}
		rule.Headers = append(rule.Headers, header)
	}
	return rule, nil
}

func (r *Reader) readHeader(tenant, host, name, value string) (*networkpb.Header, error) {
	_, malformed := networkpb.Fill(value, func(networkpb.Placeholder) (string, error) { return "", nil })
	switch {
	case !httpguts.ValidHeaderFieldName(name) || slices.Contains(framingHeaders, http.CanonicalHeaderKey(name)):
		return nil, httpx.BadRequest("rules for %s: %.80q is not a header that a rule can set", host, name)
	case !httpguts.ValidHeaderFieldValue(value) || len(value) > MaxSecretBytes:
		return nil, httpx.BadRequest("rules for %s: the value of %s has a control character, or more than %d bytes",
			host, name, MaxSecretBytes)
	case value == api.Redacted:
		return nil, httpx.BadRequest("rules for %s: %s is what replies show for %s; send its value again, or use a secret",
			host, api.Redacted, name)
	case malformed != nil:
		return nil, httpx.BadRequest("rules for %s: header %s: %v", host, name, malformed)
	case networkpb.IsTemplate(value):
		return &networkpb.Header{Name: name, Value: &networkpb.Header_Template{Template: value}}, nil
	}
	sealed, err := r.Seal(networkpb.HeaderUse(tenant, host), value)
	if err != nil {
		return nil, err
	}
	return &networkpb.Header{Name: name, Value: &networkpb.Header_Sealed{Sealed: sealed}}, nil
}

func (r *Reader) readProxy(tenant string, body *api.EgressProxy) (*networkpb.Proxy, error) {
	host, portText, _ := net.SplitHostPort(body.Address)
	entry, err := networkpb.ParseEntry(host)
	port, _ := strconv.ParseUint(portText, 10, 17)
	isOneHost := err == nil && !entry.Wildcard && (entry.Domain != "" || entry.Prefix.IsSingleIP())
	if !isOneHost || port < 1 || port > 65535 {
		return nil, httpx.BadRequest("egressProxy.address must be HOST:PORT")
	}
	lacksUser := body.Username == "" && body.Password != ""
	if len(body.Username) > maxSOCKSBytes || len(body.Password) > maxSOCKSBytes || lacksUser {
		return nil, httpx.BadRequest(
			"egressProxy's username and password have at most %d bytes each, and a password needs a username", maxSOCKSBytes)
	}
	proxy := &networkpb.Proxy{Address: net.JoinHostPort(entry.String(), strconv.Itoa(int(port))), Username: body.Username}
	if body.TLS != nil {
		if err := checkProxyTLS(*body.TLS); err != nil {
			return nil, err
		}
		proxy.Tls = body.TLS.Enabled
		proxy.ServerName = body.TLS.ServerName
		proxy.CaPem = body.TLS.CACert
	}
	if body.Password != "" {
		proxy.SealedPassword, err = r.Seal(networkpb.ProxyUse(tenant, proxy.Address), body.Password)
	}
	return proxy, err
}

func checkProxyTLS(settings api.EgressProxyTLS) error {
	ca := []byte(settings.CACert)
	switch {
	case !settings.Enabled && settings != api.EgressProxyTLS{}:
		return httpx.BadRequest("egressProxy.tls has settings, and is not enabled")
	case len(settings.ServerName) > 253:
		return httpx.BadRequest("egressProxy.tls.serverName has more than 253 bytes")
	case len(ca) > maxProxyCABytes, len(ca) > 0 && !x509.NewCertPool().AppendCertsFromPEM(ca):
		return httpx.BadRequest("egressProxy.tls.caCert must be PEM certificates, of at most %d bytes", maxProxyCABytes)
	}
	return nil
}
