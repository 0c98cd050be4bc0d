package kept

import (
	"fmt"
	"maps"
	"slices"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

// openExtras takes the paths of the extra images that are installed, by their recipes' names.
func (s *Set) openExtras(paths map[string]string) error {
	s.extras = map[string]string{}
	for recipe, path := range paths {
		name, err := s.openImage(path)
		if err != nil {
			return fmt.Errorf("the image %s: %w", recipe, err)
		}
		s.extras[recipe] = name
		// The interpreter's template is booted at once, and its first checkpoint must not wait for an upload.
		if recipe != directorypb.LanguagesImage {
			s.unused = append(s.unused, name)
		}
	}
	slices.Sort(s.unused)
	return nil
}

// RootFor names the installed root image that a spec boots, or that a build of it starts from.
func (s *Set) RootFor(spec *directorypb.MachineSpec) (string, error) {
	if recipe := spec.GetExtraImage(); recipe != "" {
		if s.extras[recipe] == "" {
			return "", directorypb.ErrNotInstalled(recipe)
		}
		return s.extras[recipe], nil
	}
	if name := s.extras[directorypb.LanguagesImage]; name != "" && spec.GetPreloadInterpreter() {
		return name, nil
	}
	return s.installed.Root, nil
}

// NoteUse says that a machine runs on images, whose snapshots will need them in the store.
func (s *Set) NoteUse(images *nodepb.Images) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.unused, images.GetRoot()); i >= 0 {
		s.unused = slices.Concat(s.unused[:i], s.unused[i+1:]) // a report may still have the old one
	}
}

// Extras returns the recipes of the installed extra images, and those images of List that nothing has run on.
func (s *Set) Extras() (recipes, unused []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.extras)), s.unused
}
