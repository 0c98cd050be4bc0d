package store

import (
	"fmt"
	"testing"

	"skerry.dev/skerry/proto/stored"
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

// BenchmarkPutLayers stores a layer of incompressible data in a directory, and then snapshots
// that each add 1 MiB to it.
func BenchmarkPutLayers(b *testing.B) {
	c := found(b, b.TempDir(), nil).newChain(noise(1, 1024*mb))
	saved := 0
	save := func(opts PutOptions) {
		saved++
		_, err := c.trySave(fmt.Sprint("a/", saved), opts)
		c.check(err)
	}
	c.check(stored.Sync(c.layers[0]))
	b.Run("first", func(b *testing.B) {
		b.SetBytes(1024 * mb)
		for b.Loop() {
			save(PutOptions{Rewrite: true})
		}
	})
	for name, opts := range map[string]PutOptions{"checkpoint": {TrustChunks: true}, "snapshot": {}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				c.layers = c.layers[:1]
				c.add(noise(2, mb))
				b.StartTimer()
				save(opts)
			}
		})
	}
}
