package api

import (
	"strings"
	"testing"
)

func TestIsRequestID(t *testing.T) {
	for id, want := range map[string]bool{
		"3f2b8c1e-9d4a-4f6b-8a7c-1e2d3c4b5a69":     true,
		"Root=1-67891233-abcdef012345678912345678": true,
		"":                               false,
		"short":                          false,
		strings.Repeat("a", 129):         false,
		"two words here":                 false,
		"one\nlevel=ERROR":               false,
		"grüße-aus-köln":                 false,
		"e2b_" + strings.Repeat("0", 40): false,
		"skerry_admin_" + strings.Repeat("0", 64): false,
	} {
		if IsRequestID(id) != want {
			t.Errorf("%q: want %t", id, want)
		}
	}
}
