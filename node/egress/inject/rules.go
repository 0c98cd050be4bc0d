// Package inject adds credentials to a sandbox's HTTPS requests, on the host.
package inject

import (
	"fmt"
	"net/http"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/sync/semaphore"

	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/region/membership/identity"
)

// A Subject is the sandbox that rules act for.
type Subject struct{ SandboxID, Tenant, TemplateID string }

// Rules are those of one EgressConfig. They are safe for concurrent use.
type Rules struct {
	creds   *identity.Credentials
	subject Subject
	config  *networkpb.EgressConfig

	minting *semaphore.Weighted // guards tokens
	tokens  map[string]token

	mu sync.Mutex
	// minted has the latest token of each name, and opened the config's values once Secrets has been called.
	minted map[string]string
	opened []string
}

// NewRules opens nothing yet. A value is in the clear only while a request needs it, or a timeline.
func NewRules(creds *identity.Credentials, subject Subject, config *networkpb.EgressConfig) *Rules {
	return &Rules{
		creds: creds, subject: subject, config: config,
		minting: semaphore.NewWeighted(1), tokens: map[string]token{}, minted: map[string]string{},
	}
}

// For returns a name's own rule, or else that of its longest wildcard, or nil.
func (r *Rules) For(name string) (found *networkpb.Rule) {
	for _, rule := range r.config.GetNetwork().GetEgress().GetRules() {
		suffix, wildcard := strings.CutPrefix(rule.Host, "*")
		if rule.Host == name {
			return rule
		}
		if wildcard && strings.HasSuffix(name, suffix) && len(rule.Host) > len(found.GetHost()) {
			found = rule
		}
	}
	return found
}

// Headers returns what to set in a request to a name. Its errors never show a value.
func (r *Rules) Headers(name string) (http.Header, error) {
	headers := http.Header{}
	rule := r.For(name)
	for _, header := range rule.GetHeaders() {
		var value string
		var err error
		if sealed := header.GetSealed(); sealed != nil {
			value, err = r.creds.Keys.Unseal(networkpb.HeaderUse(r.subject.Tenant, rule.Host), r.config.OwnCopy(sealed))
		} else {
			value, err = networkpb.Fill(header.GetTemplate(), r.valueOf)
		}
		value = strings.TrimSpace(value)
		if err != nil {
			return nil, fmt.Errorf("header %s: %w", header.Name, err)
		}
		if !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("header %s: its secret has a line break or another control character", header.Name)
		}
		headers.Set(header.Name, value)
	}
	return headers, nil
}

func (r *Rules) valueOf(p networkpb.Placeholder) (string, error) {
	if p.IsToken {
		return r.headerToken(p.Name)
	}
	sealed := r.config.Secrets[p.Name]
	if sealed == nil {
		return "", fmt.Errorf("secret %q has been deleted; make it again, or change the rule", p.Name)
	}
	return r.creds.Keys.Unseal(networkpb.SecretUse(r.subject.Tenant, p.Name), sealed)
}

// ProxyPassword is that of the sandbox's own proxy.
func (r *Rules) ProxyPassword(proxy *networkpb.Proxy) (string, error) {
	if len(proxy.SealedPassword) == 0 {
		return "", nil
	}
	return r.creds.Keys.Unseal(networkpb.ProxyUse(r.subject.Tenant, proxy.Address), r.config.OwnCopy(proxy.SealedPassword))
}
