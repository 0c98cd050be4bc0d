package sparse

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"

	"golang.org/x/sys/unix"
)

// An index is an erofs image with one file and none of its data. For each block of that
// file, it names the layer that has it. The layers are what erofs calls extra devices.
//
//	block 0   the superblock, then a slot for each layer
//	block 1   the root directory's entries
//	block 2   the root's inode, the file's inode, then the file's chunk indexes
//
// The format is that of Linux's fs/erofs/erofs_fs.h.

// indexedFile is the name of the one file.
const indexedFile = "file"

const (
	erofsMagic       = 0xE0F5E1E2
	blockBits        = 12
	superblockOffset = 1024
	slotSize         = 128 // of the superblock, and of each layer's slot
	firstSlot        = superblockOffset/slotSize + 1
	maxSlots         = blockSize/slotSize - firstSlot
	directoryBlock   = 1
	inodeBlock       = 2

	featureChunkedFile = 0x4
	featureDeviceTable = 0x8

	// An inode's number is its offset from block 0, in units of 32 bytes.
	inodeSize  = 64
	rootNumber = inodeBlock * blockSize / 32
	fileNumber = rootNumber + inodeSize/32

	formatExtended   = 1
	formatChunkBased = 4 << 1
	// chunkFormat has an index for each chunk, and chunks of one block.
	chunkFormat    = 0x20
	chunkIndexSize = 8
	chunkHole      = math.MaxUint32

	direntSize      = 12
	direntRegular   = 1
	direntDirectory = 2
)

type superblock struct {
	Magic     uint32
	_         [8]byte
	BlockBits uint8
	_         uint8
	Root      uint16
	Inodes    uint64
	_         [12]byte
	Blocks    uint32
	_         [40]byte
	Features  uint32
	_         uint16
	Devices   uint16
	FirstSlot uint16
	_         [38]byte
}

type deviceSlot struct {
	_      [64]byte
	Blocks uint32
	_      [60]byte
}

type dirent struct {
	Number     uint64
	NameOffset uint16
	Type       uint8
	_          uint8
}

type inode struct {
	Format uint16
	_      uint16
	Mode   uint16
	_      uint16
	Size   uint64
	Data   uint32 // its first block, or its chunk format
	_      [24]byte
	Links  uint32
	_      [16]byte
}

// writeIndex writes the stack's index, which takes 2 MB for each GB of its size.
func (s *Stack) writeIndex(out io.Writer) error {
	if err := s.checkIndexable(); err != nil {
		return err
	}
	blocks := s.size / blockSize
	used := inodeBlock*blockSize + 2*inodeSize + blocks*chunkIndexSize
	indexBlocks := (used + blockSize - 1) / blockSize
	header, err := indexHeader(len(s.layers), blocks, indexBlocks)
	if err != nil {
		return err
	}

	// A bufio.Writer keeps its first error for Flush.
	w := bufio.NewWriterSize(out, window)
	_, _ = w.Write(header)
	rest := s.extents
	for block := range blocks {
		if len(rest) > 0 && rest[0].end <= block*blockSize {
			rest = rest[1:]
		}
		device, address := uint16(0), uint32(chunkHole)
		if len(rest) > 0 && rest[0].start <= block*blockSize {
			device, address = uint16(rest[0].layer+1), uint32(block) // device 0 is the index itself
		}
		var chunk [chunkIndexSize]byte
		binary.LittleEndian.PutUint16(chunk[2:], device)
		binary.LittleEndian.PutUint32(chunk[4:], address)
		_, _ = w.Write(append(w.AvailableBuffer(), chunk[:]...))
	}
	_, _ = w.Write(make([]byte, indexBlocks*blockSize-used))
	return w.Flush()
}

func (s *Stack) checkIndexable() error {
	if len(s.layers) > maxSlots || s.size%blockSize != 0 || s.size/blockSize >= chunkHole {
		return fmt.Errorf("%w: %d layers of %d bytes", ErrNoView, len(s.layers), s.size)
	}
	for _, e := range s.extents {
		if e.start%blockSize != 0 || e.end%blockSize != 0 {
			return fmt.Errorf("%w: %s has part of a block", ErrNoView, s.layers[e.layer].Name())
		}
	}
	return nil
}

// indexHeader returns all that comes before the chunk indexes.
func indexHeader(layers int, fileBlocks, indexBlocks int64) ([]byte, error) {
	slots := make([]deviceSlot, layers)
	for i := range slots {
		slots[i].Blocks = uint32(fileBlocks)
	}
	const names, firstName = "." + ".." + indexedFile, 3 * direntSize
	parts := []struct {
		offset int
		value  any
	}{
		{superblockOffset, superblock{
			Magic: erofsMagic, BlockBits: blockBits, Root: rootNumber, Inodes: 2, Blocks: uint32(indexBlocks),
			Features: featureChunkedFile | featureDeviceTable, Devices: uint16(layers), FirstSlot: firstSlot,
		}},
		{firstSlot * slotSize, slots},
		{directoryBlock * blockSize, []dirent{
			{Number: rootNumber, NameOffset: firstName, Type: direntDirectory},
			{Number: rootNumber, NameOffset: firstName + 1, Type: direntDirectory},
			{Number: fileNumber, NameOffset: firstName + 3, Type: direntRegular},
		}},
		{directoryBlock*blockSize + firstName, []byte(names)},
		{inodeBlock * blockSize, []inode{
			{Format: formatExtended, Mode: unix.S_IFDIR | 0o555, Links: 2, Size: uint64(firstName + len(names)), Data: directoryBlock},
			{Format: formatExtended | formatChunkBased, Mode: unix.S_IFREG | 0o444, Links: 1, Size: uint64(fileBlocks * blockSize), Data: chunkFormat},
		}},
	}
	header := make([]byte, inodeBlock*blockSize+2*inodeSize)
	for _, part := range parts {
		if _, err := binary.Encode(header[part.offset:], binary.LittleEndian, part.value); err != nil {
			return nil, err
		}
	}
	return header, nil
}
