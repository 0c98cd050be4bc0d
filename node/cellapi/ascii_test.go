package cellapi

import (
	"encoding/json"
	"testing"
	"unicode/utf8"
)

// Text cut at any point must decode to what it does when whole.
func FuzzASCIIString(f *testing.F) {
	for _, seed := range []string{"", "plain\n", "\"\\\x00\x7f", "é€😀", "\xff\xe2\x82", "\xed\xa0\x80😀\xf0\x9f"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		roundTrip := func(part []byte) (decoded string) {
			line := append(appendASCIIString([]byte(`{"text":`), part), '}')
			var got struct{ Text string }
			if utf8.RuneCount(line) != len(line) || !utf8.Valid(line) || json.Unmarshal(line, &got) != nil {
				t.Fatalf("%q became %s", part, line)
			}
			return got.Text
		}
		want := string([]rune(string(text)))
		for cut := range min(len(text), 64) + 1 {
			n := wholeRunes(text[:cut])
			if got := roundTrip(text[:n]) + roundTrip(text[n:]); got != want {
				t.Fatalf("%q cut at %d: got %q, want %q", text, cut, got, want)
			}
		}
	})
}
