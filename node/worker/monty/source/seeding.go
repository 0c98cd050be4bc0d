package source

import "strings"

// These come before a seed that may be None, and afterSeed after it. The helpers note whether it is.
const (
	beforeModuleSeed   = Helpers + ".module_seed("
	beforeInstanceSeed = Helpers + ".instance_seed("
	afterSeed          = ", _skerry_seed=0)"
)

// Seeding is what the text of some code says about its random generators. Monty does not record which
// of them were given a seed.
type Seeding struct {
	// Module is about the last seed or state for the functions of the module random.
	Module Seed `json:"module,omitzero"`
	// MakesUnseeded is set by any use of Random, or of an instance's seed, that may give it none
	// without the helpers' knowing.
	MakesUnseeded bool `json:"makesUnseeded,omitzero"`
}

// A Seed says whether a call gives one. It is zero if there is no call.
type Seed int

// The kinds of Seed.
const (
	MaybeNone Seed = iota + 1
	Given
	NotedByHelpers
)

// Then returns the seeding of s's code followed by next's.
func (s Seeding) Then(next Seeding) Seeding {
	if next.Module != 0 {
		s.Module = next.Module
	}
	s.MakesUnseeded = s.MakesUnseeded || next.MakesUnseeded
	return s
}

// seeding returns no edits unless mayEdit is set.
func (t *text) seeding(mayEdit bool) (s Seeding, edits []edit) {
	seedOf := func(call int, before string) Seed {
		first := call + 2
		switch {
		case t.word(call+1) != "(" || t.word(first) == ")":
			return MaybeNone
		case t.isLiteral(first):
			return Given
		case !mayEdit || !t.isPlainArgument(first):
			return MaybeNone
		}
		edits = append(edits, t.surround(first, t.argumentEnd(first), before, afterSeed)...)
		return NotedByHelpers
	}
	module := "random"
	inImport := false
	for i, tok := range t.tokens {
		word := t.word(i)
		inImport = word == "import" || inImport && tok.indent < 0 && word != ";"
		if t.has(i, "random", "as") {
			module = t.word(i + 2)
		}
		isCall := t.word(i+1) == "(" && t.word(i-1) != "def"
		isOfModule := t.word(i-1) != "." || t.word(i-2) == module || t.word(i-2) == "random"
		switch {
		case t.word(i-1) == "def" || t.word(i-1) == "class" || inImport && t.word(i+1) != "as":
		case isCall && isOfModule && word == "setstate":
			s.Module = Given
		case isCall && isOfModule && word == "seed":
			s.Module = seedOf(i, beforeModuleSeed)
		case word == "Random", isCall && word == "seed":
			s.MakesUnseeded = seedOf(i, beforeInstanceSeed) == MaybeNone || s.MakesUnseeded
		}
	}
	return s, edits
}

// isLiteral reports whether a call's whole argument, which starts at i, is a plain number or string.
func (t *text) isLiteral(i int) bool {
	word := t.word(i)
	if word == `"` || word == "'" {
		return t.has(i+1, word, ")")
	}
	return strings.IndexAny(word, "0123456789") == 0 && t.word(i+1) == ")"
}

// isPlainArgument reports whether the one that starts at i could be followed by another.
func (t *text) isPlainArgument(i int) bool {
	return !strings.HasPrefix(t.word(i), "*") && t.word(i) != "lambda" && t.word(i+1) != "=" && !t.isGenerator(i)
}
