// Package sparse keeps a large file as a stack of sparse layers, in which a hole
// means "as in the layer below". All work is in proportion to the data, not to
// the size.
package sparse

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/erofs"
)

// blockSize is the grain of a layer. The filesystem's must be no larger.
const blockSize = erofs.BlockSize

// Extents calls visit for each run of f that is not a hole.
func Extents(f *os.File, visit func(start, end int64) error) error {
	for end := int64(0); ; {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err != nil {
			return err
		}
		if end, err = f.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		if err := visit(start, end); err != nil {
			return err
		}
	}
}

// Empty reports whether the layer at path is all holes.
func Empty(path string) (bool, error) {
	layer, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer layer.Close()
	_, err = layer.Seek(0, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return true, nil
	}
	return false, err
}

// copyRange copies a range of in to the same place in out. Where the filesystem can, the
// two then share their blocks.
func copyRange(out, in *os.File, start, end int64) error {
	if _, err := in.Seek(start, io.SeekStart); err != nil {
		return err
	}
	if _, err := out.Seek(start, io.SeekStart); err != nil {
		return err
	}
	_, err := io.CopyN(out, in, end-start) // by copy_file_range
	return err
}

// Merge writes the layers at the given paths into out, the lowest first. It leaves out
// as it is where all of them have a hole.
func Merge(out *os.File, layers []string) error {
	stack, err := Open(layers)
	if err != nil {
		return err
	}
	defer stack.Close()
	if err := out.Truncate(stack.size); err != nil {
		return err
	}
	for _, e := range stack.extents {
		if err := copyRange(out, stack.layers[e.layer], e.start, e.end); err != nil {
			return err
		}
	}
	return nil
}

// MergeToFile makes path a read-only file of the merged layers, whole or not at all.
func MergeToFile(path string, layers []string) error {
	f, err := renameio.NewPendingFile(path,
		renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o444))
	if err != nil {
		return err
	}
	if err = Merge(f.File, layers); err == nil {
		err = f.CloseAtomicallyReplace()
	}
	return errors.Join(err, f.Cleanup())
}
