package rootfs

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/erofs"
)

// A layer is a block with the superblock and the root, a table of inodes, and then each inode's
// data in whole blocks. That is the plainest form of erofs, which gVisor and Linux can
// both map. The go-erofs writer would not do: it stores each hard link's data again,
// and cannot refer to another image's.
//
// A directory that has not changed keeps the number that its parent once had as "..". Both
// kernels find a parent by the path, so that shows only as an inode's number in a listing.

const blockSize = erofs.BlockSize

var direntTypes = map[uint32]byte{
	unix.S_IFREG: erofs.TypeRegular,
	unix.S_IFDIR: erofs.TypeDirectory,
	unix.S_IFIFO: erofs.TypeFIFO,
	unix.S_IFLNK: erofs.TypeSymlink,
}

// A place is where an inode goes.
type place struct {
	number uint64
	links  uint32
	parent *inode // of a directory
	size   int64
	block  int64 // the first of its data
}

// A Layout is a Tree, laid out as a layer. The tree must not change while it is used.
type Layout struct {
	tree *Tree
	// head is the first block of the layers below, and start their size.
	head  []byte
	start int64
	// order has the inodes that those lack, and starts with the root.
	order  []*inode
	places map[*inode]*place
	// tableEnd and end are offsets in the device.
	tableEnd, end int64
}

// Layout returns the layer that makes the tree out of so many of the lowest layers of its stack.
// With none, that is a whole image. The same tree on the same layers gives the same bytes.
func (t *Tree) Layout(onLayers int) (*Layout, error) {
	l := &Layout{tree: t, head: make([]byte, blockSize), places: map[*inode]*place{}}
	if onLayers > 0 {
		copy(l.head, t.stack.heads[onLayers-1])
		l.start = t.stack.sizeOf(onLayers)
	}
	l.visit(t.root, t.root)
	l.places[t.root].links++ // it is its own parent
	l.places[t.root].number = rootNumber

	l.tableEnd = l.start + blockSize
	for _, n := range l.order[1:] {
		l.places[n].number = uint64(l.tableEnd / erofs.InodeUnit)
		l.tableEnd += slotSize(n)
	}
	l.end = l.tableEnd + padding(l.tableEnd)
	for _, n := range l.order {
		p := l.places[n]
		p.size = l.contents(n).Size()
		p.block = int64(n.block)
		if !l.hasDataBelow(n) {
			p.block = l.end / blockSize
			l.end += p.size + padding(p.size)
		}
	}
	return l, t.err
}

// visit reports whether it has given an inode a place, because the layers below lack it.
func (l *Layout) visit(n, parent *inode) bool {
	if p := l.places[n]; p != nil {
		p.links++
		return true
	}
	isBelow := n != parent && n.number != 0 && n.number < uint64(l.start/erofs.InodeUnit)
	if isBelow && n.entries == nil { // not a directory, or one that has never been read
		return false
	}
	p := &place{links: 1, parent: parent}
	l.order = append(l.order, n)
	children := l.tree.children(n)
	for _, name := range slices.Sorted(maps.Keys(children)) {
		child := children[name].inode
		if l.visit(child, n) {
			isBelow = false
		}
		if child.is(unix.S_IFDIR) {
			p.links++
		}
	}
	if isBelow {
		l.order = l.order[:len(l.order)-1]
		return false
	}
	if n.is(unix.S_IFDIR) && n != parent {
		p.links++
	}
	l.places[n] = p
	return true
}

func (l *Layout) hasDataBelow(n *inode) bool {
	return n.block != 0 && int64(n.block)*blockSize < l.start
}

func (l *Layout) numberOf(n *inode) uint64 {
	if p := l.places[n]; p != nil {
		return p.number
	}
	return n.number
}

// slotSize keeps every inode within a block.
func slotSize(n *inode) int64 {
	if n.capability != "" {
		return 2 * erofs.InodeSize
	}
	return erofs.InodeSize
}

func padding(bytes int64) int64 { return -bytes & (blockSize - 1) }

