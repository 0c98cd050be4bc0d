// Package erofs has the parts of Linux's erofs format that Skerry uses, as fs/erofs/erofs_fs.h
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
	SlotSize         = 128
	InodeSize        = 64
	CompactInodeSize = 32
	DirentSize       = 12
	XattrHeaderSize  = 12
)

// CompatibleChecksum is a bit of Superblock.Compatible.
const CompatibleChecksum = 0x1

// The bits of Superblock.Features.
const (
	FeatureChunkedFile = 0x4
	FeatureDeviceTable = 0x8
)

// The bits of Inode.Format. With none of FormatLayout, an inode's data is in consecutive blocks.
const (
	FormatExtended = 1
	FormatLayout   = 7 << 1
	// FormatInline puts what does not fill a block after the inode and its extended attributes.
	FormatInline     = 2 << 1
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
	Magic      uint32
	_          uint32
	Compatible uint32 // features that a reader may ignore
	BlockBits  uint8
	_          uint8
	Root       uint16 // an inode's number
	Inodes     uint64
	Built      int64 // the time of every CompactInode
	BuiltNano  uint32
	Blocks     uint32
	MetaBlock  uint32 // where inodes are numbered from
	XattrBlock uint32 // where shared extended attributes are numbered from
	_          [32]byte
	Features   uint32
	_          uint16
	Devices    uint16 // how many there are, beside the image itself
	FirstSlot  uint16 // the offset of the first one's DeviceSlot, in slots
	_          [38]byte
}

// A DeviceSlot describes an extra device, in which chunks of files may lie.
type DeviceSlot struct {
	_      [64]byte
	Blocks uint32
	_      [60]byte
}

// An Inode is of the extended kind.
type Inode struct {
	Format       uint16
	XattrCount   uint16 // see XattrBytes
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

// A CompactInode has the fields of an Inode, with fewer bits.
type CompactInode struct {
	Format     uint16
	XattrCount uint16
	Mode       uint16
	Links      uint16
	Size       uint32
	_          uint32
	Data       uint32
	Serial     uint32
	UID, GID   uint16
	_          uint32
}

// An XattrHeader follows an inode that has extended attributes. After it come the numbers of those
// that it shares, of 4 bytes each, and then its own.
type XattrHeader struct {
	_      uint32
	Shared uint8
	_      [7]byte
}

// An Xattr is followed by its name and its value, which are padded together to a multiple of 4 bytes.
type Xattr struct {
	NameSize  uint8
	Prefix    uint8
	ValueSize uint16
}

// XattrSecurity is the Xattr.Prefix that stands for "security.".
const XattrSecurity = 6

// XattrBytes returns the size of an inode's extended attributes, with their header.
func XattrBytes(count uint16) int64 {
	if count == 0 {
		return 0
	}
	return XattrHeaderSize + 4*int64(count-1)
}

// XattrCount is the inverse of XattrBytes.
func XattrCount(bytes int) uint16 {
	if bytes == 0 {
		return 0
	}
	return uint16((bytes-XattrHeaderSize)/4 + 1)
}

// A Dirent is an entry of a directory. A block has its entries, and then their names.
type Dirent struct {
	Number     uint64 // an inode's
	NameOffset uint16 // within the block
	Type       uint8
	_          uint8
}
