package volume

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/volumepb"
)

// dataPath is missing until the file is first written to.
func (v *volume) dataPath(number uint64) string { return dataPath(v.dir, number) }

func dataPath(dir string, number uint64) string {
	return filepath.Join(dir, dataDir, strconv.FormatUint(number, 10))
}

// complete adds to a record what the host knows of the file's data.
func (v *volume) complete(n *inode) error {
	if !isFile(n) {
		return nil
	}
	var data syscall.Stat_t
	if err := syscall.Stat(v.dataPath(n.Number), &data); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	n.Size, n.MtimeNs, n.CtimeNs = data.Size, data.Mtim.Nano(), max(n.CtimeNs, data.Ctim.Nano())
	return nil
}

func checkFile(n *inode) error {
	switch {
	case isDir(n):
		return syscall.EISDIR
	case !isFile(n):
		return syscall.EINVAL
	}
	return nil
}

// openData returns nil for a file that has none.
func (v *volume) openData(n *inode) (*os.File, error) {
	if err := checkFile(n); err != nil {
		return nil, err
	}
	f, err := os.Open(v.dataPath(n.Number))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return f, err
}

func (v *volume) read(n *inode, part *volumepb.Read) ([]byte, error) {
	if part.Offset < 0 || part.Length > volumepb.MaxData {
		return nil, syscall.EINVAL
	}
	f, err := v.openData(n)
	if f == nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, part.Length)
	count, err := f.ReadAt(data, part.Offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:count], err
}

// alter lets edit change a file's data, once there is room for that to reach to end.
func (v *volume) alter(n *inode, end func(size int64) int64, edit func(f *os.File, size int64) error) error {
	if err := errors.Join(checkFile(n), v.complete(n)); err != nil {
		return err
	}
	size := n.Size
	if end(size) < 0 || end(size) > v.limit {
		return syscall.ENOSPC
	}
	if err := v.makeRoom(0, rounded(end(size))-rounded(size)); err != nil {
		return err
	}
	// Making room may have freed it, or one of its names.
	now, err := v.load(n.Number)
	if err != nil {
		return err
	}
	n.Links = now.Links
	if err := v.markChanged(); err != nil {
		return err
	}
	v.pending.touch(inodeKey(n.Number))
	f, err := os.OpenFile(v.dataPath(n.Number), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	before := n.MtimeNs
	err = errors.Join(edit(f, size), f.Close(), v.complete(n))
	v.data += rounded(n.Size) - rounded(size)
	// A guest's kernel drops its cache of a file when this time changes, and the host's is coarse.
	if lag := time.Duration(before - n.MtimeNs); err == nil && n.Size == size && lag >= 0 && lag < time.Second {
		n.MtimeNs = before + 1
		err = os.Chtimes(v.dataPath(n.Number), time.Time{}, time.Unix(0, n.MtimeNs))
	}
	return err
}

func (v *volume) write(n *inode, w *volumepb.Write) error {
	if w.Offset < 0 || len(w.Data) > volumepb.MaxData {
		return syscall.EINVAL
	}
	offset := func(size int64) int64 {
		if w.Append {
			return size
		}
		return w.Offset
	}
	return v.alter(n, func(size int64) int64 { return offset(size) + int64(len(w.Data)) }, func(f *os.File, size int64) error {
		v.pending.write(n.Number, offset(size), len(w.Data))
		_, err := f.WriteAt(w.Data, offset(size))
		return err
	})
}

func (v *volume) resize(n *inode, size int64) error {
	return v.alter(n, func(int64) int64 { return size }, func(f *os.File, _ int64) error {
		v.pending.truncate(n.Number, size)
		return f.Truncate(size)
	})
}

func (v *volume) change(n *inode, c *volumepb.Change) error {
	if c.Size != nil {
		if err := v.resize(n, *c.Size); err != nil {
			return err
		}
	}
	set(&n.Uid, c.Uid)
	set(&n.Gid, c.Gid)
	set(&n.AtimeNs, c.AtimeNs)
	if c.Mode != nil {
		n.Mode = n.Mode&syscall.S_IFMT | *c.Mode&permissionBits
	}
	if err := v.markChanged(); err != nil {
		return err
	}
	set(&n.MtimeNs, c.MtimeNs)
	if c.MtimeNs != nil {
		if err := os.Chtimes(v.dataPath(n.Number), time.Time{}, time.Unix(0, n.MtimeNs)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return v.update(func(t *tree) error {
		t.save(n)
		return nil
	})
}

func set[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

// sync makes a file's data outlast a power cut, as its record does already. It needs no mu.
func (v *volume) sync(number uint64) error {
	if err := stored.Sync(v.dataPath(number)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return stored.Sync(filepath.Join(v.dir, dataDir))
}
