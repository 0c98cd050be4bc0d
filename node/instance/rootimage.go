package instance

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/parts"
)

// imageLayersDir, in a machine's directory, has links to the layers of its root image.
const imageLayersDir = "image-layers"

// A RootImage stays at its paths until it is released.
type RootImage struct {
	Layers  []ImageLayer // lowest first
	Release func()
}

// An ImageLayer is one file of a RootImage.
type ImageLayer struct {
	// Name is the same on every host, and differs with the contents.
	Name string
	Path string
}

// Open returns the image for reading.
func (r RootImage) Open() (*rootfs.Stack, error) {
	var paths []string
	for _, layer := range r.Layers {
		paths = append(paths, layer.Path)
	}
	return rootfs.OpenStack(paths...)
}

// pathIn returns the image as a runtime takes it, for the machine in dir. With hard links, the next
// agent finds the layers that the machine uses, and need not fetch them again.
func (r RootImage) pathIn(dir machineDir) (string, error) {
	if len(r.Layers) == 1 {
		return r.Layers[0].Path, nil
	}
	folder := dir.path(imageLayersDir)
	if err := os.Mkdir(folder, 0o700); err != nil {
		return "", err
	}
	for _, layer := range r.Layers {
		link := filepath.Join(folder, layer.Name)
		if os.Link(layer.Path, link) == nil {
			continue
		}
		if err := os.Symlink(layer.Path, link); err != nil { // it is on another filesystem
			return "", err
		}
	}
	return folder, nil
}

// KeptLayer returns an image that the host keeps, as the lowest layer of others.
func (h *Host) KeptLayer(name string) ImageLayer {
	return ImageLayer{Name: parts.LayerName(name), Path: h.kept.ImagePath(name)}
}

// An ImageSource fetches an image that a build has made.
type ImageSource func(context.Context, *directorypb.Image) (RootImage, error)

// SetImageSource is called before any instance is made.
func (h *Host) SetImageSource(source ImageSource) { h.built = source }

// RootImage returns the image that a spec boots: a built one, or else one that is installed.
func (h *Host) RootImage(ctx context.Context, spec *directorypb.MachineSpec) (RootImage, error) {
	if spec.GetImage() == nil {
		name, err := h.kept.RootFor(spec)
		return RootImage{Layers: []ImageLayer{h.KeptLayer(name)}, Release: func() {}}, err
	}
	if h.built == nil {
		return RootImage{}, errors.New("this host has no store to fetch a template's image from")
	}
	return h.built(ctx, spec.Image)
}
