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

// RootImage returns a built image, or for nil, the installed one.
func (h *Host) RootImage(ctx context.Context, image *directorypb.Image) (RootImage, error) {
	if image == nil {
		return RootImage{Path: h.kept.ImagePath(h.InstalledRoot()), Release: func() {}}, nil
	}
	if h.built == nil {
		return RootImage{}, errors.New("this host has no store to fetch a template's image from")
	}
	return h.built(ctx, image)
}

// InstalledRoot names the installed root image by its contents.
func (h *Host) InstalledRoot() string { return h.kept.Installed().Root }
