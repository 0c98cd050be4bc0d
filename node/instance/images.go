package instance

import (
	"errors"
	"fmt"
	"os"

	"skerry.dev/skerry/node/machine"
	"skerry.dev/skerry/node/sparse"
	"skerry.dev/skerry/proto/nodepb"
)

// A machine reads its images for as long as it, or any snapshot of it, exists,
// and an upgrade replaces them. So a host links those that are installed into
// its own folder. From another filesystem it holds them open instead, and copies
// them only once a user's snapshot needs that.

// openImage returns the name of an installed image.
func (h *Host) openImage(path string) (string, error) {
	name, err := machine.DescribeFile(path)
	if err != nil {
		return "", err
	}
	if err := os.Link(path, h.path(imagesDir, name)); err != nil && !errors.Is(err, os.ErrExist) {
		if h.unlinked[name], err = os.Open(path); err != nil {
			return "", err
		}
	}
	return name, nil
}

func (h *Host) imagePath(name string) string {
	if f := h.unlinked[name]; f != nil {
		return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd())
	}
	return h.path(imagesDir, name)
}

// keepImages makes sure that images outlast an upgrade.
func (h *Host) keepImages(images *nodepb.Images) error {
	h.copying.Lock()
	defer h.copying.Unlock()
	for _, name := range []string{images.Root, images.Guest} {
		if _, err := os.Stat(h.path(imagesDir, name)); err == nil {
			continue
		} else if h.unlinked[name] == nil {
			return errors.New("its image has been replaced by an upgrade since it started")
		}
		if err := sparse.MergeToFile(h.path(imagesDir, name), []string{h.imagePath(name)}); err != nil {
			return err
		}
	}
	return nil
}

// pruneImages removes all but the installed images and those given.
func (h *Host) pruneImages(used []*nodepb.Images) error {
	keep := map[string]bool{}
	for _, images := range append(used, h.images) {
		keep[images.GetRoot()], keep[images.GetGuest()] = true, true
	}
	return h.prune(imagesDir, keep)
}
