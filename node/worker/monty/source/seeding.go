package source

// Seeding is what the text of some code says about its random generators. Monty does not record which
// of them were given a seed.
type Seeding struct {
	// SeedsModule is set by a seed or a state for the functions of the module random, and
	// UnseedsModule by a later random.seed() with none.
	SeedsModule   bool `json:"seedsModule,omitzero"`
	UnseedsModule bool `json:"-"`
	// MakesUnseeded is set by Random() with no seed.
	MakesUnseeded bool `json:"makesUnseeded,omitzero"`
	// SeedsInstance is set by a seed or a state for an object other than the module.
	SeedsInstance bool `json:"seedsInstance,omitzero"`
}

// Then returns the seeding of s's code followed by next's.
func (s Seeding) Then(next Seeding) Seeding {
	return Seeding{
		SeedsModule:   next.SeedsModule || s.SeedsModule && !next.UnseedsModule,
		MakesUnseeded: s.MakesUnseeded || next.MakesUnseeded,
		SeedsInstance: s.SeedsInstance || next.SeedsInstance,
	}
}

func (t *text) seeding() (s Seeding) {
	module := "random"
	for i := range t.tokens {
		if t.has(i, "random", "as") {
			module = t.word(i + 2)
		}
		if t.word(i+1) != "(" || t.word(i-1) == "def" {
			continue
		}
		hasSeed := !t.has(i+2, ")") && !t.has(i+2, "None", ")")
		switch word := t.word(i); {
		case word == "Random":
			s.MakesUnseeded = s.MakesUnseeded || !hasSeed
		case word != "seed" && word != "setstate":
		case t.word(i-1) != "." || t.word(i-2) == module || t.word(i-2) == "random":
			s.SeedsModule, s.UnseedsModule = hasSeed, !hasSeed
		default:
			s.SeedsInstance = s.SeedsInstance || hasSeed
		}
	}
	return s
}
