package clip

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestAnyWayOfWritingGivesTheSameEnds(t *testing.T) {
	const text = "abcdefghijklmnopqrstuvwxyz0123456789"
	for size := range len(text) {
		want := text[:size]
		if size > 8 {
			want = fmt.Sprintf("%s\n[... %d bytes left out ...]\n%s", text[:4], size-8, text[size-4:size])
		}
		for step := 1; step <= len(text); step++ {
			b := New(8)
			for part := range slices.Chunk([]byte(text[:size]), step) {
				if n, err := b.Write(part); n != len(part) || err != nil || len(b.head)+len(b.tail) >= 16 {
					t.Fatalf("wrote %d of %d (%v), and holds %q %q", n, len(part), err, b.head, b.tail)
				}
			}
			if got := b.String(); got != want || b.Cut() != (size > 8) {
				t.Fatalf("%d bytes in steps of %d gave %q, want %q", size, step, got, want)
			}
		}
	}
}

func TestCharactersAreNotSplit(t *testing.T) {
	b := New(8)
	fmt.Fprint(b, strings.Repeat("€", 5))
	if got, want := b.String(), "€\n[... 9 bytes left out ...]\n€"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
