package keys

import (
	"errors"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/region/identity"
)

// eachSealed visits the sealed values of a tenant's permit, and puts what visit returns in their place.
func eachSealed(permit *networkpb.Permit, tenant string, visit func(use string, sealed []byte) []byte) {
	for name, sealed := range permit.GetSecrets() {
		permit.Secrets[name] = visit(networkpb.SecretUse(tenant, name), sealed)
	}
	egress := permit.GetNetwork().GetEgress()
	for _, rule := range egress.GetRules() {
		for _, header := range rule.Headers {
			if sealed := header.GetSealed(); sealed != nil {
				header.Value = &networkpb.Header_Sealed{Sealed: visit(networkpb.HeaderUse(tenant, rule.Host), sealed)}
			}
		}
	}
	if proxy := egress.GetProxy(); len(proxy.GetSealedPassword()) > 0 {
		proxy.SealedPassword = visit(networkpb.ProxyUse(tenant, proxy.Address), proxy.SealedPassword)
	}
}

// MayHaveSealed is false of most permits, and costs nothing.
func MayHaveSealed(permit *networkpb.Permit) bool {
	egress := permit.GetNetwork().GetEgress()
	return len(egress.GetRules()) > 0 || len(egress.GetProxy().GetSealedPassword()) > 0
}

// SealForNode returns a copy of a permit whose values only that node can open. One that the
// scheduler cannot open stays as it is, and is in the error: the rest of the policy must
// still get through.
func SealForNode(creds *identity.Credentials, nodeKey []byte, tenant string, permit *networkpb.Permit) (*networkpb.Permit, error) {
	permit = proto.CloneOf(permit)
	var errs []error
	eachSealed(permit, tenant, func(use string, sealed []byte) []byte {
		own, err := creds.SealForNode(nodeKey, use, sealed)
		if err != nil {
			errs = append(errs, err)
			return sealed
		}
		return own
	})
	return permit, errors.Join(errs...)
}
