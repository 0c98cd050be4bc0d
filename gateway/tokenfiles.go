package gateway

import (
	"maps"
	"regexp"
	"slices"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
)

var tokenFileName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$`)

// readTokenFiles returns the names of the identity tokens that a new sandbox may read, in order.
// If there are any, it adds the variable that has the sandbox's daemon fetch them.
func readTokenFiles(body *api.NewSandbox) (names []string, _ error) {
	for _, name := range slices.Sorted(maps.Keys(body.IAM.Tokens)) {
		if body.IAM.Tokens[name].TokenType != api.TokenJWTFile {
			continue
		}
		if !tokenFileName.MatchString(name) {
			return nil, badRequest("iam token %.80q: the name of a %s has up to 128 letters, digits, "+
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
