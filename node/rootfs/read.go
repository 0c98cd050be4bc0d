package rootfs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/erofs"
)

// The go-erofs reader would not do here. It goes by paths, and a layer has to refer to the inodes
// and the blocks below it by their numbers.

var (
	errDamaged = errors.New("it is damaged")
	// errSpecialFile is for a device or a socket, which a Tree leaves out.
	errSpecialFile = errors.New("it is a device or a socket")
)

// Tree returns the image's files. It reads a directory only once that is asked for.
func (s *Stack) Tree() (*Tree, error) {
	t := &Tree{stack: s, linked: map[uint64]*inode{}, removedFrom: map[int]bool{}}
	root, err := t.readInode(uint64(s.super.Root))
	if err == nil && !root.is(unix.S_IFDIR) {
		err = errDamaged
	}
	if err != nil {
		return nil, fmt.Errorf("reading the image: %w", err)
	}
	t.root = root
	return t, nil
}

// children returns a directory's entries, and none of anything else. If they cannot be read,
// the tree is spoilt: see Err.
func (t *Tree) children(dir *inode) map[string]entry {
	if dir.listing == nil {
		return dir.entries
	}
	listing := dir.listing
	dir.listing = nil
	dir.entries = map[string]entry{}
	if err := t.readListing(dir, listing); err != nil && t.err == nil {
		t.err = fmt.Errorf("reading the image: %w", err)
	}
	return dir.entries
}

// Err says why some of the tree's image could not be read, after which files seem to be missing.
// Apply and Layout return it too.
func (t *Tree) Err() error { return t.err }

func (t *Tree) readListing(dir *inode, listing *io.SectionReader) error {
	if dir.depth > maxDepth {
		return errDamaged
	}
	buffer := make([]byte, blockSize)
	for offset := int64(0); offset < listing.Size(); offset += blockSize {
		block := buffer[:min(blockSize, listing.Size()-offset)]
		if _, err := listing.ReadAt(block, offset); err != nil {
			return err
		}
		if err := t.readEntries(dir, block); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tree) readEntries(dir *inode, block []byte) error {
	var first erofs.Dirent
	if _, err := binary.Decode(block, binary.LittleEndian, &first); err != nil {
		return errDamaged
	}
	dirents := make([]erofs.Dirent, max(1, first.NameOffset/erofs.DirentSize))
	if _, err := binary.Decode(block, binary.LittleEndian, dirents); err != nil {
		return errDamaged
	}
	for i, dirent := range dirents {
		end := len(block)
		if i+1 < len(dirents) {
			end = min(end, int(dirents[i+1].NameOffset))
		}
		if int(dirent.NameOffset) >= end {
			return errDamaged
		}
		name, _, _ := bytes.Cut(block[dirent.NameOffset:end], []byte{0})
		if err := t.readEntry(dir, string(name), dirent.Number); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tree) readEntry(dir *inode, name string, number uint64) error {
	if name == "." || name == ".." {
		return nil
	}
	n, err := t.readInode(number)
	if errors.Is(err, errSpecialFile) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("%.200q: %w", name, err)
	}
	if n.is(unix.S_IFDIR) {
		n.depth = dir.depth + 1
	}
	dir.entries[name] = entry{inode: n}
	return t.count(name, n)
}

func (t *Tree) readInode(number uint64) (*inode, error) {
	if n := t.linked[number]; n != nil {
		return n, nil
	}
	offset := int64(number) * erofs.InodeUnit
	raw, size, err := t.stack.inodeAt(offset)
	if err != nil {
		return nil, err
	}
	n := &inode{
		mode: uint32(raw.Mode), uid: raw.UID, gid: raw.GID,
		modified: time.Unix(raw.Modified, int64(raw.ModifiedNano)), number: number,
	}
	xattrs := io.NewSectionReader(t.stack, offset+size, erofs.XattrBytes(raw.XattrCount))
	contents, err := t.stack.contentsOf(raw, offset+size+xattrs.Size())
	if err != nil {
		return nil, err
	}
	switch n.mode & unix.S_IFMT {
	case unix.S_IFDIR:
		n.listing = contents
		return n, nil
	case unix.S_IFLNK:
		var target []byte
		target, err = io.ReadAll(io.LimitReader(contents, maxPath))
		n.target = string(target)
	case unix.S_IFREG:
		n.data = contents
		if raw.Format&erofs.FormatLayout == 0 {
			n.block = raw.Data
		}
		n.capability, err = t.stack.capabilityIn(xattrs)
	case unix.S_IFIFO:
	default:
		return nil, errSpecialFile
	}
	if raw.Links > 1 && err == nil {
		t.linked[number] = n
	}
	return n, err
}

// inodeAt returns either kind of inode as an extended one, and the size that it has.
func (s *Stack) inodeAt(offset int64) (raw erofs.Inode, size int64, _ error) {
	data := make([]byte, erofs.InodeSize)
	n, err := s.ReadAt(data, offset) // a compact one may end the image
	if data[0]&erofs.FormatExtended != 0 {
		_, _ = binary.Decode(data, binary.LittleEndian, &raw)
		return raw, erofs.InodeSize, err
	}
	if n < erofs.CompactInodeSize {
		return raw, 0, err
	}
	var c erofs.CompactInode
	_, _ = binary.Decode(data, binary.LittleEndian, &c)
	return erofs.Inode{
		Format: c.Format, XattrCount: c.XattrCount, Mode: c.Mode, Size: uint64(c.Size), Data: c.Data,
		UID: uint32(c.UID), GID: uint32(c.GID), Links: uint32(c.Links),
		Modified: s.super.Built, ModifiedNano: s.super.BuiltNano,
	}, erofs.CompactInodeSize, nil
}

// contentsOf takes the offset at which an inode and its extended attributes end.
func (s *Stack) contentsOf(raw erofs.Inode, end int64) (*io.SectionReader, error) {
	if raw.Size > uint64(s.Size()) {
		return nil, errDamaged
	}
	start, size := int64(raw.Data)*blockSize, int64(raw.Size)
	switch raw.Format & erofs.FormatLayout {
	case 0:
		return io.NewSectionReader(s, start, size), nil
	case erofs.FormatInline:
		return io.NewSectionReader(inlineData{s, start, size - size%blockSize, end}, 0, size), nil
	}
	return nil, errors.New("it is compressed, or in chunks")
}

// inlineData has its whole blocks at start, and the rest at tail.
type inlineData struct {
	stack              *Stack
	start, whole, tail int64
}

func (d inlineData) ReadAt(p []byte, offset int64) (int, error) {
	inBlocks := min(int64(len(p)), max(0, d.whole-offset))
	n, err := d.stack.ReadAt(p[:inBlocks], d.start+offset)
	if err != nil {
		return n, err
	}
	rest, err := d.stack.ReadAt(p[n:], d.tail+max(0, offset-d.whole))
	return n + rest, err
}
