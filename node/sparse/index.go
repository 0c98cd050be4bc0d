package sparse

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/erofs"
)

// An index is an erofs image with one file and none of its data. For each block of that
// file, it names the layer that has it. The layers are what erofs calls extra devices.
//
//	block 0   the superblock, then a slot for each layer
//	block 1   the root directory's entries
//	block 2   the root's inode, the file's inode, then the file's chunk indexes

// indexedFile is the name of the one file.
const indexedFile = "file"

const (
	firstSlot      = erofs.SuperblockOffset/erofs.SlotSize + 1
	maxSlots       = blockSize/erofs.SlotSize - firstSlot
	directoryBlock = 1
	inodeBlock     = 2

	rootNumber = inodeBlock * blockSize / erofs.InodeUnit
	fileNumber = rootNumber + erofs.InodeSize/erofs.InodeUnit

	// chunkFormat has an index for each chunk, and chunks of one block.
	chunkFormat    = 0x20
	chunkIndexSize = 8
	chunkHole      = math.MaxUint32
)

// writeIndex writes the stack's index, which takes 2 MB for each GB of its size.
func (s *Stack) writeIndex(out io.Writer) error {
	if err := s.checkIndexable(); err != nil {
		return err
	}
	blocks := s.size / blockSize
	used := inodeBlock*blockSize + 2*erofs.InodeSize + blocks*chunkIndexSize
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
	slots := make([]erofs.DeviceSlot, layers)
	for i := range slots {
		slots[i].Blocks = uint32(fileBlocks)
	}
	const names = "." + ".." + indexedFile
	const firstName = 3 * erofs.DirentSize
	parts := []struct {
		offset int
		value  any
	}{
		{erofs.SuperblockOffset, erofs.Superblock{
			Magic: erofs.Magic, BlockBits: erofs.BlockBits, Root: rootNumber, Inodes: 2, Blocks: uint32(indexBlocks),
			Features: erofs.FeatureChunkedFile | erofs.FeatureDeviceTable, Devices: uint16(layers), FirstSlot: firstSlot,
		}},
		{firstSlot * erofs.SlotSize, slots},
		{directoryBlock * blockSize, []erofs.Dirent{
			{Number: rootNumber, NameOffset: firstName, Type: erofs.TypeDirectory},
			{Number: rootNumber, NameOffset: firstName + 1, Type: erofs.TypeDirectory},
			{Number: fileNumber, NameOffset: firstName + 3, Type: erofs.TypeRegular},
		}},
		{directoryBlock*blockSize + firstName, []byte(names)},
		{inodeBlock * blockSize, []erofs.Inode{
			{
				Format: erofs.FormatExtended, Mode: unix.S_IFDIR | 0o555, Links: 2,
				Size: uint64(firstName + len(names)), Data: directoryBlock,
			},
			{
				Format: erofs.FormatExtended | erofs.FormatChunkBased, Mode: unix.S_IFREG | 0o444, Links: 1,
				Size: uint64(fileBlocks * blockSize), Data: chunkFormat,
			},
		}},
	}
	header := make([]byte, inodeBlock*blockSize+2*erofs.InodeSize)
	for _, part := range parts {
		if _, err := binary.Encode(header[part.offset:], binary.LittleEndian, part.value); err != nil {
			return nil, err
		}
	}
	return header, nil
}
