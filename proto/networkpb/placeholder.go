package networkpb

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A Placeholder, in a header's template, stands for a secret or an identity token.
type Placeholder struct {
	IsToken bool
	Name    string
}

const (
	placeholderStart = "${e2b."
	secretStart      = "${e2b.secrets."
	tokenStart       = "${e2b.identity.tokens."
)

var placeholderPattern = regexp.MustCompile(`\$\{e2b\.[^{}]*\}?`)

func (p Placeholder) String() string {
	if p.IsToken {
		return tokenStart + p.Name + "}"
	}
	return secretStart + p.Name + "}"
}

// IsTemplate reports whether a header's value is meant to have placeholders.
func IsTemplate(value string) bool { return strings.Contains(value, placeholderStart) }

// Fill replaces a template's placeholders. What it puts in is not searched again.
func Fill(template string, valueOf func(Placeholder) (string, error)) (_ string, err error) {
	filled := placeholderPattern.ReplaceAllStringFunc(template, func(text string) (value string) {
		inner, closed := strings.CutSuffix(text, "}")
		secret, isSecret := strings.CutPrefix(inner, secretStart)
		token, isToken := strings.CutPrefix(inner, tokenStart)
		switch {
		case err != nil:
		case closed && isSecret:
			value, err = valueOf(Placeholder{Name: strings.ToLower(secret)})
		case closed && isToken:
			value, err = valueOf(Placeholder{IsToken: true, Name: token})
		default:
			err = fmt.Errorf("a placeholder is %sNAME} or %sNAME}", secretStart, tokenStart)
		}
		return value
	})
	return filled, err
}

// Placeholders returns the placeholders that the rules use, each once.
func (e *Egress) Placeholders() (all []Placeholder) {
	for _, rule := range e.GetRules() {
		for _, header := range rule.Headers {
			_, _ = Fill(header.GetTemplate(), func(p Placeholder) (string, error) { // the gateway has checked it
				if !slices.Contains(all, p) {
					all = append(all, p)
				}
				return "", nil
			})
		}
	}
	return all
}

// A sealed value opens only for the use that it was sealed for. These name the uses.

// SecretUse names the use of a tenant's secret.
func SecretUse(tenant, name string) string { return "secret/" + tenant + "/" + name }

// WebhookUse names the use of the secret with which a webhook's deliveries are signed.
func WebhookUse(tenant, id string) string { return "webhook/" + tenant + "/" + id }

// HeaderUse names the use of a header's value in a rule for a host.
func HeaderUse(tenant, host string) string { return "header/" + tenant + "/" + host }

// ProxyUse names the use of a proxy's password.
func ProxyUse(tenant, address string) string { return "proxy/" + tenant + "/" + address }
