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
			var changed, inLayer int64
			for at := 0; at < len(now); at += blockSize {
				if !bytes.Equal(now[at:at+blockSize], saved[at:at+blockSize]) {
					changed += blockSize
				}
			}

			layer := create(fmt.Sprint("layer", round))
			check(t, Diff(layer, live, append(layers, layer.Name())))
			layers = append(layers, layer.Name())
			saved = now
			check(t, Extents(layer, func(start, end int64) error { inLayer += end - start; return nil }))
			check(t, MergeToFile(filepath.Join(dir, "merged"), layers))
			if merged, _ := os.ReadFile(filepath.Join(dir, "merged")); !bytes.Equal(merged, now) || inLayer != changed {
				t.Fatalf("seed %d, round %d: %d bytes changed, the layer holds %d, merged equal: %v",
					seed, round, changed, inLayer, bytes.Equal(merged, now))
			}
		}
	}
}

func fill(blocks int, b byte) []byte { return bytes.Repeat([]byte{b}, blocks*blockSize) }

// newLayer returns a file of the given size in blocks, which has data at the given blocks.
func newLayer(t *testing.T, blocks int64, data map[int64][]byte) *os.File {
	f, err := os.CreateTemp(t.TempDir(), "a, b")
	check(t, err)
	t.Cleanup(func() { f.Close() })
	check(t, f.Truncate(blocks*blockSize))
	for block, content := range data {
		_, err := f.WriteAt(content, block*blockSize)
		check(t, err)
	}
	return f
}

// randomLayers returns layers that overlap at random, and the file that they make.
func randomLayers(t *testing.T, seed uint64, count int) (paths []string, want []byte) {
	const blocks = 900
	dice := rand.New(rand.NewPCG(seed, 0))
	want = make([]byte, blocks*blockSize)
	for range count {
		layer := newLayer(t, blocks, nil)
		for range dice.IntN(12) {
			data := fill(1+dice.IntN(40), byte(dice.IntN(4)))
			offset := dice.IntN(blocks-len(data)/blockSize+1) * blockSize
			_, err := layer.WriteAt(data, int64(offset))
			check(t, err)
			copy(want[offset:], data)
		}
		paths = append(paths, layer.Name())
	}
	return paths, want
}

func dataBlocks(t *testing.T, f *os.File) string {
	var runs [][2]int64
	check(t, Extents(f, func(start, end int64) error {
		runs = append(runs, [2]int64{start / blockSize, end / blockSize})
		return nil
	}))
	return fmt.Sprint(runs)
}

func TestAStackReadsAsItsLayersWereWritten(t *testing.T) {
	for seed := range uint64(16) {
		paths, want := randomLayers(t, seed, int(seed)+1)
		stack, err := Open(paths)
		check(t, err)
		t.Cleanup(stack.Close)
		const step = 3*blockSize + 100
		for offset := 0; offset+step <= len(want); offset += step {
			got := bytes.Repeat([]byte{0xff}, step)
			check(t, stack.Read(got, int64(offset)))
			if !bytes.Equal(got, want[offset:offset+step]) {
				t.Fatalf("seed %d: it differs at %d", seed, offset)
			}
			next, err := stack.NextData(int64(offset))
			check(t, err)
			if len(bytes.Trim(want[offset:next], "\x00")) > 0 {
				t.Fatalf("seed %d: there is data between %d and %d", seed, offset, next)
			}
		}
	}
}

func TestDiffBringsItsOwnLayerUpToDate(t *testing.T) {
	base := newLayer(t, 8, map[int64][]byte{0: fill(4, 1)})
	staged := newLayer(t, 8, map[int64][]byte{1: fill(2, 2)})
	live := newLayer(t, 8, map[int64][]byte{0: fill(2, 1), 2: fill(1, 2), 3: fill(1, 1), 6: fill(1, 3)})
	layers := []string{base.Name(), staged.Name()}
	check(t, Diff(staged, live, layers))

	merged := filepath.Join(t.TempDir(), "merged")
	check(t, MergeToFile(merged, layers))
	got, err := os.ReadFile(merged)
	check(t, err)
	want, err := os.ReadFile(live.Name())
	check(t, err)
	if !bytes.Equal(got, want) || dataBlocks(t, staged) != "[[1 3] [6 7]]" {
		t.Errorf("the layer has %s; merged equal: %v", dataBlocks(t, staged), bytes.Equal(got, want))
	}
}

func TestThinKeepsZerosOnlyOverData(t *testing.T) {
	below := newLayer(t, 1000, map[int64][]byte{100: fill(100, 1), 700: fill(100, 2)})
	layer := newLayer(t, 1000, map[int64][]byte{0: fill(600, 0), 700: fill(50, 2), 750: fill(50, 3), 900: fill(2, 0)})
	check(t, Thin(layer, []string{below.Name()}))
	if got, want := dataBlocks(t, layer), "[[100 200] [750 800] [900 902]]"; got != want {
		t.Errorf("it has the blocks %s, want %s", got, want)
	}
}
