package sparse

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A file changes at random, and is saved as a new layer each time. The layers
// always merge to the file, and each holds just the blocks that changed.
func TestLayersHoldWhatChangedAndNoMore(t *testing.T) {
	const blocks = 700
	for seed := range uint64(10) {
		dice, dir := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		create := func(name string) *os.File {
			f, err := os.Create(filepath.Join(dir, name))
			check(t, err)
			t.Cleanup(func() { f.Close() })
			return f
		}
		live, saved := create("live"), make([]byte, blocks*blockSize)
		check(t, live.Truncate(blocks*blockSize))
		var layers []string
		for round := range 6 {
			for range dice.IntN(8) {
				// Zeros over data are a change too.
				data := bytes.Repeat([]byte{byte(dice.IntN(3))}, 1+dice.IntN(300*blockSize))
				_, err := live.WriteAt(data, dice.Int64N(int64(len(saved)-len(data))))
				check(t, err)
			}
			now, err := os.ReadFile(live.Name())
			check(t, err)
			var changed, held int64
			for at := 0; at < len(now); at += blockSize {
				if !bytes.Equal(now[at:at+blockSize], saved[at:at+blockSize]) {
					changed += blockSize
				}
			}

			layer := create(fmt.Sprint("layer", round))
			check(t, Overlay(layer, live))
			check(t, Thin(layer, layers))
			layers, saved = append(layers, layer.Name()), now
			check(t, extents(layer, func(start, end int64) error { held += end - start; return nil }))
			check(t, MergeToFile(filepath.Join(dir, "merged"), layers))
			if merged, _ := os.ReadFile(filepath.Join(dir, "merged")); !bytes.Equal(merged, now) || held != changed {
				t.Fatalf("seed %d, round %d: %d bytes changed, the layer holds %d, merged equal: %v", seed, round, changed, held, bytes.Equal(merged, now))
			}
		}
	}
}
