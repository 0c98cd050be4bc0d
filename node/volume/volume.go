package volume

import (
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"go.etcd.io/bbolt"

	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/stored"
)

// Names in a volume's directory.
const (
	headerFile   = "header"
	treeFile     = "tree"
	receiptsFile = "receipts"
	dataDir      = "data"
)

const (
	// block is what a name counts for, and what sizes are rounded up to.
	block      = 4096
	maxEntries = 1 << 20
	// spareDiskBytes of the host's disk are left for running sandboxes.
	spareDiskBytes = 1 << 30
	// maxCalls bounds the content API's calls in flight.
	maxCalls = 256
)

// A volume does one thing at a time. Only locked and the methods that say so take mu.
type volume struct {
	dir    string
	limit  int64
	logger *slog.Logger
	calls  chan struct{}

	mu              sync.Mutex
	closed          error // why, once it is
	db              *bbolt.DB
	receipts        *receipts
	entries         int64 // names and orphans
	data            int64 // the sizes of the files, each rounded up
	uploads         map[uint64]bool
	leases, changes latest
	sweeper         *time.Timer // nil unless a sweep is due
}

func open(dir string, logger *slog.Logger) (_ *volume, err error) {
	header := &volumepb.Header{}
	if err := stored.Read(filepath.Join(dir, headerFile), header, volumepb.Format); errors.Is(err, fs.ErrNotExist) {
		return nil, errGone
	} else if err != nil {
		return nil, err
	}
	v := &volume{dir: dir, limit: header.LimitBytes, logger: logger, calls: make(chan struct{}, maxCalls), uploads: map[uint64]bool{}}
	if v.data, err = measure(filepath.Join(dir, dataDir)); err != nil {
		return nil, err
	} else if v.db, v.entries, err = openTree(filepath.Join(dir, treeFile)); err != nil {
		return nil, err
	} else if v.receipts, err = openReceipts(filepath.Join(dir, receiptsFile)); err != nil {
		return nil, errors.Join(err, v.db.Close())
	}
	return v, v.locked(func() error {
		v.sweepSoon()
		return nil
	})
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
		} else if err != nil {
			return 0, err
		}
		for _, file := range files {
			total += rounded(file.Size())
		}
	}
}

func rounded(size int64) int64 { return (size + block - 1) / block * block }

// close takes mu.
func (v *volume) close(why error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed = why; v.sweeper != nil {
		v.sweeper.Stop()
	}
	if err := errors.Join(v.db.Close(), v.receipts.file.Close()); err != nil {
		v.logger.Error("closing a volume", "error", err)
	}
}

func (v *volume) locked(work func() error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed != nil {
		return v.closed
	}
	return work()
}

func (v *volume) view(read func(*tree) error) error {
	return v.db.View(func(tx *bbolt.Tx) error { return read(treeOf(tx)) })
}

// update makes all of an edit or none, and returns once that is on disk.
func (v *volume) update(edit func(*tree) error) error {
	var t *tree
	err := v.db.Update(func(tx *bbolt.Tx) error {
		t = treeOf(tx)
		if err := edit(t); err != nil {
			return err
		}
		return t.failure
	})
	if err != nil {
		return err
	}
	if v.entries += t.added; t.orphaned {
		v.sweepSoon()
	}
	return nil
}

func (v *volume) used() int64 { return v.entries*block + v.data }

// makeRoom fails unless that many more names and bytes fit.
func (v *volume) makeRoom(entries, bytes int64) error {
	if bytes += entries * block; bytes <= 0 {
		return nil
	}
	for v.used()+bytes > v.limit || v.entries+entries > maxEntries {
		if freed, err := v.sweep(0); err != nil {
			return err
		} else if !freed {
			return syscall.ENOSPC
		}
	}
	var host syscall.Statfs_t
	if err := syscall.Statfs(v.dir, &host); err != nil {
		return err
	} else if int64(host.Bavail)*host.Bsize-bytes < spareDiskBytes {
		return syscall.ENOSPC
	}
	return nil
}
