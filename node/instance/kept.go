package instance

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/sparse"
	"skerry.dev/skerry/proto/nodepb"
)

// A snapshot restores only with the runtime and the images that it was taken
// with. So a host copies each runtime that it is started with, and keeps it and
// the images until it is told that no snapshot needs them. Package parts brings others.

// kept is what a host can restore with, old or installed.
type kept struct {
	mu       sync.Mutex
	runtimes map[string]machine.Runtime // by version
	images   []string
	inUse    []*nodepb.Needs // by the machines that it adopted, or that it has fetched parts for
}

func runtimeFolder(version string) string {
	return fmt.Sprintf("%.10x", sha256.Sum256([]byte(version)))
}

// findKept reads the host's folders.
func (h *Host) findKept() error {
	runtimes, err := os.ReadDir(h.path(runtimesDir))
	if err != nil {
		return err
	}
	images, err := os.ReadDir(h.path(imagesDir))
	if err != nil {
		return err
	}
	h.kept.mu.Lock()
	defer h.kept.mu.Unlock()
	h.kept.runtimes = map[string]machine.Runtime{}
	installed := h.cfg.Runtime.Info().Version
	for _, entry := range runtimes {
		if entry.Name() == runtimeFolder(installed) || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		// It may be of another kind, and of use again when the operator goes back to that.
		if runtime, err := h.cfg.Runtime.Kept(h.path(runtimesDir, entry.Name())); err == nil {
			h.kept.runtimes[runtime.Info().Version] = runtime
		}
	}
	h.kept.runtimes[installed] = h.cfg.Runtime

	names := []string{h.images.Root, h.images.Guest}
	for _, entry := range images {
		if !strings.HasPrefix(entry.Name(), ".") { // a copy that was cut short
			names = append(names, entry.Name())
		}
	}
	slices.Sort(names)
	h.kept.images = slices.Compact(names)
	return nil
}

// keepRuntime copies the installed runtime. A link would change with an upgrade
// that writes over the files.
func (h *Host) keepRuntime() error {
	info := h.cfg.Runtime.Info()
	dir, temp := h.path(runtimesDir, runtimeFolder(info.Version)), h.path(runtimesDir, ".new")
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.RemoveAll(temp); err != nil {
		return err
	}
	for name, source := range info.Programs {
		path := filepath.Join(temp, name)
		err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), sparse.MergeToFile(path, []string{source}), os.Chmod(path, 0o555))
		if err != nil {
			return fmt.Errorf("keeping a copy of %s: %w", source, err)
		}
	}
	return os.Rename(temp, dir)
}

// Kept returns the versions of the runtime, and the images, that the host can restore with.
func (h *Host) Kept() (versions, images []string) {
	h.kept.mu.Lock()
	defer h.kept.mu.Unlock()
	return slices.Sorted(maps.Keys(h.kept.runtimes)), h.kept.images
}

// runtimeOf returns the installed runtime unless the host has kept that version.
func (h *Host) runtimeOf(version string) machine.Runtime {
	h.kept.mu.Lock()
	defer h.kept.mu.Unlock()
	if runtime := h.kept.runtimes[version]; runtime != nil {
		return runtime
	}
	return h.cfg.Runtime
}

// runtimeFor returns what restores a snapshot.
func (h *Host) runtimeFor(snapshot *Snapshot) (machine.Runtime, error) {
	here := &nodepb.Report{Platform: h.Platform()}
	here.Versions, here.Images = h.Kept()
	if needs := snapshot.Needs(); !needs.MetBy(here) {
		return nil, fmt.Errorf("the snapshot needs %s, and this is %s", needs.Describe(), here.Platform.Describe())
	}
	return h.runtimeOf(snapshot.Platform.GetVersion()), nil
}

// PruneKept removes the old runtimes and images that neither needs nor an adopted
// machine calls for.
func (h *Host) PruneKept(needs []*nodepb.Needs) error {
	h.copying.Lock()
	defer h.copying.Unlock()
	runtimes, images := map[string]bool{}, map[string]bool{}
	for _, n := range slices.Concat(needs, h.kept.inUse, []*nodepb.Needs{{Platform: h.Platform(), Images: h.images}}) {
		runtimes[runtimeFolder(n.Platform.GetVersion())] = true
		images[n.Images.GetRoot()], images[n.Images.GetGuest()] = true, true
	}
	return errors.Join(h.prune(runtimesDir, runtimes), h.prune(imagesDir, images), h.findKept())
}
