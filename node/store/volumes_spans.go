package store

import (
	"bytes"
	"slices"
	"sort"
)

// A Span is the keys from First up to, and without, End.
type Span struct{ First, End []byte }

// spans are in order, and do not touch.
type spans []Span

func mergeSpans(all []Span) (merged spans) {
	byFirst := func(a, b Span) int { return bytes.Compare(a.First, b.First) }
	for _, span := range slices.SortedFunc(slices.Values(all), byFirst) {
		last := len(merged) - 1
		switch {
		case bytes.Compare(span.First, span.End) >= 0: // it is empty
		case last < 0 || bytes.Compare(span.First, merged[last].End) > 0:
			merged = append(merged, span)
		case bytes.Compare(span.End, merged[last].End) > 0:
			merged[last].End = span.End
		}
	}
	return merged
}

// from returns the spans that end after a key.
func (s spans) from(key []byte) spans {
	return s[sort.Search(len(s), func(i int) bool { return bytes.Compare(s[i].End, key) > 0 }):]
}

func (s spans) contain(key []byte) bool {
	rest := s.from(key)
	return len(rest) > 0 && bytes.Compare(rest[0].First, key) <= 0
}

// overlap takes a nil End for none.
func (s spans) overlap(span Span) bool {
	rest := s.from(span.First)
	return len(rest) > 0 && (span.End == nil || bytes.Compare(rest[0].First, span.End) < 0)
}
