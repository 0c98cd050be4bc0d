package rootfs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"skerry.dev/skerry/node/erofs"
	"skerry.dev/skerry/proto/stored"
)

// An image is a stack of files, its layers. End to end they are one erofs device, whose first
// block is taken from the top layer. The lowest is any uncompressed image with blocks of 4 KiB.
// Each of the others has that first block, and the inodes and data that differ from those below
// it. So a lookup never has to search the layers, as it does in an overlay.

const (
	// layerFormat is the version of what Skerry adds to erofs.
	layerFormat = 1
	// rootNumber follows the header. A superblock cannot name a root that lies far into the device.
	rootNumber = 2
)

var layerMagic = [8]byte{'s', 'k', 'e', 'r', 'r', 'y', 'f', 's'}

// A header starts each layer that Skerry writes, in the bytes that erofs leaves to a boot loader.
type header struct {
	Magic  [8]byte
	Format uint32
	// Start is how many blocks the layers below it have.
	Start uint32
}

// A Stack is an image's layers, open for reading. It is safe for concurrent use.
type Stack struct {
	files []*os.File
	ends  []int64  // of each, in the device
	heads [][]byte // the first block of each
	super erofs.Superblock
}

// OpenStack takes the layers of an image that Skerry has made, lowest first.
func OpenStack(paths ...string) (*Stack, error) {
	s := &Stack{}
	for _, path := range paths {
		if err := s.push(path); err != nil {
			s.Close()
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return s, nil
}

func (s *Stack) push(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	start := s.Size()
	s.files = append(s.files, f)
	head := make([]byte, blockSize)
	if _, err := io.ReadFull(f, head); err != nil {
		return err
	}
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	s.ends = append(s.ends, start+size)
	s.heads = append(s.heads, head)
	s.super = superblockIn(head)

	var h header
	_, _ = binary.Decode(head, binary.LittleEndian, &h) // a block is long enough
	if h.Magic != layerMagic {
		h = header{Format: layerFormat}
	}
	if err := stored.CheckFormat(h.Format, layerFormat); err != nil {
		return err
	}
	switch {
	case s.super.Magic != erofs.Magic || s.super.BlockBits != erofs.BlockBits || size%blockSize != 0:
		return errors.New("it is not an erofs image with blocks of 4 KiB")
	case s.super.MetaBlock != 0:
		return errors.New("its inodes are not numbered from its start")
	case int64(h.Start)*blockSize != start:
		return errors.New("it does not belong on the layers below it")
	}
	return nil
}

func superblockIn(head []byte) (super erofs.Superblock) {
	_, _ = binary.Decode(head[erofs.SuperblockOffset:], binary.LittleEndian, &super) // a block is long enough
	return super
}

// Close makes the stack's trees unusable.
func (s *Stack) Close() {
	for _, f := range s.files {
		f.Close()
	}
}

// Size is that of all layers together.
func (s *Stack) Size() int64 { return s.sizeOf(len(s.ends)) }

// sizeOf returns the size of so many of the lowest layers.
func (s *Stack) sizeOf(layers int) int64 {
	if layers == 0 {
		return 0
	}
	return s.ends[layers-1]
}

// layerAt returns the place of the layer that has an offset.
func (s *Stack) layerAt(offset int64) int {
	place, _ := slices.BinarySearch(s.ends, offset+1)
	return place
}

// ReadAt reads the device.
func (s *Stack) ReadAt(p []byte, offset int64) (int, error) {
	done := 0
	if 0 <= offset && offset < blockSize && len(s.heads) > 0 {
		done = copy(p, s.heads[len(s.heads)-1][offset:])
	}
	for i, f := range s.files {
		at := offset + int64(done)
		if done == len(p) || at >= s.ends[i] {
			continue
		}
		piece := p[done:][:min(int64(len(p)-done), s.ends[i]-at)]
		n, err := f.ReadAt(piece, at-s.sizeOf(i))
		done += n
		if err != nil {
			return done, err
		}
	}
	if done < len(p) {
		return done, io.ErrUnexpectedEOF
	}
	return done, nil
}
