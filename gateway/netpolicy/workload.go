package netpolicy

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/networkpb"
)

func (r *Reader) readWorkload(body api.IAM) (*networkpb.Workload, error) {
	if len(body.Tokens) > maxIAMTokens {
		return nil, httpx.BadRequest("iam has more than %d tokens", maxIAMTokens)
	}
	if len(r.Keys.VerifyingKeys(time.Now())) == 0 {
		return nil, auth.ErrNoWorkloadKey
	}
	unfit := func(text string) bool {
		return text == "" || len(text) > maxIAMTextBytes || strings.ContainsFunc(text, unicode.IsControl)
	}
	workload := &networkpb.Workload{Issuer: r.Issuer, Audiences: map[string]string{}}
	for name, token := range body.Tokens {
		switch {
		case unfit(name) || strings.ContainsAny(name, "{}"):
			return nil, httpx.BadRequest("iam token %.80q: a name has 1 to %d bytes, and no braces or control characters",
				name, maxIAMTextBytes)
		case unfit(token.Audience):
			return nil, httpx.BadRequest("iam token %.80q: audience has 1 to %d bytes, and no control characters",
				name, maxIAMTextBytes)
		case token.TokenType != api.TokenJWTSVID && token.TokenType != api.TokenJWTFile:
			return nil, httpx.BadRequest("iam token %.80q: tokenType must be %s or %s", name, api.TokenJWTSVID, api.TokenJWTFile)
		}
		workload.Audiences[name] = token.Audience
	}
	return workload, nil
}

var tokenFileName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$`)

// readTokenFiles returns the names of the identity tokens that a new sandbox may read, in order.
// If there are any, it adds the variable that has the sandbox's daemon fetch them.
func readTokenFiles(body *api.NewSandbox) (names []string, _ error) {
	for _, name := range slices.Sorted(maps.Keys(body.IAM.Tokens)) {
		if body.IAM.Tokens[name].TokenType != api.TokenJWTFile {
			continue
		}
		if !tokenFileName.MatchString(name) {
			return nil, httpx.BadRequest("iam token %.80q: the name of a %s has up to 128 letters, digits, "+
				"underscores, hyphens and dots, and starts with neither of the last two", name, api.TokenJWTFile)
		}
		names = append(names, name)
	}
	if len(names) > 0 {
		env := map[string]string{}
		maps.Copy(env, body.EnvVars)
		env[guestpb.TokensVariable] = guestpb.TokensDir
		body.EnvVars = env
	}
	return names, nil
}
