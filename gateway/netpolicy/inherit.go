package netpolicy

import (
	"cmp"
	"net/http"
	"slices"

	"golang.org/x/mod/semver"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/schedulerpb"
)

// A snapshot's clone has its source's network, but for the parts that its create names.

// quietSince has the first releases of E2B's SDKs, by language, that are known to send
// allow_internet_access only if their caller has given it. Earlier ones send true unasked.
var quietSince = map[string]string{"js": "v2.62.1", "python": "v2.68.0"}

// OfSnapshot returns a snapshot's network. One that has none may be of a sandbox that was offline.
func OfSnapshot(s *schedulerpb.Snapshot) *networkpb.Network {
	return cmp.Or(s.Network, &networkpb.Network{Egress: &networkpb.Egress{Offline: true}})
}

// asksForInternet reports whether a create's user has said that it may reach the internet.
func asksForInternet(header http.Header, body *api.NewSandbox) bool {
	option := cmp.Or(body.AllowInternetAccess, body.InternetAsInReplies)
	if option == nil || !*option {
		return false
	}
	if header.Get("Publisher") != "e2b" {
		return true
	}
	since, known := quietSince[header.Get("Lang")]
	return known && semver.Compare("v"+header.Get("Package_version"), since) >= 0
}

// Inherit lays own, which was read from a create's body, over the source's network. It returns
// nil if all is as by default.
func Inherit(source, own *networkpb.Network, header http.Header, body *api.NewSandbox) *networkpb.Network {
	online := asksForInternet(header, body)
	return unlessEmpty(&networkpb.Network{
		Egress:   inheritEgress(source.GetEgress(), own.GetEgress(), body.Network.Egress, online),
		Ingress:  inheritIngress(source.GetIngress(), own.GetIngress(), body.Network),
		Workload: inheritWorkload(source.GetWorkload(), own.GetWorkload()),
	})
}

func inheritEgress(source, own *networkpb.Egress, named api.Egress, asksForInternet bool) *networkpb.Egress {
	egress := &networkpb.Egress{
		Lists:   source.GetLists(),
		Offline: source.GetOffline(),
		Rules:   source.GetRules(),
		Proxy:   source.GetProxy(),
	}
	if asksForInternet || own.GetOffline() || len(named.AllowOut) > 0 || len(named.DenyOut) > 0 {
		egress.Lists = own.GetLists()
		egress.Offline = own.GetOffline()
	}
	if named.Rules != nil {
		egress.Rules = own.GetRules()
	}
	if named.EgressProxy != nil {
		egress.Proxy = own.GetProxy()
	}
	return unlessEmpty(egress)
}

func inheritIngress(source, own *networkpb.Ingress, named api.Network) *networkpb.Ingress {
	ingress := proto.CloneOf(cmp.Or(source, &networkpb.Ingress{}))
	if named.AllowPublicTraffic != nil {
		ingress.Private = own.GetPrivate()
	}
	if named.ExposeLocalhostPorts != nil {
		ingress.HideLocalhost = own.GetHideLocalhost()
	}
	if named.HTTPSPorts != nil {
		ingress.HttpsPorts = own.GetHttpsPorts()
	}
	ingress.MaskHost = cmp.Or(own.GetMaskHost(), ingress.MaskHost)
	return unlessEmpty(ingress)
}

// inheritWorkload keeps the source's tokens beside the clone's, since its rules may name them.
func inheritWorkload(source, own *networkpb.Workload) *networkpb.Workload {
	if source == nil || own == nil {
		return cmp.Or(own, source)
	}
	workload := proto.CloneOf(source)
	// A token that the clone defines anew is readable only if the clone says so.
	workload.Readable = slices.DeleteFunc(workload.Readable, func(name string) bool {
		return own.GetAudiences()[name] != ""
	})
	proto.Merge(workload, own)
	return workload
}
