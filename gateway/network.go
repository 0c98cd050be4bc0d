package gateway

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/schedulerpb"
)

// describeNetwork leaves out all that is sealed.
func describeNetwork(n *networkpb.Network) *api.Network {
	egress, ingress := n.GetEgress(), n.GetIngress()
	d := &api.Network{
		Egress:             api.Egress{AllowOut: egress.GetLists().GetAllow(), DenyOut: egress.GetLists().GetDeny(), Rules: map[string][]api.Rule{}},
		AllowPublicTraffic: new(!ingress.GetPrivate()), ExposeLocalhostPorts: new(!ingress.GetHideLocalhost()),
		MaskRequestHost: ingress.GetMaskHost(), HTTPSPorts: ingress.GetHttpsPorts(),
	}
	for _, rule := range egress.GetRules() {
		headers := map[string]string{}
		for _, header := range rule.Headers {
			headers[header.Name] = cmp.Or(header.GetTemplate(), api.Redacted)
		}
		d.Rules[rule.Host] = []api.Rule{{Transform: api.Transform{Headers: headers}}}
	}
	if proxy := egress.GetProxy(); proxy != nil {
		d.EgressProxy = (&api.EgressProxy{Address: proxy.Address, Username: proxy.Username})
		if proxy.Tls {
			d.EgressProxy.TLS = &api.EgressProxyTLS{Enabled: true, ServerName: proxy.ServerName}
		}
	}
	return d
}

func (g *gateway) setNetwork(c echo.Context) error {
	var body api.NetworkUpdate
	if err := readJSON(c, &body); err != nil {
		return err
	}
	_, sandbox, err := callOwner(g, c, refOf(c), schedulerpb.SchedulerClient.Get)
	if err != nil {
		return err
	}
	req := &schedulerpb.SetEgressRequest{Ref: refOf(c), DirectoryVersion: g.directory.Current().Version}
	req.Egress, err = g.readEgress(tenantOf(c), body.Egress, isOff(body.AllowInternetAccess), sandbox.Network.GetWorkload())
	if err != nil {
		return err
	}
	if _, _, err := callOwner(g, c, req, schedulerpb.SchedulerClient.SetEgress); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

func (g *gateway) egressLog(c echo.Context) error {
	_, log, err := callOwner(g, c, refOf(c), schedulerpb.SchedulerClient.GetEgressLog)
	if err != nil {
		return err
	}
	reply := api.EgressLog{Contacts: []api.Contact{}, Dropped: log.Dropped}
	allow := []string{}
	for _, contact := range log.Contacts {
		reply.Contacts = append(reply.Contacts, api.Contact{
			Protocol: contact.Protocol, Name: contact.Name, Address: contact.Address, Port: contact.Port,
			Allowed: contact.Allowed, Rule: contact.Rule, Problem: contact.Problem, Count: contact.Count,
			First: time.UnixMilli(contact.FirstUnixMs).UTC(), Last: time.UnixMilli(contact.LastUnixMs).UTC(),
		})
		if contact.CoveredBy != "" {
			allow = append(allow, contact.CoveredBy)
		}
	}
	slices.Sort(allow)
	reply.Suggested = api.Allowlist{AllowOut: slices.Compact(allow), DenyOut: []string{networkpb.Everything.String()}}
	return c.JSON(http.StatusOK, reply)
}
