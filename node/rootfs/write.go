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

// An image is a block with the superblock, a table of inodes, and then each inode's
// data in whole blocks. That is the plainest form of erofs, which gVisor and Linux can
// both map. The go-erofs writer would not do: it stores each hard link's data again,
// and some images have hundreds to one program.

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
}

// An Image is a Tree, laid out. The tree must not change while it is used.
type Image struct {
	order  []*inode
	places map[*inode]*place
	blocks int64
}

// Layout is in the order of names, so that two builds' images share most of their chunks.
func (t *Tree) Layout() *Image {
	image := &Image{places: map[*inode]*place{}}
	image.visit(t.root, t.root)
	image.places[t.root].links++ // it is its own parent
	image.blocks = image.firstDataBlock()
	for _, n := range image.order {
		p := image.places[n]
		p.size = image.contents(n).Size()
		image.blocks += blocksOf(p.size)
	}
	return image
}

func (m *Image) visit(n, parent *inode) {
	if p := m.places[n]; p != nil {
		p.links++
		return
	}
	offset := blockSize + len(m.order)*erofs.InodeSize
	p := &place{number: uint64(offset / erofs.InodeUnit), links: 1, parent: parent}
	m.order = append(m.order, n)
	m.places[n] = p
	if n.is(unix.S_IFDIR) && n != parent {
		p.links++
		m.places[parent].links++
	}
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		m.visit(n.children[name], n)
	}
}

func blocksOf(bytes int64) int64 { return (bytes + blockSize - 1) / blockSize }

func (m *Image) firstDataBlock() int64 { return 1 + blocksOf(int64(len(m.order))*erofs.InodeSize) }

// Size is what Write writes. It must be under 16 TiB.
func (m *Image) Size() int64 { return m.blocks * blockSize }

func (m *Image) contents(n *inode) *io.SectionReader {
	text := n.target
	if n.is(unix.S_IFREG) {
		return io.NewSectionReader(n.data, 0, n.data.Size())
	}
	if n.is(unix.S_IFDIR) {
		text = string(m.listing(n))
	}
	return io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))
}

// listing returns a directory's blocks. Each has its entries, and then their names.
func (m *Image) listing(dir *inode) (data []byte) {
	children := maps.Clone(dir.children)
	children["."], children[".."] = dir, m.places[dir].parent
	for names := slices.Sorted(maps.Keys(children)); len(names) > 0; {
		count := 0
		for used := 0; count < len(names) && used+erofs.DirentSize+len(names[count]) <= blockSize; count++ {
			used += erofs.DirentSize + len(names[count])
		}
		data = append(data, make([]byte, padding(int64(len(data))))...)
		offset := count * erofs.DirentSize
		for _, name := range names[:count] {
			child := children[name]
			data, _ = binary.Append(data, binary.LittleEndian, erofs.Dirent{ // fails only for a type of no fixed size
				Number: m.places[child].number, NameOffset: uint16(offset), Type: direntTypes[child.mode&unix.S_IFMT],
			})
			offset += len(name)
		}
		data = append(data, strings.Join(names[:count], "")...)
		names = names[count:]
	}
	return data
}

func padding(bytes int64) int64 { return blocksOf(bytes)*blockSize - bytes }

// Write writes the image.
func (m *Image) Write(ctx context.Context, to io.Writer) error {
	// A bufio.Writer keeps its first error for Flush. Hiding ReadFrom makes it buffer small files.
	w := bufio.NewWriterSize(struct{ io.Writer }{to}, 1<<20)
	zeros := make([]byte, blockSize)
	head := make([]byte, blockSize)
	_, _ = binary.Encode(head[erofs.SuperblockOffset:], binary.LittleEndian, erofs.Superblock{
		Magic: erofs.Magic, BlockBits: erofs.BlockBits,
		Root: uint16(m.places[m.order[0]].number), Inodes: uint64(len(m.order)), Blocks: uint32(m.blocks),
	})
	_, _ = w.Write(head)

	block := m.firstDataBlock()
	for i, n := range m.order {
		p := m.places[n]
		_ = binary.Write(w, binary.LittleEndian, erofs.Inode{
			Format: erofs.FormatExtended, Mode: uint16(n.mode), Size: uint64(p.size), Data: uint32(block),
			Serial: uint32(i + 1), UID: n.uid, GID: n.gid,
			Modified: max(n.modified.Unix(), 0), ModifiedNano: uint32(n.modified.Nanosecond()), Links: p.links,
		})
		block += blocksOf(p.size)
	}
	_, _ = w.Write(zeros[:padding(int64(len(m.order))*erofs.InodeSize)])

	for _, n := range m.order {
		size := m.places[n].size
		if _, err := io.CopyN(w, m.contents(n), size); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		_, _ = w.Write(zeros[:padding(size)])
	}
	return w.Flush()
}
