package instance

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/proto/stored"
)

// This file lets package parts read and add to what a host has kept.

const (
	partsDir = "parts"
	// ImagePartFile is the name of an image's one file, as a part.
	ImagePartFile = "image"
)

// PartsDir is a folder on the filesystem of the host's parts.
func (h *Host) PartsDir() string { return h.path(partsDir) }

// Parts returns all that the host has. Those that new sandboxes run on come first.
func (h *Host) Parts() []parts.Key {
	keys := parts.Of(&nodepb.Needs{Platform: h.Platform(), Images: h.images})
	versions, images := h.Kept()
	for _, key := range parts.On(&nodepb.Report{Versions: versions, Images: images}) {
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// PartFiles implements parts.Host.
func (h *Host) PartFiles(key parts.Key) (map[string]string, error) {
	versions, images := h.Kept()
	switch {
	case key.Kind == nodepb.Part_KIND_IMAGE && slices.Contains(images, key.Name):
		return map[string]string{ImagePartFile: h.imagePath(key.Name)}, nil
	case key.Kind == nodepb.Part_KIND_RUNTIME && slices.Contains(versions, key.Name):
		files := map[string]string{}
		for name := range h.runtimeOf(key.Name).Info().Programs {
			// The copy, since an upgrade may be writing over the installed files.
			files[name] = h.path(runtimesDir, runtimeFolder(key.Name), name)
		}
		return files, nil
	}
	return nil, fs.ErrNotExist
}

// AddPart implements parts.Host. The part is kept at least until the agent restarts.
func (h *Host) AddPart(key parts.Key, dir string) error {
	h.copying.Lock()
	defer h.copying.Unlock()
	add := h.addImage
	if key.Kind == nodepb.Part_KIND_RUNTIME {
		add = h.addRuntime
	}
	if err := add(key.Name, dir); err != nil {
		return err
	}
	h.kept.inUse = append(h.kept.inUse, key.Needs()) // PruneKept reads it under the same lock
	return h.findKept()
}

func (h *Host) addImage(name, dir string) error {
	path := filepath.Join(dir, ImagePartFile)
	found, err := NameImage(path)
	if err != nil {
		return err
	}
	if found != name {
		return fmt.Errorf("it is image %s", found)
	}
	// Synced first, since whatever has the name is taken to be whole.
	if err := stored.Sync(path); err != nil {
		return err
	}
	return os.Rename(path, h.path(imagesDir, name))
}

func (h *Host) addRuntime(version, dir string) error {
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			err = os.Chmod(path, 0o555)
		}
		return errors.Join(err, stored.Sync(path))
	})
	if err != nil {
		return err
	}
	runtime, err := h.cfg.Runtime.Kept(dir)
	if err != nil {
		return err
	}
	if found := runtime.Info().Version; found != version {
		return fmt.Errorf("on this host it is version %s", found)
	}
	target := h.path(runtimesDir, runtimeFolder(version))
	if err := os.RemoveAll(target); err != nil { // findKept could not use it
		return err
	}
	return os.Rename(dir, target)
}
