package firecracker

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"skerry.dev/skerry/node/sparse"
)

// A snapshot's memory is the sparse files memory.0, memory.1 and so on, and its
// disk likewise. All but the last are hard links to those of earlier snapshots,
// so any snapshot can be removed without harm to the others.

// maxLayers bounds the work of a restore.
const maxLayers = 16

func layerPath(dir, kind string, i int) string { return filepath.Join(dir, fmt.Sprint(kind, ".", i)) }

// layers returns the paths of the layers in dir, the lowest first.
func layers(dir, kind string) (paths []string) {
	for i := range maxLayers {
		if _, err := os.Stat(layerPath(dir, kind, i)); err != nil {
			break
		}
		paths = append(paths, layerPath(dir, kind, i))
	}
	return paths
}

func linkLayers(dir, kind string, paths []string) error {
	for i, path := range paths {
		if err := os.Link(path, layerPath(dir, kind, i)); err != nil {
			return err
		}
	}
	return nil
}

// stack gives dir the layers below, and moves the file top onto them.
func stack(dir, kind string, below []string, top string) error {
	if len(below) < maxLayers {
		return errors.Join(linkLayers(dir, kind, below), os.Rename(top, layerPath(dir, kind, len(below))))
	}
	// The lowest is the template's, and stays shared.
	merged, err := os.OpenFile(layerPath(dir, kind, 1), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o444)
	if err != nil {
		return err
	}
	return errors.Join(sparse.Merge(merged, append(below[1:], top)), merged.Close(), os.Remove(top), linkLayers(dir, kind, below[:1]))
}
