//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Most of a world's start goes into booting the same templates on each node, and copying
// the same runtime. So a new world's nodes get links to what the first world has made,
// as if they were restarting.
var seeds struct {
	sync.Mutex
	dir string // empty until a world has left them
}

// egressRoot is in each template's snapshot, so worlds that share those share it too.
const egressRoot = "authority/egress-authority.pem"

var seededFolders = []string{"snapshots", "runtimes"}

// startSeeded is a world's first start.
func (w world) startSeeded() {
	w.seedStores()
	// Extra roots make for another snapshot.
	hasRoots := slices.ContainsFunc(w.args, func(arg string) bool { return strings.HasPrefix(arg, "--ca-bundle") })
	if w.args[0] != "dev" || hasRoots || w.extras != "" {
		w.start()
		return
	}
	seeds.Lock()
	from := seeds.dir
	seeds.Unlock()
	if from != "" {
		for _, node := range w.nodeDirs() {
			w.check(linkSeeds(from, from, w.dir, node))
		}
	}
	w.start()

	seeds.Lock()
	defer seeds.Unlock()
	if seeds.dir == "" {
		to := filepath.Join(os.Getenv("XDG_CACHE_HOME"), "seeds")
		w.check(linkSeeds(w.dir, w.nodeDirs()[0], to, to))
		seeds.dir = to
	}
}

func (w world) nodeDirs() (dirs []string) {
	counts := map[string]int{"--regions": 3, "--nodes": 1}
	for _, arg := range w.args {
		name, value, _ := strings.Cut(arg, "=")
		counts[name], _ = strconv.Atoi(value)
	}
	for _, region := range []string{"sjc", "fra", "sin"}[:min(counts["--regions"], 3)] {
		for i := range counts["--nodes"] {
			dirs = append(dirs, filepath.Join(w.dir, fmt.Sprintf("%s-node-%d", region, i+1)))
		}
	}
	return dirs
}

func linkSeeds(fromWorld, fromNode, toWorld, toNode string) error {
	err := linkTree(filepath.Join(fromWorld, egressRoot), filepath.Join(toWorld, egressRoot))
	for _, folder := range seededFolders {
		err = errors.Join(err, linkTree(filepath.Join(fromNode, folder), filepath.Join(toNode, folder)))
	}
	return err
}

// linkTree makes hard links, and leaves the files that are there.
func linkTree(from, to string) error {
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		target := to + strings.TrimPrefix(path, from)
		if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
			return err
		}
		if err := os.Link(path, target); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	})
}
