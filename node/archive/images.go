package archive

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

// A built image is kept as a snapshot is, with this as its one file.
const imageFile = "root.erofs"

func rootOf(pinned *cache.Pinned) instance.RootImage {
	return instance.RootImage{Path: filepath.Join(pinned.Dir, imageFile), Release: pinned.Release}
}

// image implements instance.ImageSource.
func (a *Archive) image(ctx context.Context, image *directorypb.Image) (instance.RootImage, error) {
	pinned, err := a.Get(ctx, nodepb.RefOf(image))
	if err != nil {
		return instance.RootImage{}, err
	}
	return rootOf(pinned), nil
}

// WriteImage puts an image in the cache, where instances can boot from it.
func (a *Archive) WriteImage(ctx context.Context, id string, image *rootfs.Layout) (instance.RootImage, error) {
	pinned, err := a.cache.Get(ctx, id, func(dir string) (*nodepb.Snapshot, error) {
		release, err := a.cache.Claim(dir, image.Size(), false)
		if err != nil {
			return nil, err
		}
		defer release()
		f, err := os.Create(filepath.Join(dir, imageFile))
		if err != nil {
			return nil, err
		}
		return &nodepb.Snapshot{Format: nodepb.Format}, errors.Join(f.Chmod(0o444), image.Write(ctx, f), f.Close())
	})
	if err != nil {
		return instance.RootImage{}, err
	}
	return rootOf(pinned), nil
}

// UploadImage puts what WriteImage has returned in the store.
func (a *Archive) UploadImage(
	ctx context.Context, image *directorypb.Image, root instance.RootImage,
) (store.Sizes, error) {
	return Bounded(ctx, func() (store.Sizes, error) {
		files := store.Files{imageFile: {root.Path}}
		return a.Store.Put(ctx, nodepb.RefOf(image), &nodepb.Snapshot{Format: nodepb.Format}, files, store.PutOptions{})
	})
}
