// Package mask keeps secrets out of the text that a timeline stores.
package mask

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/api"
)

// minPart is the least of a secret that is masked where a text has been cut.
const minPart = 3

// shapes match what is secret whatever its value: JSON web tokens, and the deployment's API keys. Each
// starts with a literal, which makes the search fast.
var shapes = []*regexp.Regexp{
	regexp.MustCompile(`eyJ[\w-]{10,}\.ey[\w-]*(?:\.[\w-]*)?`),
	regexp.MustCompile(`e2b_[0-9a-f]{16,}`),
	regexp.MustCompile(`skerry_admin_[\w-]{16,}`),
}

// Cuts says at which ends a text is only a part, so that a secret may go on beyond it.
type Cuts struct{ Start, End bool }

// A Masker never changes.
type Masker struct {
	pieces []string // sorted
	// starts has a bit for the first two bytes of each piece.
	starts [1 << 16 / 64]uint64
	// digests are those of tokens that are not known themselves.
	digests map[string]bool
}

func newMasker(pieces []string) *Masker {
	slices.Sort(pieces)
	m := &Masker{pieces: slices.Compact(pieces)}
	for _, piece := range m.pieces {
		pair := int(piece[0])<<8 | int(piece[1])
		m.starts[pair/64] |= 1 << (pair % 64)
	}
	return m
}

// String masks a whole text, and makes it valid UTF-8.
func (m *Masker) String(text string) string { return m.Part(text, Cuts{}) }

// Part is String for a text that may have been cut.
func (m *Masker) Part(text string, cuts Cuts) string {
	return strings.ToValidUTF8(string(m.Bytes([]byte(text), cuts)), "\uFFFD")
}

// Prefix is String for the first n bytes of a text.
func (m *Masker) Prefix(text string, n int) string {
	return m.Part(text[:min(len(text), n)], Cuts{End: len(text) > n})
}

// Bytes returns text itself if it has no secret.
func (m *Masker) Bytes(text []byte, cuts Cuts) []byte {
	spans := m.find(string(text), cuts)
	if len(spans) == 0 {
		return text
	}
	slices.SortFunc(spans, func(a, b span) int { return a.start - b.start })
	var masked bytes.Buffer
	done := 0
	for i, s := range spans {
		if i == 0 || s.start > done {
			masked.Write(text[done:s.start])
			masked.WriteString(api.Redacted)
		}
		done = max(done, s.end)
	}
	masked.Write(text[done:])
	return masked.Bytes()
}

type span struct{ start, end int }

func (m *Masker) find(text string, cuts Cuts) (spans []span) {
	for i := 0; i+1 < len(text); i++ {
		if pair := int(text[i])<<8 | int(text[i+1]); m.starts[pair/64]&(1<<(pair%64)) == 0 {
			continue
		}
		switch n, last := m.longestAt(text[i:]), len(spans)-1; {
		case n == 0:
		case last >= 0 && spans[last].end >= i:
			spans[last].end = max(spans[last].end, i+n)
		default:
			spans = append(spans, span{i, i + n})
		}
	}
	spans = append(spans, m.findTokens(text)...)
	for _, shape := range shapes {
		for _, match := range shape.FindAllStringIndex(text, -1) {
			spans = append(spans, span{match[0], match[1]})
		}
	}
	for n := minPart; n <= min(len(text), pieceBytes); n++ {
		if cuts.Start && m.hasPieceEnding(text[:n]) {
			spans = append(spans, span{0, n})
		}
		if cuts.End && m.hasPieceStarting(text[len(text)-n:]) {
			spans = append(spans, span{len(text) - n, len(text)})
		}
	}
	return spans
}

// longestAt returns the length of the longest piece that text starts with, or zero.
func (m *Masker) longestAt(text string) int {
	for key := text[:min(len(text), pieceBytes)]; len(key) >= minSecret; {
		i, found := slices.BinarySearch(m.pieces, key)
		if found {
			return len(key)
		}
		if i == 0 {
			break
		}
		// A piece that key starts with is also a start of the last piece that sorts before key.
		before, shared := m.pieces[i-1], 0
		for shared < len(before) && before[shared] == key[shared] {
			shared++
		}
		key = key[:shared]
	}
	return 0
}

func (m *Masker) hasPieceStarting(text string) bool {
	i, _ := slices.BinarySearch(m.pieces, text)
	return i < len(m.pieces) && strings.HasPrefix(m.pieces[i], text)
}

func (m *Masker) hasPieceEnding(text string) bool {
	return slices.ContainsFunc(m.pieces, func(piece string) bool { return strings.HasSuffix(piece, text) })
}
