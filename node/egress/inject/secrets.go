package inject

import (
	"maps"
	"slices"

	"skerry.dev/skerry/proto/networkpb"
)

// Secrets returns in the clear all that the rules can send. A server may send it back, and a timeline must not keep it.
func (r *Rules) Secrets() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.opened == nil {
		r.opened = r.openAll()
	}
	return slices.AppendSeq(slices.Clone(r.opened), maps.Values(r.minted))
}

// openAll passes over a value that cannot be opened, since that cannot be sent either.
func (r *Rules) openAll() []string {
	values := []string{}
	keep := func(value string, err error) {
		if err == nil {
			values = append(values, value)
		}
	}
	for name := range r.config.GetSecrets() {
		keep(r.valueOf(networkpb.Placeholder{Name: name}))
	}
	egress := r.config.GetNetwork().GetEgress()
	for _, rule := range egress.GetRules() {
		for _, header := range rule.Headers {
			if sealed := header.GetSealed(); sealed != nil {
				keep(r.creds.Keys.Unseal(networkpb.HeaderUse(r.subject.Tenant, rule.Host), r.config.OwnCopy(sealed)))
			}
		}
	}
	if proxy := egress.GetProxy(); proxy != nil {
		keep(r.ProxyPassword(proxy))
	}
	return values
}
