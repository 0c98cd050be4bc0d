package keys

import (
	"errors"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/region/membership/identity"
)

// MayHaveSealed is false of most permits, and costs nothing.
func MayHaveSealed(permit *networkpb.EgressConfig) bool {
	egress := permit.GetNetwork().GetEgress()
	return len(egress.GetRules()) > 0 || len(egress.GetProxy().GetSealedPassword()) > 0
}

// SealForNode returns a copy of a permit, with values that the node can open. One that the
// scheduler cannot open stays as it is, and is in the error: the rest of the policy must still
// get through.
func SealForNode(creds *identity.Credentials, nodeKey []byte, tenant string, permit *networkpb.EgressConfig) (*networkpb.EgressConfig, error) {
	own := map[string][]byte{}
	var errs []error
	add := func(name, use string, sealed []byte) {
		forNode, err := creds.SealForNode(nodeKey, use, sealed)
		if err != nil {
			errs, forNode = append(errs, err), sealed // a node that still has the original key can open it
		}
		own[name] = forNode
	}
	for name, sealed := range permit.GetSecrets() {
		add(name, networkpb.SecretUse(tenant, name), sealed)
	}
	egress := permit.GetNetwork().GetEgress()
	for _, rule := range egress.GetRules() {
		for _, header := range rule.Headers {
			if sealed := header.GetSealed(); sealed != nil {
				add(networkpb.CopyName(sealed), networkpb.HeaderUse(tenant, rule.Host), sealed)
			}
		}
	}
	if password := egress.GetProxy().GetSealedPassword(); len(password) > 0 {
		add(networkpb.CopyName(password), networkpb.ProxyUse(tenant, egress.Proxy.Address), password)
	}
	permit = proto.CloneOf(permit)
	permit.Secrets = own
	return permit, errors.Join(errs...)
}
