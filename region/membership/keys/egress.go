package keys

import (
	"errors"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/region/membership/identity"
)

// MayHaveSealed is a cheap test of whether an egress config needs SealForNode. Most do not.
func MayHaveSealed(config *networkpb.EgressConfig) bool {
	egress := config.GetNetwork().GetEgress()
	return len(egress.GetRules()) > 0 || len(egress.GetProxy().GetSealedPassword()) > 0
}

// SealForNode returns a copy of an egress config whose sealed values the node can open. A value
// that the scheduler cannot open stays as it is, and is named in the error. The copy is still
// valid then, because the rest of the policy must get through.
func SealForNode(
	creds *identity.Credentials, nodeKey []byte, tenant string, config *networkpb.EgressConfig,
) (*networkpb.EgressConfig, error) {
	own := map[string][]byte{}
	var errs []error
	add := func(name, use string, sealed []byte) {
		forNode, err := creds.Keys.SealForNode(nodeKey, use, sealed)
		if err != nil {
			errs = append(errs, err)
			forNode = sealed // a node that still has the original key can open it
		}
		own[name] = forNode
	}
	for name, sealed := range config.GetSecrets() {
		add(name, networkpb.SecretUse(tenant, name), sealed)
	}
	egress := config.GetNetwork().GetEgress()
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
	config = proto.CloneOf(config)
	config.Secrets = own
	return config, errors.Join(errs...)
}
