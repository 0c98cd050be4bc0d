package netpolicy

import (
	"cmp"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/networkpb"
)

// Describe shows a network, which may be nil, without what is sealed.
func Describe(n *networkpb.Network) *api.Network {
	egress := n.GetEgress()
	ingress := n.GetIngress()
	d := &api.Network{
		Egress: api.Egress{
			AllowOut: egress.GetLists().GetAllow(),
			DenyOut:  egress.GetLists().GetDeny(),
			Rules:    map[string][]api.Rule{},
		},
		AllowPublicTraffic:   new(!ingress.GetPrivate()),
		ExposeLocalhostPorts: new(!ingress.GetHideLocalhost()),
		MaskRequestHost:      ingress.GetMaskHost(),
		HTTPSPorts:           ingress.GetHttpsPorts(),
	}
	for _, rule := range egress.GetRules() {
		headers := map[string]string{}
		for _, header := range rule.Headers {
			headers[header.Name] = cmp.Or(header.GetTemplate(), api.Redacted)
		}
		d.Rules[rule.Host] = []api.Rule{{Transform: api.Transform{Headers: headers}}}
	}
	if proxy := egress.GetProxy(); proxy != nil {
		d.EgressProxy = &api.EgressProxy{Address: proxy.Address, Username: proxy.Username}
		if proxy.Tls {
			d.EgressProxy.TLS = &api.EgressProxyTLS{Enabled: true, ServerName: proxy.ServerName}
		}
	}
	return d
}