// Size is what Write writes.
func (l *Layout) Size() int64 { return l.end - l.start }

// ImageSize is that together with the layers below. It must be under 16 TiB.
func (l *Layout) ImageSize() int64 { return l.end }

func (l *Layout) contents(n *inode) *io.SectionReader {
	text := n.target
	if n.is(unix.S_IFREG) {
		return io.NewSectionReader(n.data, 0, n.data.Size())
	}
	if n.is(unix.S_IFDIR) {
		text = string(l.listing(n))
	}
	return io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))
}

// listing returns a directory's blocks. Each has its entries, and then their names.
func (l *Layout) listing(dir *inode) (data []byte) {
	children := maps.Clone(l.tree.children(dir))
	children["."], children[".."] = entry{inode: dir}, entry{inode: l.places[dir].parent}
	for names := slices.Sorted(maps.Keys(children)); len(names) > 0; {
		count := 0
		for used := 0; count < len(names) && used+erofs.DirentSize+len(names[count]) <= blockSize; count++ {
			used += erofs.DirentSize + len(names[count])
		}
		data = append(data, make([]byte, padding(int64(len(data))))...)
		offset := count * erofs.DirentSize
		for _, name := range names[:count] {
			child := children[name].inode
			data, _ = binary.Append(data, binary.LittleEndian, erofs.Dirent{ // fails only for a type of no fixed size
				Number: l.numberOf(child), NameOffset: uint16(offset), Type: direntTypes[child.mode&unix.S_IFMT],
			})
			offset += len(name)
		}
		data = append(data, strings.Join(names[:count], "")...)
		names = names[count:]
	}
	return data
}

// Write writes the layer.
func (l *Layout) Write(ctx context.Context, to io.Writer) error {
	// A bufio.Writer keeps its first error for Flush. Hiding ReadFrom makes it buffer small files.
	w := bufio.NewWriterSize(struct{ io.Writer }{to}, 1<<20)
	zeros := make([]byte, blockSize)
	_, _ = w.Write(l.firstBlock())
	for _, n := range l.order[1:] {
		_, _ = w.Write(l.slot(n))
	}
	_, _ = w.Write(zeros[:padding(l.tableEnd)])

	for _, n := range l.order {
		if l.hasDataBelow(n) {
			continue
		}
		size := l.places[n].size
		if _, err := io.CopyN(w, l.contents(n), size); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		_, _ = w.Write(zeros[:padding(size)])
	}
	return w.Flush()
}

// firstBlock keeps the rest of the one that it replaces, where mkfs.erofs puts inodes too.
func (l *Layout) firstBlock() []byte {
	block := slices.Clone(l.head)
	super := superblockIn(block)
	super.Magic = erofs.Magic
	super.BlockBits = erofs.BlockBits
	super.Compatible &^= erofs.CompatibleChecksum
	super.Root = rootNumber
	super.Inodes += uint64(len(l.order))
	super.Blocks = uint32(l.end / blockSize)
	_, _ = binary.Encode(block, binary.LittleEndian, header{layerMagic, layerFormat, uint32(l.start / blockSize)})
	_, _ = binary.Encode(block[erofs.SuperblockOffset:], binary.LittleEndian, super)
	copy(block[rootNumber*erofs.InodeUnit:], l.slot(l.order[0]))
	return block
}

func (l *Layout) slot(n *inode) []byte {
	p, xattrs := l.places[n], xattrsOf(n)
	slot := make([]byte, slotSize(n))
	_, _ = binary.Encode(slot, binary.LittleEndian, erofs.Inode{
		Format: erofs.FormatExtended, XattrCount: erofs.XattrCount(len(xattrs)), Mode: uint16(n.mode),
		Size: uint64(p.size), Data: uint32(p.block), Serial: uint32(p.number), UID: n.uid, GID: n.gid,
		Modified: max(n.modified.Unix(), 0), ModifiedNano: uint32(n.modified.Nanosecond()), Links: p.links,
	})
	copy(slot[erofs.InodeSize:], xattrs)
	return slot
}
