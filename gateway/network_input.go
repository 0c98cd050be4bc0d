package gateway

import (
	"crypto/x509"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/networkpb"
)

// Limits of the network and iam options. docs/network.md lists them.
const (
	maxRules        = 64
	maxPlaceholders = 32
	maxEgressBytes  = 64 << 10
	maxHTTPSPorts   = 64
	maxIAMTokens    = 16
	maxIAMTextBytes = 512
	maxSOCKSBytes   = 255
	maxProxyCABytes = 8 << 10
)

// framingHeaders say where a request goes or ends, so no rule may set them.
var framingHeaders = []string{"Connection", "Content-Length", "Expect", "Host", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}

// readNetwork checks a create's options. It returns nil if all are as by default.
func (g *gateway) readNetwork(tenant string, body *api.NewSandbox) (_ *networkpb.Network, err error) {
	network, offline := &networkpb.Network{}, isOff(body.AllowInternetAccess) || isOff(body.InternetAsInReplies)
	network.Ingress, err = readIngress(body.Network)
	if err != nil {
		return nil, err
	}
	network.Workload, err = g.readWorkload(body.IAM)
	if err != nil {
		return nil, err
	}
	if network.Egress, err = g.readEgress(tenant, body.Network.Egress, offline, network.Workload); err != nil {
		return nil, err
	}
	if network.Workload != nil {
		network.Workload.Readable, err = readTokenFiles(body)
		if err != nil {
			return nil, err
		}
	}
	return unlessEmpty(network), nil
}

func unlessEmpty[M proto.Message](m M) (none M) {
	if proto.Size(m) == 0 {
		return none
	}
	return m
}

func readIngress(body api.Network) (*networkpb.Ingress, error) {
	notOwn := func(port uint32) bool {
		return port < 1 || port > 65535 || target{port: strconv.Itoa(int(port))}.isService()
	}
	if mask := strings.ReplaceAll(body.MaskRequestHost, portVariable, "1"); len(mask) > 300 || !httpguts.ValidHostHeader(mask) {
		return nil, badRequest("maskRequestHost must be a host, with a port if need be; %s stands for the sandbox's port", portVariable)
	}
	if len(body.HTTPSPorts) > maxHTTPSPorts || slices.ContainsFunc(body.HTTPSPorts, notOwn) {
		return nil, badRequest("httpsPorts lists at most %d ports from 1 to 65535, and neither %s nor %s", maxHTTPSPorts, api.DaemonPort, api.InterpreterPort)
	}
	return unlessEmpty(&networkpb.Ingress{
		Private: isOff(body.AllowPublicTraffic), HideLocalhost: isOff(body.ExposeLocalhostPorts), MaskHost: body.MaskRequestHost, HttpsPorts: body.HTTPSPorts,
	}), nil
}

func (g *gateway) readWorkload(body api.IAM) (*networkpb.Workload, error) {
	if len(body.Tokens) == 0 {
		return nil, nil
	}
	if len(body.Tokens) > maxIAMTokens {
		return nil, badRequest("iam has more than %d tokens", maxIAMTokens)
	}
	if len(g.cfg.Credentials.VerifyingKeys(time.Now())) == 0 {
		return nil, errNoWorkloadKey
	}
	unfit := func(text string) bool {
		return text == "" || len(text) > maxIAMTextBytes || strings.ContainsFunc(text, unicode.IsControl)
	}
	workload := &networkpb.Workload{Issuer: g.cfg.PublicURL, Audiences: map[string]string{}}
	for name, token := range body.Tokens {
		switch {
		case unfit(name) || strings.ContainsAny(name, "{}"):
			return nil, badRequest("iam token %.80q: a name has 1 to %d bytes, and no braces or control characters", name, maxIAMTextBytes)
		case unfit(token.Audience):
			return nil, badRequest("iam token %.80q: audience has 1 to %d bytes, and no control characters", name, maxIAMTextBytes)
		case token.TokenType != api.TokenJWTSVID && token.TokenType != api.TokenJWTFile:
			return nil, badRequest("iam token %.80q: tokenType must be %s or %s", name, api.TokenJWTSVID, api.TokenJWTFile)
		}
		workload.Audiences[name] = token.Audience
	}
	return workload, nil
}

// readEgress also seals what may be a credential.
func (g *gateway) readEgress(tenant string, body api.Egress, offline bool, workload *networkpb.Workload) (_ *networkpb.Egress, err error) {
	if len(body.DNSServers) > 0 {
		return nil, unsupported("dnsServers: the host answers a sandbox's lookups under its policy, whichever server they are sent to")
	}
	if len(body.Rules) > maxRules {
		return nil, badRequest("rules has more than %d hosts", maxRules)
	}
	egress := &networkpb.Egress{Offline: offline}
	egress.Lists, err = networkpb.NewLists(body.AllowOut, body.DenyOut)
	if err != nil {
		return nil, badRequest("%v", err)
	}
	if egress.Proxy, err = g.readProxy(tenant, body.EgressProxy); err != nil {
		return nil, err
	}
	for _, host := range slices.Sorted(maps.Keys(body.Rules)) {
		rule, err := g.readRule(tenant, host, body.Rules[host])
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(egress.Rules, func(other *networkpb.Rule) bool { return other.Host == rule.Host }) {
			return nil, badRequest("rules names %s twice", rule.Host)
		}
		egress.Rules = append(egress.Rules, rule)
	}
	if proto.Size(egress) > maxEgressBytes {
		return nil, badRequest("network is too large: the limit is %d bytes", maxEgressBytes)
	}
	return unlessEmpty(egress), g.checkPlaceholders(tenant, egress.Placeholders(), workload)
}

