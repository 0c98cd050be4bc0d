package rootfs

import (
	"encoding/binary"
	"errors"
	"io"

	"skerry.dev/skerry/node/erofs"
)

// Of a file's extended attributes, an image keeps only its capabilities, as Docker's builds do.

// capabilityName follows the prefix erofs.XattrSecurity.
const capabilityName = "capability"

// isCapability reports whether a value has the size of the revision that its fourth byte names.
// A program with any other could not be run.
func isCapability(value string) bool {
	sizes := map[byte]int{2: 20, 3: 24}
	return len(value) > 3 && len(value) == sizes[value[3]]
}

// xattrsOf returns what follows an inode.
func xattrsOf(n *inode) []byte {
	if n.capability == "" {
		return nil
	}
	data, _ := binary.Append(make([]byte, erofs.XattrHeaderSize), binary.LittleEndian, erofs.Xattr{
		NameSize: uint8(len(capabilityName)), Prefix: erofs.XattrSecurity, ValueSize: uint16(len(n.capability)),
	})
	data = append(data, capabilityName+n.capability...)
	return append(data, make([]byte, -len(data)&3)...)
}

// capabilityIn looks among an inode's own attributes, and then among those that it shares.
func (s *Stack) capabilityIn(xattrs *io.SectionReader) (string, error) {
	if xattrs.Size() == 0 {
		return "", nil
	}
	var head erofs.XattrHeader
	if err := binary.Read(xattrs, binary.LittleEndian, &head); err != nil {
		return "", err
	}
	shared := make([]uint32, head.Shared)
	if err := binary.Read(xattrs, binary.LittleEndian, shared); err != nil {
		return "", err
	}
	for {
		value, err := nextCapability(xattrs)
		if errors.Is(err, io.EOF) {
			break
		}
		if value != "" || err != nil {
			return value, err
		}
	}
	for _, id := range shared {
		offset := int64(s.super.XattrBlock)*blockSize + 4*int64(id)
		value, err := nextCapability(io.NewSectionReader(s, offset, s.Size()))
		if value != "" || err != nil {
			return value, err
		}
	}
	return "", nil
}

// nextCapability reads one attribute, and returns "" if that is something else.
func nextCapability(r io.Reader) (string, error) {
	var x erofs.Xattr
	if err := binary.Read(r, binary.LittleEndian, &x); err != nil {
		return "", err
	}
	size := int(x.NameSize) + int(x.ValueSize)
	data := make([]byte, size+(-size&3))
	if _, err := io.ReadFull(r, data); err != nil {
		return "", err
	}
	name, value := string(data[:x.NameSize]), string(data[x.NameSize:size])
	if x.Prefix != erofs.XattrSecurity || name != capabilityName || !isCapability(value) {
		return "", nil
	}
	return value, nil
}
