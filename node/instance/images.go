package instance

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"skerry.dev/skerry/node/sparse"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

// A machine reads its images for as long as it, or any snapshot of it, exists,
// and an upgrade replaces them. So a host links those that are installed into
// its own folder. From another filesystem it holds them open instead, and copies
// them only once a user's snapshot needs that.

// namedBytes is how much of an image its name depends on, beside its size. That
// is all of the daemon's. A root image starts with an ID that is new for each build.
const namedBytes = 16 << 20

// NameImage returns a name that is the same on every host.
func NameImage(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, io.LimitReader(f, namedBytes)); err != nil {
		return "", err
	}
	size, err := f.Seek(0, io.SeekEnd)
	fmt.Fprint(sum, size)
	return fmt.Sprintf("%.10x", sum.Sum(nil)), err
}

// openImage returns the name of an installed image.
func (h *Host) openImage(path string) (string, error) {
	name, err := NameImage(path)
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
		if _, err := os.Stat(h.path(imagesDir, name)); err == nil || name == "" {
			continue
		}
		if h.unlinked[name] == nil {
			return errors.New("its image has been replaced by an upgrade since it started")
		}
		if err := sparse.MergeToFile(h.path(imagesDir, name), []string{h.imagePath(name)}); err != nil {
			return err
		}
	}
	return nil
}

// A RootImage stays at its path until it is released.
type RootImage struct {
	Path    string
	Release func()
}

// An ImageSource fetches an image that a build has made.
type ImageSource func(context.Context, *directorypb.Image) (RootImage, error)

// SetImageSource is called before any instance is made.
func (h *Host) SetImageSource(source ImageSource) { h.built = source }

// RootImage returns a built image, or for nil, the installed one.
func (h *Host) RootImage(ctx context.Context, image *directorypb.Image) (RootImage, error) {
	if image == nil {
		return RootImage{h.imagePath(h.images.Root), func() {}}, nil
	}
	if h.built == nil {
		return RootImage{}, errors.New("this host has no store to fetch a template's image from")
	}
	return h.built(ctx, image)
}

// imagesFor returns the installed images that a new machine uses.
func (h *Host) imagesFor(shape *directorypb.MachineSpec) *nodepb.Images {
	if shape.Image != nil {
		return &nodepb.Images{Guest: h.images.Guest}
	}
	return h.images
}

// InstalledRoot names the installed root image by its contents.
func (h *Host) InstalledRoot() string { return h.images.Root }
