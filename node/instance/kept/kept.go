// Package kept has the runtimes and the images that a host can restore with.
//
// A snapshot restores only with those that it was taken with. So a host copies each runtime
// that it is started with, and keeps it and the images until it is told that no snapshot needs
// them. Package parts brings others.
package kept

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

// Names in a host's directory.
const (
	imagesDir   = "images"
	runtimesDir = "runtimes"
	partsDir    = "parts"
)

// A Set is what a host can restore with, old or installed. It is safe for concurrent use.
type Set struct {
	dir       string
	runtime   machine.Runtime // the installed one
	installed *nodepb.Images
	extras    map[string]string   // names of the installed extra images, by recipe
	unlinked  map[string]*os.File // installed images on another filesystem, by name

	// changing is held while the folders are written to, and is taken before mu.
	changing sync.Mutex
	pinned   []*nodepb.Needs // by adopted machines, or because their parts have been fetched

	mu       sync.Mutex
	runtimes map[string]machine.Runtime // by version
	images   []string
	unused   []string // extra images that no machine has run on
}

// Open reads what is kept in a host's directory, and adds the installed images at these paths.
func Open(
	dir string, installed machine.Runtime, rootImage, guestImage string, extraImages map[string]string,
) (_ *Set, err error) {
	s := &Set{dir: dir, runtime: installed, installed: &nodepb.Images{}, unlinked: map[string]*os.File{}}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	for _, folder := range []string{imagesDir, runtimesDir} {
		if err := os.MkdirAll(s.path(folder), 0o700); err != nil {
			return nil, err
		}
	}
	if s.installed.Root, err = s.openImage(rootImage); err != nil {
		return nil, err
	}
	if s.installed.Guest, err = s.openImage(guestImage); err != nil {
		return nil, err
	}
	if err := s.openExtras(extraImages); err != nil {
		return nil, err
	}
	// Every upgrade replaces the daemon under running sandboxes, and it is small.
	if err := s.KeepImages(&nodepb.Images{Guest: s.installed.Guest}); err != nil {
		return nil, err
	}
	if err := s.scan(); err != nil {
		return nil, err
	}
	return s, nil
}

// Close closes the images that could not be linked.
func (s *Set) Close() {
	for _, f := range s.unlinked {
		f.Close()
	}
}

func (s *Set) path(names ...string) string {
	return filepath.Join(append([]string{s.dir}, names...)...)
}

// Installed names the stock image and the guest image.
func (s *Set) Installed() *nodepb.Images { return s.installed }

// PlatformOf describes a runtime on this host.
func PlatformOf(rt machine.Runtime) *nodepb.Platform {
	info := rt.Info()
	return &nodepb.Platform{
		Runtime: info.Name, Version: info.Version, Cpu: machine.HostCPU(), CpuFeatures: info.CPUFeatures,
	}
}

// installedNeeds is what a snapshot of a new machine needs.
func (s *Set) installedNeeds() *nodepb.Needs {
	return &nodepb.Needs{Platform: PlatformOf(s.runtime), Images: s.installed}
}

func runtimeFolder(version string) string {
	return fmt.Sprintf("%.10x", sha256.Sum256([]byte(version)))
}

// scan reads the host's folders.
func (s *Set) scan() error {
	runtimes, err := os.ReadDir(s.path(runtimesDir))
	if err != nil {
		return err
	}
	images, err := os.ReadDir(s.path(imagesDir))
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runtimes = map[string]machine.Runtime{}
	installed := s.runtime.Info().Version
	for _, entry := range runtimes {
		if entry.Name() == runtimeFolder(installed) || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		// It may be of another kind, and of use again when the operator goes back to that.
		if rt, err := s.runtime.Kept(s.path(runtimesDir, entry.Name())); err == nil {
			s.runtimes[rt.Info().Version] = rt
		}
	}
	s.runtimes[installed] = s.runtime

	names := slices.AppendSeq([]string{s.installed.Root, s.installed.Guest}, maps.Values(s.extras))
	for _, entry := range images {
		if !strings.HasPrefix(entry.Name(), ".") { // a copy that was cut short
			names = append(names, entry.Name())
		}
	}
	slices.Sort(names)
	s.images = slices.Compact(names)
	return nil
}

// KeepRuntime copies the installed runtime. A link would change with an upgrade
// that writes over the files.
func (s *Set) KeepRuntime() error {
	info := s.runtime.Info()
	dir := s.path(runtimesDir, runtimeFolder(info.Version))
	temp := s.path(runtimesDir, ".new")
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.RemoveAll(temp); err != nil {
		return err
	}
	for name, source := range info.Programs {
		path := filepath.Join(temp, name)
		err := errors.Join(
			os.MkdirAll(filepath.Dir(path), 0o755),
			sparse.MergeToFile(path, []string{source}),
			os.Chmod(path, 0o555),
		)
		if err != nil {
			return fmt.Errorf("keeping a copy of %s: %w", source, err)
		}
	}
	return os.Rename(temp, dir)
}

// List returns the versions of the runtime, and the images, that the host can restore with.
func (s *Set) List() (versions, images []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.runtimes)), s.images
}

// Runtime returns the installed runtime unless the host has kept that version.
func (s *Set) Runtime(version string) machine.Runtime {
	s.mu.Lock()
	defer s.mu.Unlock()
	if rt := s.runtimes[version]; rt != nil {
		return rt
	}
	return s.runtime
}

// RuntimeFor returns what restores a snapshot.
func (s *Set) RuntimeFor(snapshot *nodepb.Snapshot) (machine.Runtime, error) {
	here := &nodepb.Report{Platform: PlatformOf(s.runtime)}
	here.Versions, here.Images = s.List()
	if needs := snapshot.Needs(); !needs.MetBy(here) {
		return nil, fmt.Errorf("the snapshot needs %s, and this is %s", needs.Describe(), here.Platform.Describe())
	}
	return s.Runtime(snapshot.Platform.GetVersion()), nil
}

// Pin keeps what a machine needs from Prune, until the agent restarts.
func (s *Set) Pin(needs *nodepb.Needs) {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.pinned = append(s.pinned, needs)
}

// PinImage reports whether the host has an image, and then keeps it from Prune until the agent restarts.
func (s *Set) PinImage(name string) bool {
	s.changing.Lock()
	defer s.changing.Unlock()
	if _, images := s.List(); !slices.Contains(images, name) {
		return false
	}
	if !slices.ContainsFunc(s.pinned, func(n *nodepb.Needs) bool { return n.Images.GetRoot() == name }) {
		s.pinned = append(s.pinned, &nodepb.Needs{Images: &nodepb.Images{Root: name}})
	}
	return true
}

// Prune removes the old runtimes and images that are neither needed nor pinned.
func (s *Set) Prune(needs []*nodepb.Needs) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	runtimes, images := map[string]bool{}, map[string]bool{}
	for _, n := range slices.Concat(needs, s.pinned, []*nodepb.Needs{s.installedNeeds()}) {
		runtimes[runtimeFolder(n.Platform.GetVersion())] = true
		images[n.Images.GetRoot()] = true
		images[n.Images.GetGuest()] = true
	}
	for _, name := range s.extras {
		images[name] = true
	}
	err := errors.Join(removeExcept(s.path(runtimesDir), runtimes), removeExcept(s.path(imagesDir), images))
	return errors.Join(err, s.scan())
}

// removeExcept removes the entries of a folder that are not named in keep.
func removeExcept(dir string, keep map[string]bool) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !keep[entry.Name()] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}
