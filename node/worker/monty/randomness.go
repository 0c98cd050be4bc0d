package monty

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"math"
	mathrand "math/rand/v2"

	"skerry.dev/skerry/node/worker/monty/source"
)

// Monty has no call that reseeds, and its code cannot list the generators that exist. So a copy's
// are changed in its dump, which is CBOR. These bytes are not UTF-8, so no str can have them.
const (
	// generatorStart is that of {"rng": {"state": [624 integers], "index": …}, "gauss_next": …}.
	generatorStart = "\xa2\x63rng\xa2\x65state\x99\x02\x70"
	generatorWords = 624
	// moduleKey comes before the generator of the module's own functions.
	moduleKey = "\x66random\xa2\x66module"
	gaussKey  = "\x6agauss_next"
	// The helpers keep these, to say what they have seen of seeds.
	seededModule     = "\xffseeded module"
	unseededInstance = "\xffunseeded instance"

	cborUint8   = 0x18
	cborUint16  = 0x19
	cborUint32  = 0x1a
	cborFloat64 = 0xfb
)

// reseed gives new states to the generators in a dump that may have no seed, and reports whether there
// were any. Instances cannot be told apart, so that is all of them or none. No byte moves. A generator that
// has never been used has no state, and gets a fresh one later.
func reseed(dump []byte, seeding source.Seeding) (changed bool) {
	if !bytes.Contains(dump, []byte(generatorStart)) {
		return false
	}
	hasUnseeded := seeding.MakesUnseeded || bytes.Contains(dump, []byte(unseededInstance))
	isModuleSeeded := seeding.Module == source.Given ||
		seeding.Module == source.NotedByHelpers && bytes.Contains(dump, []byte(seededModule))
	for at := 0; ; {
		found := bytes.Index(dump[at:], []byte(generatorStart))
		if found < 0 {
			return changed
		}
		isUnseeded := hasUnseeded
		if bytes.HasSuffix(dump[:at+found], []byte(moduleKey)) {
			isUnseeded = !isModuleSeeded
		}
		at += found + len(generatorStart)
		if isUnseeded {
			reseedGenerator(dump[at:])
			changed = true
		}
	}
}

// reseedGenerator takes a dump from a generator's first word on.
func reseedGenerator(rest []byte) {
	for range generatorWords {
		if len(rest) < 5 {
			return
		}
		switch rest[0] {
		case cborUint32:
			rand.Read(rest[1:5])
			rest = rest[5:]
		case cborUint16: // as one word in 65,536 is
			rest = rest[3:]
		case cborUint8:
			rest = rest[2:]
		default:
			rest = rest[1:]
		}
	}
	// gauss() makes two numbers at a time, and keeps one.
	_, kept, _ := bytes.Cut(rest, []byte(gaussKey))
	if len(kept) > 8 && kept[0] == cborFloat64 {
		binary.BigEndian.PutUint64(kept[1:], math.Float64bits(mathrand.NormFloat64()))
	}
}
