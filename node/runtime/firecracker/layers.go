package firecracker

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/sparse"
)

// A snapshot's memory is a chain of sparse layers, and so is its disk. A layer never changes,
// and its name is unique, such as memory.3.<32 hex digits>.layer. The number gives the order.
// Snapshots and machines have hard links to their layers, so removing one harms no other.
//
// Earlier releases named a layer by its number alone, such as memory.3.

const (
	// maxLayers bounds a chain, and so the work of a restore.
	maxLayers = 16
	// compactedLayers is the most that a compaction leaves.
	compactedLayers = maxLayers / 2
)

var layerPattern = regexp.MustCompile(`^([a-z]+)\.([0-9]{1,18})(\.[0-9a-f]{32}\.layer)?$`)

// A chain is the layers of one kind, memoryFile or diskFile, in a directory.
type chain struct{ dir, kind string }

type layer struct {
	path   string
	number int64
}

func (l layer) hasUniqueName() bool { return strings.HasSuffix(l.path, machine.LayerSuffix) }

// list returns the layers, the lowest first.
func (c chain) list() ([]layer, error) {
	entries, err := os.ReadDir(c.dir)
	if err != nil {
		return nil, err
	}
	var layers []layer
	for _, entry := range entries {
		match := layerPattern.FindStringSubmatch(entry.Name())
		if match == nil || match[1] != c.kind {
			continue
		}
		number, _ := strconv.ParseInt(match[2], 10, 64) // the pattern has checked it
		layers = append(layers, layer{filepath.Join(c.dir, entry.Name()), number})
	}
	slices.SortFunc(layers, func(a, b layer) int { return cmp.Compare(a.number, b.number) })
	return layers, nil
}

// paths is list, as package sparse takes it.
func (c chain) paths() ([]string, error) {
	layers, err := c.list()
	return pathsOf(layers), err
}

func pathsOf(layers []layer) []string {
	paths := make([]string, len(layers))
	for i, l := range layers {
		paths[i] = l.path
	}
	return paths
}

func (c chain) newPath(number int64) string {
	return filepath.Join(c.dir, fmt.Sprintf("%s.%d.%s%s", c.kind, number, machine.NewLayerID(), machine.LayerSuffix))
}

// push moves a file to the top of the chain.
func (c chain) push(path string) error {
	layers, err := c.list()
	if err != nil {
		return err
	}
	var number int64
	if len(layers) > 0 {
		number = layers[len(layers)-1].number + 1
	}
	return os.Rename(path, c.newPath(number))
}

// linkTo gives another directory the chain, under unique names. It fails if the chain is empty.
func (c chain) linkTo(dir string) error {
	layers, err := c.list()
	if err != nil {
		return err
	}
	if len(layers) == 0 {
		return fmt.Errorf("%s has no layer of %s: %w", c.dir, c.kind, os.ErrNotExist)
	}
	for _, l := range layers {
		target := filepath.Join(dir, filepath.Base(l.path))
		if !l.hasUniqueName() {
			target = chain{dir, c.kind}.newPath(l.number)
		}
		if err := os.Link(l.path, target); err != nil {
			return err
		}
	}
	return nil
}

// rename gives unique names to the layers of an earlier release.
func (c chain) rename() error {
	layers, err := c.list()
	if err != nil {
		return err
	}
	for _, l := range slices.DeleteFunc(layers, layer.hasUniqueName) {
		if err := os.Rename(l.path, c.newPath(l.number)); err != nil {
			return err
		}
	}
	return nil
}

// addTo adds the chain to what Runtime.Files returns.
func (c chain) addTo(files map[string][]string) error {
	layers, err := c.list()
	for _, l := range layers {
		name := filepath.Base(l.path)
		if !l.hasUniqueName() {
			name = c.kind + ".0" // the store merges these
		}
		files[name] = append(files[name], l.path)
	}
	return err
}

func (c chain) clear() error {
	layers, err := c.list()
	if err != nil {
		return err
	}
	return removeLayers(layers)
}

func removeLayers(layers []layer) error {
	for _, l := range layers {
		if err := os.Remove(l.path); err != nil {
			return err
		}
	}
	return nil
}

// compact makes room in a full chain, by merging its top layers. The chain reads the same
// after each step, so it may break off anywhere.
func (c chain) compact() error {
	layers, err := c.list()
	if err != nil || len(layers) < maxLayers {
		return err
	}
	sizes := make([]int64, len(layers))
	for i, l := range layers {
		info, err := os.Stat(l.path)
		if err != nil {
			return err
		}
		sizes[i] = diskspace.Allocated(info)
	}
	top := layers[firstToMerge(sizes):]

	merged, err := os.Create(filepath.Join(c.dir, c.kind+".merging"))
	if err != nil {
		return err
	}
	defer os.Remove(merged.Name())
	err = sparse.Merge(merged, pathsOf(top))
	err = errors.Join(err, merged.Chmod(0o444), merged.Close())
	if err != nil {
		return err
	}
	if err := os.Rename(merged.Name(), c.newPath(top[len(top)-1].number)); err != nil {
		return err
	}
	return removeLayers(top)
}

// firstToMerge spares the template's layer, which others share, and then each layer that is
// larger than all above it together. What is merged has to be uploaded again.
func firstToMerge(sizes []int64) int {
	var above int64
	for _, size := range sizes[1:] {
		above += size
	}
	for i := 1; i < compactedLayers-1; i++ {
		above -= sizes[i]
		if sizes[i] <= above {
			return i
		}
	}
	return compactedLayers - 1
}
