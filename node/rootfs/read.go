package rootfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	erofs "github.com/erofs/go-erofs"
	"golang.org/x/sys/unix"
)

// Read returns the tree of an image that Skerry has made. No other may be given to it.
func Read(image io.ReaderAt) (*Tree, error) {
	files, err := erofs.Open(image)
	if err != nil {
		return nil, err
	}
	r := &reader{Tree: New(), image: image, files: files, linked: map[int64]*inode{}}
	info, err := fs.Stat(files, ".")
	if err == nil {
		r.root, err = r.read(".", info)
	}
	return r.Tree, err
}

// ReadFile returns one file of such an image.
func ReadFile(image io.ReaderAt, name string) ([]byte, error) {
	files, err := erofs.Open(image)
	if err != nil {
		return nil, err
	}
	return fs.ReadFile(files, path.Join(".", name))
}

type reader struct {
	*Tree
	image  io.ReaderAt
	files  fs.FS
	linked map[int64]*inode
}

var specialBits = map[fs.FileMode]uint32{
	fs.ModeSetuid: unix.S_ISUID, fs.ModeSetgid: unix.S_ISGID, fs.ModeSticky: unix.S_ISVTX,
}

// errSpecialFile is for a device or a socket, which a Tree leaves out.
var errSpecialFile = errors.New("it is a device or a socket")

func (r *reader) read(name string, info fs.FileInfo) (n *inode, err error) {
	stat := info.Sys().(*erofs.Stat)
	n = r.linked[stat.Ino]
	if n != nil {
		return n, nil
	}
	n = &inode{mode: uint32(info.Mode().Perm()), uid: stat.UID, gid: stat.GID, modified: info.ModTime()}
	for bit, value := range specialBits {
		if stat.Mode&bit != 0 {
			n.mode |= value
		}
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		n.mode |= unix.S_IFDIR
		n.children = map[string]*inode{}
		return n, r.readDirectory(name, n)
	case fs.ModeSymlink:
		n.mode |= unix.S_IFLNK
		n.target, err = r.files.(interface{ ReadLink(string) (string, error) }).ReadLink(name)
	case fs.ModeNamedPipe:
		n.mode |= unix.S_IFIFO
	case 0:
		n.mode |= unix.S_IFREG
		n.data, err = r.dataOf(info)
	default:
		return nil, errSpecialFile
	}
	if stat.Nlink > 1 {
		r.linked[stat.Ino] = n
	}
	return n, err
}

func (r *reader) dataOf(info fs.FileInfo) (*io.SectionReader, error) {
	ranges := append(info.(interface{ DataRange() []erofs.DataRange }).DataRange(), erofs.DataRange{})
	if ranges[0].Size != info.Size() || ranges[0].Offset < 0 {
		return nil, errors.New("its data is not in one piece")
	}
	return io.NewSectionReader(r.image, ranges[0].Offset, ranges[0].Size), nil
}

func (r *reader) readDirectory(name string, dir *inode) error {
	entries, err := fs.ReadDir(r.files, name)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := r.readEntry(name, dir, entry); err != nil {
			return fmt.Errorf("%s: %w", entry.Name(), err)
		}
	}
	return nil
}

func (r *reader) readEntry(dirName string, dir *inode, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	child, err := r.read(path.Join(dirName, entry.Name()), info)
	if errors.Is(err, errSpecialFile) {
		return nil
	}
	if err != nil {
		return err
	}
	return r.link(dir, entry.Name(), child)
}