func (g *gateway) checkPlaceholders(tenant string, placeholders []networkpb.Placeholder, workload *networkpb.Workload) error {
	if len(placeholders) > maxPlaceholders {
		return badRequest("rules name more than %d secrets and tokens", maxPlaceholders)
	}
	for _, p := range placeholders {
		if p.IsToken && workload.GetAudiences()[p.Name] == "" {
			return badRequest("rules name the token %.80q, which is not in the sandbox's iam option", p.Name)
		}
		if !p.IsToken && g.directory.Current().Secret(tenant, p.Name) == nil {
			return badRequest("rules name the secret %.80q, which does not exist; make it with POST /secrets first", p.Name)
		}
	}
	return nil
}

// readRule merges a host's rules. Of two values for a header, the later counts.
func (g *gateway) readRule(tenant, host string, rules []api.Rule) (*networkpb.Rule, error) {
	entry, err := networkpb.ParseEntry(host)
	if err != nil || entry.Domain == "" {
		return nil, badRequest("rules: %.80q is not a domain or *.DOMAIN", host)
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
		value, header := values[name], &networkpb.Header{Name: name}
		_, malformed := networkpb.Fill(value, func(networkpb.Placeholder) (string, error) { return "", nil })
		switch {
		case !httpguts.ValidHeaderFieldName(name) || slices.Contains(framingHeaders, http.CanonicalHeaderKey(name)):
			return nil, badRequest("rules for %s: %.80q is not a header that a rule can set", rule.Host, name)
		case !httpguts.ValidHeaderFieldValue(value) || len(value) > maxSecretBytes:
			return nil, badRequest("rules for %s: the value of %s has a control character, or more than %d bytes", rule.Host, name, maxSecretBytes)
		case value == api.Redacted:
			return nil, badRequest("rules for %s: %s is what replies show for %s; send its value again, or use a secret", rule.Host, api.Redacted, name)
		case malformed != nil:
			return nil, badRequest("rules for %s: header %s: %v", rule.Host, name, malformed)
		case networkpb.IsTemplate(value):
			header.Value = &networkpb.Header_Template{Template: value}
		default:
			sealed, err := g.seal(networkpb.HeaderUse(tenant, rule.Host), value)
			if err != nil {
				return nil, err
			}
			header.Value = &networkpb.Header_Sealed{Sealed: sealed}
		}
		rule.Headers = append(rule.Headers, header)
	}
	return rule, nil
}

func (g *gateway) readProxy(tenant string, body *api.EgressProxy) (_ *networkpb.Proxy, err error) {
	if body == nil {
		return nil, nil
	}
	host, portText, _ := net.SplitHostPort(body.Address)
	entry, err := networkpb.ParseEntry(host)
	port, _ := strconv.ParseUint(portText, 10, 17)
	if err != nil || entry.Wildcard || entry.Domain == "" && !entry.Prefix.IsSingleIP() || port < 1 || port > 65535 {
		return nil, badRequest("egressProxy.address must be HOST:PORT")
	}
	if len(body.Username) > maxSOCKSBytes || len(body.Password) > maxSOCKSBytes || body.Username == "" && body.Password != "" {
		return nil, badRequest("egressProxy's username and password have at most %d bytes each, and a password needs a username", maxSOCKSBytes)
	}
	proxy := &networkpb.Proxy{Address: net.JoinHostPort(entry.String(), strconv.Itoa(int(port))), Username: body.Username}
	if tls := body.TLS; tls != nil {
		proxy.Tls, proxy.ServerName, proxy.CaPem = tls.Enabled, tls.ServerName, tls.CACert
		switch {
		case !tls.Enabled && *tls != api.EgressProxyTLS{}:
			return nil, badRequest("egressProxy.tls has settings, and is not enabled")
		case len(tls.ServerName) > 253:
			return nil, badRequest("egressProxy.tls.serverName has more than 253 bytes")
		case tls.CACert != "" && (len(tls.CACert) > maxProxyCABytes || !x509.NewCertPool().AppendCertsFromPEM([]byte(tls.CACert))):
			return nil, badRequest("egressProxy.tls.caCert must be PEM certificates, of at most %d bytes", maxProxyCABytes)
		}
	}
	if body.Password != "" {
		proxy.SealedPassword, err = g.seal(networkpb.ProxyUse(tenant, proxy.Address), body.Password)
	}
	return proxy, err
}
