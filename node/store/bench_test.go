package store

import (
	"fmt"
	"testing"
)

// BenchmarkPut stores incompressible data in a directory, new or there already.
func BenchmarkPut(b *testing.B) {
	for _, again := range []bool{false, true} {
		b.Run(map[bool]string{false: "new", true: "again"}[again], func(b *testing.B) {
			s := found(b, b.TempDir(), nil)
			files := s.files(noise(1, 256*mb))
			b.SetBytes(256 * mb)
			for i := 0; b.Loop(); i++ {
				name := "a/one"
				if !again {
					name = fmt.Sprint(i, "/one")
				}
				_, err := s.Put(b.Context(), ref(name), nil, files, PutOptions{})
				s.check(err)
			}
		})
	}
}
