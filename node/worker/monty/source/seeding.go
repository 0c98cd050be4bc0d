package source

import "strings"

// Seeding is what is known of a context's random generators. Monty does not record which of them were given
// a seed. But the text of the code says which may have none, and one that has none asks for entropy.
type Seeding struct {
	// SeedsModule is set by a seed or a state for the functions of the module random, and
	// MayUnseedModule if that seed may be None.
	SeedsModule     bool `json:"seedsModule,omitzero"`
	MayUnseedModule bool `json:"mayUnseedModule,omitzero"`
	// MayMakeUnseeded is set by any use of Random, or of an instance's seed, but one with a literal.
	MayMakeUnseeded bool `json:"mayMakeUnseeded,omitzero"`
	// HasUnseeded is set once an instance may have asked for entropy.
	HasUnseeded bool `json:"hasUnseeded,omitzero"`

	unseedsModule bool // by random.seed()
}

// Then returns the seeding of s's code followed by next's.
func (s Seeding) Then(next Seeding) Seeding {
	if next.SeedsModule || next.unseedsModule {
		s.SeedsModule, s.MayUnseedModule = next.SeedsModule, next.MayUnseedModule
	}
	s.MayMakeUnseeded = s.MayMakeUnseeded || next.MayMakeUnseeded
	return s
}

// AfterEntropy returns the seeding once some generator has asked for entropy.
func (s Seeding) AfterEntropy() Seeding {
	s.SeedsModule = s.SeedsModule && !s.MayUnseedModule
	s.HasUnseeded = s.MayMakeUnseeded
	return s
}

func (t *text) seeding() (s Seeding) {
	module := "random"
	inImport := false
	for i, tok := range t.tokens {
		word := t.word(i)
		inImport = word == "import" || inImport && tok.indent < 0 && word != ";"
		if t.has(i, "random", "as") {
			module = t.word(i + 2)
		}
		isCall := t.word(i+1) == "(" && t.word(i-1) != "def"
		hasLiteral := isCall && t.isLiteral(i+2)
		switch {
		case word == "Random":
			isOnlyImported := inImport && t.word(i+1) != "as"
			s.MayMakeUnseeded = s.MayMakeUnseeded || !hasLiteral && !isOnlyImported
		case !isCall || word != "seed" && word != "setstate":
		case t.word(i-1) != "." || t.word(i-2) == module || t.word(i-2) == "random":
			s.unseedsModule = t.has(i+2, ")") || t.has(i+2, "None", ")")
			s.SeedsModule = !s.unseedsModule
			s.MayUnseedModule = word == "seed" && !hasLiteral
		case word == "seed":
			s.MayMakeUnseeded = s.MayMakeUnseeded || !hasLiteral
		}
	}
	return s
}

// isLiteral reports whether a call's whole argument, which starts at i, is a plain number or string.
func (t *text) isLiteral(i int) bool {
	word := t.word(i)
	if word == `"` || word == "'" {
		return t.has(i+1, word, ")")
	}
	return strings.IndexAny(word, "0123456789") == 0 && t.word(i+1) == ")"
}
