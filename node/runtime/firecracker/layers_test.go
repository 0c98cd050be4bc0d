package firecracker

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/sparse"
)

const (
	block     = 4096
	chainSize = 64 * block
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pushLayer(t *testing.T, c chain, data []byte, offset int) {
	f, err := os.Create(filepath.Join(c.dir, "new"))
	check(t, err)
	defer f.Close()
	check(t, f.Truncate(chainSize))
	_, err = f.WriteAt(data, int64(offset))
	check(t, err)
	check(t, c.push(f.Name()))
}

func pathsIn(t *testing.T, c chain) []string {
	paths, err := c.paths()
	check(t, err)
	return paths
}

func content(t *testing.T, c chain) []byte {
	stack, err := sparse.Open(pathsIn(t, c))
	check(t, err)
	defer stack.Close()
	data := make([]byte, stack.Size())
	check(t, stack.Read(data, 0))
	return data
}

func TestAChainStaysBoundedAndSnapshotsKeepTheirBytes(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 0))
	machine := chain{t.TempDir(), memoryFile}
	now := bytes.Repeat([]byte{9}, chainSize)
	pushLayer(t, machine, now, 0)
	template := pathsIn(t, machine)[0]
	snapshots := map[chain][]byte{}
	for range 100 {
		check(t, machine.compact())
		data := bytes.Repeat([]byte{byte(dice.IntN(3))}, (1+dice.IntN(8))*block)
		offset := dice.IntN(56) * block
		pushLayer(t, machine, data, offset)
		copy(now[offset:], data)

		snapshot := chain{t.TempDir(), memoryFile}
		check(t, machine.linkTo(snapshot.dir))
		snapshots[snapshot] = slices.Clone(now)
		if paths := pathsIn(t, machine); len(paths) > maxLayers || paths[0] != template {
			t.Fatalf("the chain is %q", paths)
		}
	}
	for snapshot, want := range snapshots {
		if !bytes.Equal(content(t, snapshot), want) {
			t.Fatalf("%s has other bytes", snapshot.dir)
		}
	}
}

func TestACompactionMayBreakOff(t *testing.T) {
	c := chain{t.TempDir(), diskFile}
	for i := range maxLayers {
		pushLayer(t, c, bytes.Repeat([]byte{byte(i)}, 2*block), i*block)
	}
	want := content(t, c)
	saved := chain{t.TempDir(), diskFile}
	check(t, c.linkTo(saved.dir))
	check(t, c.compact())
	// Put back what it has removed, the last first.
	for _, path := range slices.Backward(pathsIn(t, saved)[1:]) {
		check(t, os.Link(path, filepath.Join(c.dir, filepath.Base(path))))
		if !bytes.Equal(content(t, c), want) {
			t.Fatalf("it reads otherwise with %s left", path)
		}
	}
	check(t, c.compact())
	if !bytes.Equal(content(t, c), want) || len(pathsIn(t, c)) > compactedLayers {
		t.Errorf("the next compaction left %q", pathsIn(t, c))
	}
}

func TestACompactionSparesLargeLayers(t *testing.T) {
	for _, c := range []struct {
		name   string
		lowest []int64
		want   int
	}{
		{"all alike", nil, 1},
		{"two large ones", []int64{1, 1000, 100}, 3},
		{"a large one above a small one", []int64{1, 1, 1000}, 1},
		{"each far smaller than the last", []int64{1, 1e10, 1e9, 1e8, 1e7, 1e6, 1e5, 1e4, 1e3, 1e2}, compactedLayers - 1},
	} {
		sizes := slices.Repeat([]int64{1}, maxLayers)
		copy(sizes, c.lowest)
		if got := firstToMerge(sizes); got != c.want {
			t.Errorf("%s: it merges from layer %d, want %d", c.name, got, c.want)
		}
	}
}

// writeNamed makes files that hold their own names.
func writeNamed(t *testing.T, dir string, names ...string) {
	check(t, os.MkdirAll(dir, 0o700))
	for _, name := range names {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o600))
	}
}

func TestFilesHasEachLayerByItself(t *testing.T) {
	dir := t.TempDir()
	writeNamed(t, dir, stateFile, mergedFile)
	for _, kind := range []string{memoryFile, memoryFile, diskFile} {
		pushLayer(t, chain{dir, kind}, nil, 0)
	}
	want := map[string][]string{stateFile: {filepath.Join(dir, stateFile)}}
	layers, err := filepath.Glob(filepath.Join(dir, "*.layer"))
	check(t, err)
	for _, path := range layers {
		want[filepath.Base(path)] = []string{path}
	}
	got, err := new(Runtime).Files(dir)
	check(t, err)
	if len(got) != 4 || !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFilesOfAnEarlierRelease(t *testing.T) {
	t.Chdir(t.TempDir())
	writeNamed(t, ".", stateFile, mergedFile, "disk.0", "memory.0", "memory.2", "memory.10")
	got, err := new(Runtime).Files(".")
	check(t, err)
	if want := "map[disk.0:[disk.0] memory.0:[memory.0 memory.2 memory.10] state:[state]]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestAdoptingTheLayersOfAnEarlierRelease(t *testing.T) {
	dir := t.TempDir()
	writeNamed(t, filepath.Join(dir, oldLayersDir), "memory.0", "memory.1", "disk.0")
	for range 2 {
		check(t, adoptLayers(dir))
		var got []string
		for _, kind := range []string{memoryFile, diskFile} {
			for _, path := range pathsIn(t, chain{filepath.Join(dir, machine.LayersDir), kind}) {
				text, err := os.ReadFile(path)
				check(t, err)
				got = append(got, string(text)+filepath.Ext(path))
			}
		}
		if want := "[memory.0.layer memory.1.layer disk.0.layer]"; fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}
