// Package sparse keeps a large file as a stack of sparse layers, in which a hole
// means "as in the layer below". All work is in proportion to the data, not to
// the size.
package sparse

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// blockSize is the grain of a layer. The filesystem's must be no larger.
const blockSize = 4096

// extents calls visit for each run of f that is not a hole.
func extents(f *os.File, visit func(start, end int64) error) error {
	for end := int64(0); ; {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		} else if err != nil {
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

// Overlay writes the data of layer into out, and leaves out as it is at layer's
// holes. Where the filesystem can, the two then share their blocks.
func Overlay(out, layer *os.File) error {
	info, err := layer.Stat()
	if err != nil {
		return err
	}
	if err := out.Truncate(info.Size()); err != nil {
		return err
	}
	return extents(layer, func(start, end int64) error {
		if _, err := layer.Seek(start, io.SeekStart); err != nil {
			return err
		}
		if _, err := out.Seek(start, io.SeekStart); err != nil {
			return err
		}
		_, err := io.CopyN(out, layer, end-start) // by copy_file_range
		return err
	})
}

// Merge writes the layers at the given paths into out, the lowest first.
func Merge(out *os.File, layers []string) error {
	for _, path := range layers {
		layer, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(Overlay(out, layer), layer.Close()); err != nil {
			return err
		}
	}
	return nil
}

// MergeToFile makes path a read-only file of the merged layers, whole or not at all.
func MergeToFile(path string, layers []string) error {
	f, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o444))
	if err != nil {
		return err
	}
	if err = Merge(f.File, layers); err == nil {
		err = f.CloseAtomicallyReplace()
	}
	return errors.Join(err, f.Cleanup())
}

// Thin turns whole, a full copy, into a layer over those given: it punches out
// each block that they already have. whole must have data wherever they do.
func Thin(whole *os.File, layers []string) error {
	below, err := Open(layers)
	if err != nil {
		return err
	}
	defer below.Close()
	const window = 256 * blockSize
	have, had := make([]byte, window), make([]byte, window)
	return extents(whole, func(start, end int64) error {
		for ; start < end; start += window {
			n := min(window, end-start)
			if _, err := whole.ReadAt(have[:n], start); err != nil {
				return err
			}
			if err := below.Read(had[:n], start); err != nil {
				return err
			}
			if err := punchEqual(whole, have[:n], had[:n], start); err != nil {
				return err
			}
		}
		return nil
	})
}

func punchEqual(f *os.File, have, had []byte, offset int64) error {
	equal := func(at int) bool {
		return at+blockSize <= len(have) && bytes.Equal(have[at:at+blockSize], had[at:at+blockSize])
	}
	for start := 0; start < len(have); start += blockSize {
		end := start
		for equal(end) {
			end += blockSize
		}
		if end > start {
			err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset+int64(start), int64(end-start))
			if err != nil {
				return os.NewSyscallError("fallocate", err)
			}
		}
		start = end
	}
	return nil
}
