package instance

import (
	"context"
	"errors"

	"skerry.dev/skerry/proto/directorypb"
)

// A RootImage stays at its path until it is released.
type RootImage struct {
	Path    string
	Release func()
}

// An ImageSource fetches an image that a build has made.
type ImageSource func(context.Context, *directorypb.Image) (RootImage, error)

// SetImageSource is called before any instance is made.
func (h *Host) SetImageSource(source ImageSource) { h.built = source }

// RootImage returns the image that a spec boots: a built one, or else one that is installed.
func (h *Host) RootImage(ctx context.Context, spec *directorypb.MachineSpec) (RootImage, error) {
	if spec.GetImage() == nil {
		name, err := h.kept.RootFor(spec)
		return RootImage{Path: h.kept.ImagePath(name), Release: func() {}}, err
	}
	if h.built == nil {
		return RootImage{}, errors.New("this host has no store to fetch a template's image from")
	}
	return h.built(ctx, spec.Image)
}
