package names

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/volumepb"
)

// difference returns "" if a sandbox has all that a create asks for. Otherwise it returns what the sandbox
// has instead, as the end of a sentence. An option that the create leaves out asks for nothing.
func difference(req *schedulerpb.CreateRequest, s *schedulerpb.Sandbox) string {
	return cmp.Or(
		machineDifference(req, s),
		optionDifference(req, s),
		lifecycleDifference(req.Lifecycle, s.Lifecycle),
		egressDifference(req.Network.GetEgress(), s.Network.GetEgress()),
		ingressDifference(req.Network.GetIngress(), s.Network.GetIngress()),
	)
}

func machineDifference(req *schedulerpb.CreateRequest, s *schedulerpb.Sandbox) string {
	lacksMount := func(asked *volumepb.Mount) bool {
		return !slices.ContainsFunc(s.Mounts, func(has *volumepb.Mount) bool { return proto.Equal(asked, has) })
	}
	workload := req.Network.GetWorkload()
	switch {
	case req.TemplateId != s.TemplateId:
		return fmt.Sprintf("was made from %s and not from %s", s.TemplateId, req.TemplateId)
	case differs(req.Cpus, s.Cpus), differs(req.MemoryMb, s.MemoryMb):
		return fmt.Sprintf("has %d CPUs and %d MB of memory", s.Cpus, s.MemoryMb)
	case workload != nil && !proto.Equal(workload, s.Network.GetWorkload()):
		return "has other identity tokens"
	case len(req.Env) > 0 && !bytes.Equal(req.EnvDigest, s.EnvDigest):
		return "was made with other envVars"
	case slices.ContainsFunc(req.Mounts, lacksMount):
		return "has other volumeMounts"
	}
	return ""
}

// differs reports whether a value is asked for, and is not the one that the sandbox has.
func differs[T comparable](asked, has T) bool {
	var nothing T
	return asked != nothing && asked != has
}

// optionDifference compares the metadata keys that carry options, so that a new one cannot be overlooked.
func optionDifference(req *schedulerpb.CreateRequest, s *schedulerpb.Sandbox) string {
	for _, key := range slices.Sorted(maps.Keys(req.Metadata)) {
		var isMet bool
		switch key {
		case api.MetadataRegions:
			asked, _ := api.RegionsOf(req.Metadata)
			has, isLimited := api.RegionsOf(s.Metadata)
			isMet = isLimited && !slices.ContainsFunc(has, func(region string) bool { return !slices.Contains(asked, region) })
		case api.MetadataDurable:
			isMet = req.CheckpointIntervalMs == s.Durability.GetIntervalMs()
		case api.MetadataGPUs:
			isMet = req.Gpus == s.Gpus
		case api.MetadataImage, api.MetadataCPUCount, api.MetadataMemoryMB: // these are part of the machine
			isMet = true
		default:
			isSame := strings.EqualFold(strings.TrimSpace(req.Metadata[key]), strings.TrimSpace(s.Metadata[key]))
			isMet = isSame || !strings.HasPrefix(key, "skerry.")
		}
		if has, ok := s.Metadata[key]; !isMet && ok {
			return fmt.Sprintf("has %s %.80q", key, has)
		} else if !isMet {
			return "was made without " + key
		}
	}
	return ""
}

func lifecycleDifference(asked, has *schedulerpb.Lifecycle) string {
	switch {
	case asked.GetPauseOnTimeout() && (!has.GetPauseOnTimeout() || asked.DiskOnly != has.DiskOnly):
		return "does something else at its timeout"
	case differs(asked.GetWakeOnTraffic(), has.GetWakeOnTraffic()):
		return "does not resume by itself"
	case differs(asked.GetRetentionMs(), has.GetRetentionMs()):
		return "has another pausedRetentionSeconds"
	}
	return ""
}

func egressDifference(asked, has *networkpb.Egress) string {
	asked, has = withoutSealed(asked), withoutSealed(has)
	isSameRule := func(a, b *networkpb.Rule) bool { return proto.Equal(a, b) }
	switch {
	case !has.IsWithin(asked):
		return "may reach more of the network than this create allows"
	case !proto.Equal(asked.Proxy, has.Proxy): // a proxy leads to networks of its own
		return "has another egressProxy"
	case len(asked.Rules) > 0 && !slices.EqualFunc(asked.Rules, has.Rules, isSameRule):
		return "has other network rules"
	}
	return ""
}

// withoutSealed leaves out what a gateway cannot open, and what comes out differently each time it is sealed.
func withoutSealed(egress *networkpb.Egress) *networkpb.Egress {
	egress = proto.CloneOf(cmp.Or(egress, &networkpb.Egress{}))
	if egress.Proxy != nil {
		egress.Proxy.SealedPassword = nil
	}
	for _, rule := range egress.Rules {
		for _, header := range rule.Headers {
			if header.GetSealed() != nil {
				header.Value = nil
			}
		}
	}
	return egress
}

func ingressDifference(asked, has *networkpb.Ingress) string {
	switch {
	case differs(asked.GetPrivate(), has.GetPrivate()):
		return "has public ports"
	case differs(asked.GetHideLocalhost(), has.GetHideLocalhost()):
		return "exposes its localhost ports"
	case differs(asked.GetMaskHost(), has.GetMaskHost()):
		return "has another maskRequestHost"
	case len(asked.GetHttpsPorts()) > 0 && !slices.Equal(asked.HttpsPorts, has.GetHttpsPorts()):
		return "has other httpsPorts"
	}
	return ""
}
