// Package backuppb is what a backup holds, and how a deployment is taken back to one.
package backuppb

import (
	"strings"

	"skerry.dev/skerry/proto/api"
)

// Effects is a list of what a restore does.
type Effects []*Effect

// Add appends an Effect.
func (e *Effects) Add(action Effect_Action, kind, name, why string) {
	*e = append(*e, &Effect{Action: action, Kind: kind, Name: name, Why: why})
}

// Describe returns the effects as an operator is shown them. region is empty for the federation.
func (e Effects) Describe(region string) []api.Effect {
	described := make([]api.Effect, len(e))
	for i, effect := range e {
		action := strings.ToLower(strings.TrimPrefix(effect.Action.String(), "ACTION_"))
		described[i] = api.Effect{Region: region, Action: action, Kind: effect.Kind, Name: effect.Name, Why: effect.Why}
	}
	return described
}
