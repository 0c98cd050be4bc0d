package ids

import (
	"regexp"
	"testing"
)

func FuzzIsSandboxIsItsPattern(f *testing.F) {
	pattern := regexp.MustCompile(`^[a-z][a-z0-9]{0,15}[a-z2-7]{20}$`)
	const tail = "abcdefghijklmnop2347"
	for _, id := range []string{
		"", tail, "a" + tail, "a19" + tail, "1a" + tail, "A" + tail, "a-" + tail, "é" + tail, "a" + tail + "\n",
		"a" + tail[1:] + "8", "aa1" + tail[1:], "abcdefghijklmnop" + tail, "abcdefghijklmnopq" + tail,
	} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, id string) {
		if want := pattern.MatchString(id); IsSandbox(id) != want {
			t.Errorf("%q: want %t", id, want)
		}
	})
}
