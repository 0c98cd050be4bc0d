//go:build e2e

package e2e

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"skerry.dev/skerry/node/instance/kept"
	nodeparts "skerry.dev/skerry/node/parts"
	"skerry.dev/skerry/node/runtime/gvisor"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/tools/server/assets"
)

// Each region would compress the same image and runtime into its store, and each node would
// hash them. So that is done once, and new worlds get links to the result.

// isOfPart matches the paths of parts' manifests, markers, claims and chunks in a store.
var isOfPart = regexp.MustCompile(`/(snapshots|uploads|claims|chunks)/skerry/`)

// packsOfParts returns those in a store, which are named after their claims.
func packsOfParts(store string) (paths []string) {
	for _, claim := range filesUnder(filepath.Join(store, "claims", parts.Owner)) {
		_, serial, _ := strings.Cut(filepath.Base(claim), ".")
		packs, _ := filepath.Glob(filepath.Join(store, "packs", "_templates", serial+"-*")) // the pattern is valid
		paths = append(paths, packs...)
	}
	return paths
}

// installedParts are those of the checkout, by their files' names.
type installedParts map[parts.Key]map[string]string

func (p installedParts) PartFiles(key parts.Key) (map[string]string, error) { return p[key], nil }

func (installedParts) AddPart(parts.Key, string) error { return errors.ErrUnsupported }

func findInstalledParts() (installedParts, error) {
	lib := assets.Dir(filepath.Join(repo, "lib", "skerry"))
	runsc, err := gvisor.New(lib.GVisor())
	if err != nil {
		return nil, err
	}
	found := installedParts{{Kind: nodepb.Part_KIND_RUNTIME, Name: runsc.Info().Version}: runsc.Info().Programs}
	for _, path := range []string{lib.RootImage(), lib.GuestImage()} {
		name, err := kept.NameImage(path)
		if err != nil {
			return nil, err
		}
		found[parts.Key{Name: name}] = map[string]string{kept.ImagePartFile: path}
	}
	return found, nil
}

// seedParts returns a folder with a store, and a node's folder of parts.
var seedParts = sync.OnceValues(func() (string, error) {
	ctx := context.Background()
	dir := filepath.Join(os.Getenv("XDG_CACHE_HOME"), "seeded-parts")
	installed, err := findInstalledParts()
	if err != nil {
		return "", err
	}
	folder, err := bucket.Open(ctx, filepath.Join(dir, "store"))
	if err != nil {
		return "", err
	}
	seeded, err := store.New(folder, nil)
	if err != nil {
		return "", err
	}
	stock, err := kept.NameImage(assets.Dir(filepath.Join(repo, "lib", "skerry")).RootImage())
	if err != nil {
		return "", err
	}
	keeper, err := nodeparts.Open(nodeparts.Config{
		Host: installed, Store: seeded, Stock: stock, Dir: filepath.Join(dir, "parts"),
	})
	if err != nil {
		return "", err
	}
	if err := seeded.Found(ctx, "seed"); err != nil {
		return "", err
	}
	_, err = keeper.Store(ctx, slices.Collect(maps.Keys(installed)), nodeparts.Exists)
	return dir, err
})

// seedStores leaves out a world whose store is elsewhere, or encrypted.
func (w world) seedStores() {
	if slices.ContainsFunc(w.args, func(arg string) bool { return strings.HasPrefix(arg, "--store") }) {
		return
	}
	from, err := seedParts()
	w.check(err)
	stores := map[string]string{filepath.Join(w.dir, "node"): filepath.Join(w.dir, "node", "store")} // by node
	if w.args[0] == "dev" {
		clear(stores)
		for _, node := range w.nodeDirs() {
			region, _, _ := strings.Cut(filepath.Base(node), "-")
			stores[node] = w.storeDir(region)
		}
	}
	for node, to := range stores {
		w.check(linkTree(filepath.Join(from, "parts"), filepath.Join(node, "parts")))
		for _, folder := range []string{"chunks", "packs", "claims", "snapshots"} {
			w.check(linkTree(filepath.Join(from, "store", folder), filepath.Join(to, folder)))
		}
	}
}

// seedCopy starts a copy of a store with links to its parts, which take long to copy.
func (w world) seedCopy(from, to string) {
	names := []string{"identity", "chunks/skerry", "claims/skerry", "snapshots/skerry"}
	for _, pack := range packsOfParts(from) {
		names = append(names, filepath.Join("packs", "_templates", filepath.Base(pack)))
	}
	for _, name := range names {
		w.check(linkTree(filepath.Join(from, name), filepath.Join(to, name)))
	}
}
