package sparse

import (
	"bytes"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// window is how much is compared at once.
	window = 256 * blockSize
	// minPunch is the shortest hole that is worth its system call, and the extent that it adds.
	minPunch = 16 * blockSize
)

// Diff writes to out each block of whole that differs from the given layers. out may be the
// top one of them. whole must have data wherever they do.
func Diff(out, whole *os.File, layers []string) error {
	info, err := whole.Stat()
	if err != nil {
		return err
	}
	if err := out.Truncate(info.Size()); err != nil {
		return err
	}
	// Only now, since a stack is as long as its top layer.
	below, err := Open(layers)
	if err != nil {
		return err
	}
	defer below.Close()
	c := newComparer(whole, below)
	return Extents(whole, func(start, end int64) error {
		return c.runs(start, end, func(start, end int64, equal bool) error {
			if equal {
				return nil
			}
			return copyRange(out, whole, start, end)
		})
	})
}

// Thin punches out of layer the long runs of blocks that the layers below it already have.
// Zeros are such blocks where those layers all have holes.
func Thin(layer *os.File, layers []string) error {
	below, err := Open(layers)
	if err != nil {
		return err
	}
	defer below.Close()
	c := newComparer(layer, below)
	return Extents(layer, func(start, end int64) error {
		if end-start < minPunch {
			return nil
		}
		return c.runs(start, end, func(start, end int64, equal bool) error {
			if !equal || end-start < minPunch {
				return nil
			}
			err := unix.Fallocate(int(layer.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, start, end-start)
			return os.NewSyscallError("fallocate", err)
		})
	})
}

// A comparer compares a file with a stack, block by block.
type comparer struct {
	file      *os.File
	below     *Stack
	have, had []byte
}

func newComparer(file *os.File, below *Stack) comparer {
	return comparer{file, below, make([]byte, window), make([]byte, window)}
}

// runs divides a range into the longest runs that are equal, or differ in every block.
func (c comparer) runs(start, end int64, visit func(start, end int64, equal bool) error) error {
	runStart, runEqual := start, false
	for offset := start; offset < end; offset += window {
		n := min(window, end-offset)
		if _, err := c.file.ReadAt(c.have[:n], offset); err != nil {
			return err
		}
		if err := c.below.Read(c.had[:n], offset); err != nil {
			return err
		}
		for at := int64(0); at < n; at += blockSize {
			limit := min(at+blockSize, n)
			equal := bytes.Equal(c.have[at:limit], c.had[at:limit])
			if equal != runEqual && offset+at > runStart {
				if err := visit(runStart, offset+at, runEqual); err != nil {
					return err
				}
				runStart = offset + at
			}
			runEqual = equal
		}
	}
	return visit(runStart, end, runEqual)
}
