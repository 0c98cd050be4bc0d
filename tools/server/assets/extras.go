package assets

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/directorypb"
)

// ExtrasVariable lists the extra images that setup builds and nodes use, or is "none". Unset, it means all.
const ExtrasVariable = "SKERRY_EXTRA_IMAGES"

// IsExtra reports whether the part is an extra image, which is built on the stock one.
func (p Part) IsExtra() bool { return slices.Contains(directorypb.ExtraImages, string(p)) }

func extraParts() (parts []Part) {
	for _, name := range directorypb.ExtraImages {
		parts = append(parts, Part(name))
	}
	return parts
}

// WantedExtras returns the extra images that ExtrasVariable asks for.
func WantedExtras() ([]Part, error) {
	names := strings.Fields(strings.ToLower(strings.ReplaceAll(os.Getenv(ExtrasVariable), ",", " ")))
	if len(names) == 0 {
		return extraParts(), nil
	}
	for _, name := range names {
		if name != "none" && !Part(name).IsExtra() {
			return nil, fmt.Errorf("$%s has %.80q; it takes none, or a list of %s",
				ExtrasVariable, name, strings.Join(directorypb.ExtraImages, ", "))
		}
	}
	return slices.DeleteFunc(extraParts(), func(p Part) bool { return !slices.Contains(names, string(p)) }), nil
}

// ExtraImages returns the paths of those that are wanted and installed, by their names. A node treats
// the image for isolates as one of them, though it comes with the package and is always wanted.
func (d Dir) ExtraImages() (map[string]string, error) {
	wanted, err := WantedExtras()
	paths := map[string]string{}
	for _, part := range wanted {
		if d.Has(part) {
			paths[string(part)] = d.File(part, RootImageFile)
		}
	}
	if _, err := os.Stat(d.IsolatesImage()); err == nil {
		paths[directorypb.IsolatesImage] = d.IsolatesImage()
	}
	return paths, err
}
