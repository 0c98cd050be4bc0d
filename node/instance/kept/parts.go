package kept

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

// This file lets package parts read and add to a Set.

// ImagePartFile is the name of an image's one file, as a part.
const ImagePartFile = "image"

// PartsDir is a folder on the filesystem of the host's parts.
func (s *Set) PartsDir() string { return s.path(partsDir) }

// Parts returns all that the host has, but for unused extra images. Those that new sandboxes run on come first.
func (s *Set) Parts() []parts.Key {
	keys := parts.Of(s.installedNeeds())
	versions, images := s.List()
	_, unused := s.Extras()
	for _, key := range parts.InUseOn(&nodepb.Report{Versions: versions, Images: images, UnusedImages: unused}) {
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// PartFiles implements parts.Host.
func (s *Set) PartFiles(key parts.Key) (map[string]string, error) {
	versions, images := s.List()
	switch {
	case key.Kind == nodepb.Part_KIND_IMAGE && slices.Contains(images, key.Name):
		return map[string]string{ImagePartFile: s.ImagePath(key.Name)}, nil
	case key.Kind == nodepb.Part_KIND_RUNTIME && slices.Contains(versions, key.Name):
		files := map[string]string{}
		for name := range s.Runtime(key.Name).Info().Programs {
			// The copy, since an upgrade may be writing over the installed files.
			files[name] = s.path(runtimesDir, runtimeFolder(key.Name), name)
		}
		return files, nil
	}
	return nil, fs.ErrNotExist
}

// AddPart implements parts.Host. The part is kept at least until the agent restarts.
func (s *Set) AddPart(key parts.Key, dir string) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	add := s.addImage
	if key.Kind == nodepb.Part_KIND_RUNTIME {
		add = s.addRuntime
	}
	if err := add(key.Name, dir); err != nil {
		return err
	}
	s.pinned = append(s.pinned, key.Needs())
	return s.scan()
}

func (s *Set) addImage(name, dir string) error {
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
	return os.Rename(path, s.path(imagesDir, name))
}

func (s *Set) addRuntime(version, dir string) error {
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			err = os.Chmod(path, 0o555)
		}
		return errors.Join(err, stored.Sync(path))
	})
	if err != nil {
		return err
	}
	rt, err := s.runtime.Kept(dir)
	if err != nil {
		return err
	}
	if found := rt.Info().Version; found != version {
		return fmt.Errorf("on this host it is version %s", found)
	}
	target := s.path(runtimesDir, runtimeFolder(version))
	if err := os.RemoveAll(target); err != nil { // scan could not use it
		return err
	}
	return os.Rename(dir, target)
}
