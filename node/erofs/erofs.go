// Package erofs has the parts of Linux's erofs format that Skerry writes, as fs/erofs/erofs_fs.h
// defines them. Its structs are for encoding/binary, little-endian.
package erofs

const (
	// Magic begins a superblock.
	Magic = 0xE0F5E1E2
	// BlockBits is the logarithm of BlockSize.
	BlockBits = 12
	// BlockSize is that of all our images.
	BlockSize = 1 << BlockBits
	// SuperblockOffset is where in block 0 the superblock is.
	SuperblockOffset = 1024
	// InodeUnit is the unit of an inode's number, which is its offset in the image.
	InodeUnit = 32
)

// The sizes of the structs, in bytes. A DeviceSlot is as large as the Superblock.
const (
	SlotSize   = 128
	InodeSize  = 64
	DirentSize = 12
)

// The bits of Superblock.Features.
const (
	FeatureChunkedFile = 0x4
	FeatureDeviceTable = 0x8
)

// The bits of Inode.Format. Without FormatChunkBased, an inode's data is in consecutive blocks.
const (
	FormatExtended   = 1
	FormatChunkBased = 4 << 1
)

// The values of Dirent.Type.
const (
	TypeRegular   = 1
	TypeDirectory = 2
	TypeFIFO      = 5
	TypeSymlink   = 7
)

// A Superblock describes an image.
type Superblock struct {
	Magic     uint32
	_         [8]byte
	BlockBits uint8
	_         uint8
	Root      uint16 // an inode's number
	Inodes    uint64
	_         [12]byte
	Blocks    uint32
	_         [40]byte
	Features  uint32
	_         uint16
	Devices   uint16 // how many there are, beside the image itself
	FirstSlot uint16 // the offset of the first one's DeviceSlot, in slots
	_         [38]byte
}

// A DeviceSlot describes an extra device, in which chunks of files may lie.
type DeviceSlot struct {
	_      [64]byte
	Blocks uint32
	_      [60]byte
}

// An Inode is of the extended kind, and has no extended attributes.
type Inode struct {
	Format       uint16
	_            uint16
	Mode         uint16
	_            uint16
	Size         uint64
	Data         uint32 // its first block, or its chunk format
	Serial       uint32
	UID, GID     uint32
	Modified     int64
	ModifiedNano uint32
	Links        uint32
	_            [16]byte
}

// A Dirent is an entry of a directory. A block has its entries, and then their names.
type Dirent struct {
	Number     uint64 // an inode's
	NameOffset uint16 // within the block
	Type       uint8
	_          uint8
}
