package volume

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"go.etcd.io/bbolt"

	"skerry.dev/skerry/node/host/diskspace"
)

// files are a volume's names and data on disk. The caller holds the volume's mu, and has
// called open, unless a method says otherwise.
type files struct {
	dir     string
	limit   int64
	backlog *backlog // is told of every change
	// onOrphan is called once something has lost its last name.
	onOrphan func()
	// uploads has the orphans that are being filled, and so must not be swept.
	uploads map[uint64]bool

	// These are set while it is open.
	db      *bbolt.DB
	entries int64 // names and orphans
	data    int64 // the sizes of the files, each rounded up
}

func (fl *files) isOpen() bool { return fl.db != nil }

func (fl *files) open() (err error) {
	fl.data, err = measure(filepath.Join(fl.dir, dataDir))
	if err != nil {
		return err
	}
	fl.db, fl.entries, err = openTree(filepath.Join(fl.dir, treeFile))
	return err
}

func (fl *files) close() error {
	err := fl.db.Close()
	fl.db = nil
	return err
}

// measure adds up the files in a directory, a part of it at a time.
func measure(dir string) (total int64, _ error) {
	f, err := os.Open(dir)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	for {
		files, err := f.Readdir(1024)
		if errors.Is(err, io.EOF) {
			return total, nil
		}
		if err != nil {
			return 0, err
		}
		for _, file := range files {
			total += rounded(file.Size())
		}
	}
}

func rounded(size int64) int64 { return (size + block - 1) / block * block }

func (fl *files) view(read func(*tree) error) error {
	return fl.db.View(func(tx *bbolt.Tx) error { return read(treeOf(tx)) })
}

// update makes all of an edit or none, and returns once that is on disk.
func (fl *files) update(edit func(*tree) error) error {
	if err := fl.backlog.markChanged(); err != nil {
		return err
	}
	var t *tree
	err := fl.db.Update(func(tx *bbolt.Tx) error {
		t = treeOf(tx)
		if err := edit(t); err != nil {
			return err
		}
		return t.failure
	})
	if err != nil {
		return err
	}
	for _, k := range t.touched {
		fl.backlog.pending.touch(k)
	}
	fl.entries += t.added
	if t.orphaned {
		fl.onOrphan()
	}
	return nil
}

func (fl *files) used() int64 { return fl.entries*block + fl.data }

// makeRoom fails unless that many more names and bytes fit.
func (fl *files) makeRoom(entries, bytes int64) error {
	bytes += entries * block
	if bytes <= 0 {
		return nil
	}
	for fl.used()+bytes > fl.limit || fl.entries+entries > maxEntries {
		freed, err := fl.sweep(0)
		if err != nil {
			return err
		}
		if !freed {
			return syscall.ENOSPC
		}
	}
	available, err := diskspace.Available(fl.dir)
	if err == nil && available < bytes {
		return syscall.ENOSPC
	}
	return err
}
