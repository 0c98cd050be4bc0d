package source

import (
	"fmt"
	"slices"
	"strings"
)

// Monty gives a new dictionary at each use of os.environ. The edits here use one that the helpers keep, and
// whose changes they pass on whenever they are called.
const (
	environ       = Helpers + ".environ"
	environShared = environ + ".shared()"
	getenv        = environ + ".getenv"
	// SaveEnviron is a statement that passes on the changes, and brings the dictionary up to date.
	SaveEnviron = environ + ".save()"
	environSave = "; " + SaveEnviron
)

var changingMethods = []string{"update", "setdefault", "pop", "clear"}

// Environ is what a context's cells have done with os.environ.
type Environ struct {
	// IsShared says that code may have it under another name, and so may change it at any time.
	IsShared bool `json:"isShared,omitzero"`
	// Modules are other names for the module os.
	Modules []string `json:"modules,omitempty"`
}

func (e Environ) withModulesOf(t *text) Environ {
	for i := range t.tokens {
		if name := t.word(i + 2); t.has(i, "os", "as") && !slices.Contains(e.Modules, name) {
			e.Modules = append(slices.Clip(e.Modules), name)
		}
	}
	return e
}

// isAt reports whether the three tokens from i on are that attribute of the module os.
func (e Environ) isAt(t *text, i int, attribute string) bool {
	return t.has(i+1, ".", attribute) && t.word(i-1) != "." && (t.word(i) == "os" || slices.Contains(e.Modules, t.word(i)))
}

// isPassedOn reports whether the os.environ at i is used as a whole, which may give it another name.
func (t *text) isPassedOn(i int) bool {
	return !slices.Contains([]string{".", "[", "="}, t.word(i+3)) && t.word(i-1) != "in"
}

// importedEnviron returns the name that "from os import" at i gives to environ, or "".
func (t *text) importedEnviron(i int) string {
	if !t.has(i, "from", "os", "import") {
		return ""
	}
	for end := t.statementEnd(i); i < len(t.tokens) && t.tokens[i].end <= end; i++ {
		if t.has(i, "environ", "as") {
			return t.word(i + 2)
		}
		if t.word(i) == "environ" {
			return "environ"
		}
	}
	return ""
}

// environEdits make changes to os.environ last. Reads are left alone until it is shared.
func (t *text) environEdits(before Environ) (_ Environ, edits []edit) {
	e := before.withModulesOf(t)
	for i := range t.tokens {
		e.IsShared = e.IsShared || e.isAt(t, i, "environ") && t.isPassedOn(i) || t.importedEnviron(i) != ""
	}
	for i := range t.tokens {
		switch name := t.importedEnviron(i); {
		case name != "":
			end := t.statementEnd(i)
			edits = append(edits, edit{end, end, "; " + name + " = " + environShared})
		case e.IsShared && e.isAt(t, i, "getenv") && t.word(i+3) == "(":
			edits = append(edits, t.replace(i, i+2, getenv))
		case !e.isAt(t, i, "environ"):
		case t.callsChangingMethod(i + 3):
			edits = append(edits, t.replace(i, i+2, environ))
		case t.assignsItem(i + 3):
			end := t.statementEnd(i)
			edits = append(edits, t.replace(i, i+2, environShared), edit{end, end, environSave})
		case e.IsShared && t.word(i+3) != "=":
			edits = append(edits, t.replace(i, i+2, environShared))
		}
	}
	return e, edits
}

func (t *text) callsChangingMethod(dot int) bool {
	return t.word(dot) == "." && slices.Contains(changingMethods, t.word(dot+1))
}

// assignsItem reports whether the token at open is a bracket, after whose end a string is assigned.
func (t *text) assignsItem(open int) bool {
	if t.word(open) != "[" {
		return false
	}
	i := t.closing(open) + 1
	return (t.word(i) == "=" || t.has(i, "+", "=")) && t.tokens[i].depth == 0
}

// statementEnd returns the offset at which the simple statement with the token at i ends.
func (t *text) statementEnd(i int) int32 {
	for i+1 < len(t.tokens) && t.tokens[i+1].indent < 0 && t.word(i+1) != ";" {
		i++
	}
	return t.tokens[i].end
}

// A LostChangeError refuses a module that changes os.environ. Modules are not edited.
type LostChangeError struct{ Line int }

func (e *LostChangeError) Error() string {
	return fmt.Sprintf("line %d changes os.environ, which only a cell can do", e.Line)
}

func (t *text) checkEnviron() error {
	e := Environ{}.withModulesOf(t)
	isAlias := map[string]bool{}
	for i := range t.tokens {
		if name := t.importedEnviron(i); name != "" {
			isAlias[name] = true
		} else if t.word(i-1) == "=" && e.isAt(t, i, "environ") && t.isPassedOn(i) && t.tokens[i].depth == 0 {
			isAlias[t.word(i-2)] = true
		}
	}
	for i, tok := range t.tokens {
		after := i + 1
		if e.isAt(t, i, "environ") {
			after = i + 3
		} else if !isAlias[t.word(i)] {
			continue
		}
		if t.callsChangingMethod(after) || t.assignsItem(after) {
			return &LostChangeError{Line: 1 + strings.Count(t.code[:tok.start], "\n")}
		}
	}
	return nil
}
