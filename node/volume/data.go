package volume

import (
	"bytes"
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

// dataPath returns where a file's data is, once it has been written to. It needs no mu.
func (fl *files) dataPath(number uint64) string { return dataPath(fl.dir, number) }

func dataPath(dir string, number uint64) string {
	return filepath.Join(dir, dataDir, strconv.FormatUint(number, 10))
}

// complete adds to a record what the host knows of the file's data.
func (fl *files) complete(n *inode) error {
	if !isFile(n) {
		return nil
	}
	var data syscall.Stat_t
	if err := syscall.Stat(fl.dataPath(n.Number), &data); err != nil {
		return unlessMissing(err)
	}
	n.Size = data.Size
	n.MtimeNs = data.Mtim.Nano()
	n.CtimeNs = max(n.CtimeNs, data.Ctim.Nano())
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

// fileData is a file's data, open for reading.
type fileData interface {
	io.ReadSeekCloser
	io.ReaderAt
}

// noData is that of a file which has never been written to.
type noData struct{ *bytes.Reader }

func (noData) Close() error { return nil }

func (fl *files) openData(n *inode) (fileData, error) {
	if err := checkFile(n); err != nil {
		return nil, err
	}
	f, err := os.Open(fl.dataPath(n.Number))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return noData{bytes.NewReader(nil)}, nil
	case err != nil:
		return nil, err
	}
	return f, nil
}

func (fl *files) read(n *inode, part *volumepb.Read) ([]byte, error) {
	if part.Offset < 0 || part.Length > volumepb.MaxData {
		return nil, syscall.EINVAL
	}
	f, err := fl.openData(n)
	if err != nil {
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
func (fl *files) alter(n *inode, end func(size int64) int64, edit func(f *os.File, size int64) error) error {
	if err := errors.Join(checkFile(n), fl.complete(n)); err != nil {
		return err
	}
	size := n.Size
	if end(size) < 0 || end(size) > fl.limit {
		return syscall.ENOSPC
	}
	if err := fl.makeRoom(0, rounded(end(size))-rounded(size)); err != nil {
		return err
	}
	// Making room may have freed it, or one of its names.
	now, err := fl.load(n.Number)
	if err != nil {
		return err
	}
	n.Links = now.Links
	if err := fl.backlog.markChanged(); err != nil {
		return err
	}
	fl.backlog.pending.touch(inodeKey(n.Number))
	f, err := os.OpenFile(fl.dataPath(n.Number), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	before := n.MtimeNs
	err = errors.Join(edit(f, size), f.Close(), fl.complete(n))
	fl.data += rounded(n.Size) - rounded(size)
	// A guest's kernel drops its cache of a file when this time changes, and the host's is coarse.
	lag := time.Duration(before - n.MtimeNs)
	looksUnchanged := n.Size == size && lag >= 0 && lag < time.Second
	if err == nil && looksUnchanged {
		n.MtimeNs = before + 1
		err = os.Chtimes(fl.dataPath(n.Number), time.Time{}, time.Unix(0, n.MtimeNs))
	}
	return err
}

func (fl *files) write(n *inode, w *volumepb.Write) error {
	if w.Offset < 0 || len(w.Data) > volumepb.MaxData {
		return syscall.EINVAL
	}
	offset := func(size int64) int64 {
		if w.Append {
			return size
		}
		return w.Offset
	}
	end := func(size int64) int64 { return offset(size) + int64(len(w.Data)) }
	return fl.alter(n, end, func(f *os.File, size int64) error {
		fl.backlog.pending.write(n.Number, offset(size), len(w.Data))
		_, err := f.WriteAt(w.Data, offset(size))
		return err
	})
}

func (fl *files) resize(n *inode, size int64) error {
	return fl.alter(n, func(int64) int64 { return size }, func(f *os.File, _ int64) error {
		fl.backlog.pending.truncate(n.Number, size)
		return f.Truncate(size)
	})
}

func (fl *files) change(n *inode, c *volumepb.Change) error {
	if c.Size != nil {
		if err := fl.resize(n, *c.Size); err != nil {
			return err
		}
	}
	set(&n.Uid, c.Uid)
	set(&n.Gid, c.Gid)
	set(&n.AtimeNs, c.AtimeNs)
	if c.Mode != nil {
		n.Mode = n.Mode&syscall.S_IFMT | *c.Mode&permissionBits
	}
	if err := fl.backlog.markChanged(); err != nil {
		return err
	}
	set(&n.MtimeNs, c.MtimeNs)
	if c.MtimeNs != nil {
		err := os.Chtimes(fl.dataPath(n.Number), time.Time{}, time.Unix(0, n.MtimeNs))
		if unlessMissing(err) != nil {
			return err
		}
	}
	return fl.update(func(t *tree) error {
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
func (fl *files) sync(number uint64) error {
	if err := stored.Sync(fl.dataPath(number)); err != nil {
		return unlessMissing(err)
	}
	return stored.Sync(filepath.Join(fl.dir, dataDir))
}

// unlessMissing drops the error of a file that is not there.
func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
