package volume

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/volumepb"
)

// Names in a volume's directory.
const (
	headerFile   = "header"
	treeFile     = "tree"
	receiptsFile = "receipts"
	dataDir      = "data"
	locksDir     = "locks"
)

const (
	// block is what a name counts for, and what sizes are rounded up to.
	block      = 4096
	maxEntries = 1 << 20
	// maxCalls bounds the content API's calls in flight.
	maxCalls = 256
	// idleFor is how long a volume's files stay open unused.
	idleFor = 10 * time.Minute
)

// A volume does one thing at a time. Only locked and the methods that say so take mu.
type volume struct {
	home   *Home
	dir    string
	limit  int64
	logger *slog.Logger
	calls  chan struct{}
	fence  fence
	// header is replaced under mu, and never modified.
	header atomic.Pointer[volumepb.Header]
	// cancel ends its copier, and done is closed once the volume has closed its files after that.
	cancel context.CancelFunc
	done   chan struct{}

	mu     sync.Mutex
	closed error // why, once it takes no more requests
	copying

	// These are set while db is not nil.
	db       *bbolt.DB
	receipts *receipts
	entries  int64 // names and orphans
	data     int64 // the sizes of the files, each rounded up
	lastUsed time.Time

	locks           *lockTable // nil until it is first opened
	uploads         map[uint64]bool
	leases, changes latest
	sweeper         *time.Timer // nil unless a sweep is due
}

func readHeader(dir string) (*volumepb.Header, error) {
	header := &volumepb.Header{}
	return header, stored.Read(filepath.Join(dir, headerFile), header, volumepb.Format)
}

func writeHeader(dir string, header *volumepb.Header) error {
	header.Format = volumepb.Format
	if err := stored.Write(filepath.Join(dir, headerFile), header); err != nil {
		return err
	}
	return stored.Sync(dir)
}

func (v *volume) editHeader(edit func(*volumepb.Header)) error {
	header := proto.CloneOf(v.header.Load())
	edit(header)
	if err := writeHeader(v.dir, header); err != nil {
		return err
	}
	v.header.Store(header)
	return nil
}

// identity is nil until the leader has said whose volume this is.
func (v *volume) identity() *volumepb.Volume { return v.header.Load().Volume }

// open does nothing if the files are open.
func (v *volume) open() (err error) {
	v.lastUsed = time.Now()
	if v.db != nil {
		return nil
	}
	if v.locks == nil {
		if v.locks, err = openLocks(filepath.Join(v.dir, locksDir), v.home.timing.lockLease); err != nil {
			return err
		}
	}
	if v.data, err = measure(filepath.Join(v.dir, dataDir)); err != nil {
		return err
	}
	if v.receipts, err = openReceipts(filepath.Join(v.dir, receiptsFile)); err != nil {
		return err
	}
	if v.db, v.entries, err = openTree(filepath.Join(v.dir, treeFile)); err != nil {
		return errors.Join(err, v.receipts.file.Close())
	}
	v.sweepSoon()
	return nil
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

// closeFiles does nothing unless they are open.
func (v *volume) closeFiles() {
	if v.db == nil {
		return
	}
	if v.sweeper != nil {
		v.sweeper.Stop()
	}
	if err := errors.Join(v.db.Close(), v.receipts.file.Close()); err != nil {
		v.logger.Error("closing a volume", "error", err)
	}
	v.db, v.receipts, v.sweeper = nil, nil, nil
}

// close ends requests for good, and has the copier finish. It takes mu.
func (v *volume) close(why error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed == nil {
		v.closed = why
	}
	v.wakeCopier()
	v.noteProgress()
}

// locked does work for a request, if this node may serve the volume now.
func (v *volume) locked(work func() error) error {
	v.awaitLease()
	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case v.closed != nil:
		return v.closed
	case v.header.Load().Sealed:
		return errAway
	}
	if err := v.open(); err != nil {
		return err
	}
	if !v.hasLease() {
		return errAway
	}
	return work()
}

func (v *volume) view(read func(*tree) error) error {
	return v.db.View(func(tx *bbolt.Tx) error { return read(treeOf(tx)) })
}

// update makes all of an edit or none, and returns once that is on disk.
func (v *volume) update(edit func(*tree) error) error {
	if err := v.markChanged(); err != nil {
		return err
	}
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
	for _, k := range t.touched {
		v.pending.touch(k)
	}
	v.entries += t.added
	if t.orphaned {
		v.sweepSoon()
	}
	return nil
}

func (v *volume) used() int64 { return v.entries*block + v.data }

// makeRoom fails unless that many more names and bytes fit.
func (v *volume) makeRoom(entries, bytes int64) error {
	bytes += entries * block
	if bytes <= 0 {
		return nil
	}
	for v.used()+bytes > v.limit || v.entries+entries > maxEntries {
		if freed, err := v.sweep(0); err != nil {
			return err
		} else if !freed {
			return syscall.ENOSPC
		}
	}
	available, err := diskspace.Available(v.dir)
	if err == nil && available < bytes {
		return syscall.ENOSPC
	}
	return err
}
