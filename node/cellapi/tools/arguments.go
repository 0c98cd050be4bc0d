package tools

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Call is a call as a cell's code has made it.
type Call struct {
	Name       string            `json:"name"`
	Positional []json.RawMessage `json:"positional"`
	// Named is nil from a language that has no named arguments. Its last one may then hold them.
	Named map[string]json.RawMessage `json:"named"`
}

// bind returns a call's arguments by name. Whether they fit the schema is for the client to
// judge, which cannot rely on a sandbox anyway.
func (t Tool) bind(call Call) (map[string]json.RawMessage, error) {
	positional, named := call.Positional, call.Named
	if named == nil {
		positional, named = t.splitOffNamed(positional)
	}
	if len(positional) > len(t.Parameters) {
		return nil, fmt.Errorf("it was given %d arguments by position, and takes %d: (%s)",
			len(positional), len(t.Parameters), strings.Join(t.Parameters, ", "))
	}
	arguments := make(map[string]json.RawMessage)
	maps.Copy(arguments, named)
	for i, value := range positional {
		name := t.Parameters[i]
		if _, repeated := arguments[name]; repeated {
			return nil, fmt.Errorf("it was given two values for %s", name)
		}
		arguments[name] = value
	}
	return arguments, nil
}

// splitOffNamed takes an object at the end for the named arguments, unless it is more likely the
// value of the parameter in its place.
func (t Tool) splitOffNamed(all []json.RawMessage) (positional []json.RawMessage, named map[string]json.RawMessage) {
	last := len(all) - 1
	if last < 0 || json.Unmarshal(all[last], &named) != nil || named == nil {
		return all, nil
	}
	if last < len(t.Parameters) && t.takesObject[t.Parameters[last]] && !t.completes(named, t.Parameters[last:]) {
		return all, nil
	}
	return all[:last], named
}

// completes reports whether named has only some of the parameters, and all the required ones.
func (t Tool) completes(named map[string]json.RawMessage, parameters []string) bool {
	found := 0
	for _, name := range parameters {
		if _, given := named[name]; given {
			found++
		} else if slices.Contains(t.Required, name) {
			return false
		}
	}
	return found == len(named)
}
