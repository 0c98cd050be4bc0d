package volume

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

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

// A volume lets one request at a time at its files, and only while this node may serve them.
// Only locked and the methods that say so take mu.
type volume struct {
	logger *slog.Logger
	timing timing
	header *header
	fence  *fence
	calls  chan struct{} // has a token for each call of the content API
	// superseded says that the volume has another home.
	superseded atomic.Bool
	// cancel ends its copier, and done is closed once the volume has closed its files after that.
	cancel context.CancelFunc
	done   chan struct{}

	mu       sync.Mutex
	closed   error // why, once it takes no more requests
	files    *files
	backlog  *backlog
	receipts *receipts  // nil unless the files are open
	locks    *lockTable // nil until they are first opened
	caches   cacheLeases
	lastUsed time.Time
	sweeper  *time.Timer // nil unless a sweep is due
}

// open does nothing if the files are open.
func (v *volume) open() (err error) {
	v.lastUsed = time.Now()
	if v.files.isOpen() {
		return nil
	}
	if v.locks == nil {
		v.locks, err = openLocks(filepath.Join(v.files.dir, locksDir), v.timing.lockLease)
		if err != nil {
			return err
		}
	}
	if err := v.files.open(); err != nil {
		return err
	}
	v.receipts, err = openReceipts(filepath.Join(v.files.dir, receiptsFile))
	if err != nil {
		return errors.Join(err, v.files.close())
	}
	v.sweepSoon()
	return nil
}

// closeFiles does nothing unless they are open.
func (v *volume) closeFiles() {
	if !v.files.isOpen() {
		return
	}
	if v.sweeper != nil {
		v.sweeper.Stop()
	}
	if err := errors.Join(v.files.close(), v.receipts.file.Close()); err != nil {
		v.logger.Error("closing a volume", "error", err)
	}
	v.receipts = nil
	v.sweeper = nil
}

// close ends requests for good, and has the copier finish. It takes mu.
func (v *volume) close(why error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed == nil {
		v.closed = why
	}
	v.backlog.wakeCopier()
	v.backlog.wakeWriters()
}

// locked does work for a request, if this node may serve the volume now.
func (v *volume) locked(work func() error) error {
	v.fence.awaitLease()
	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case v.closed != nil:
		return v.closed
	case v.header.get().Sealed:
		return errAway
	}
	if err := v.open(); err != nil {
		return err
	}
	if !v.fence.hasLease() {
		return errAway
	}
	return work()
}

// writing is locked, for work that may change the files or the locks. It first waits for the
// copier, if it has to.
func (v *volume) writing(work func() error) error {
	for {
		var progress <-chan struct{}
		var delay time.Duration
		err := v.locked(func() error {
			delay = v.backlog.admitWriter()
			if delay > 0 {
				progress = v.backlog.progress
				return nil
			}
			return work()
		})
		if progress == nil {
			return err
		}
		select {
		case <-progress:
		case <-time.After(delay):
		}
	}
}

// changing is writing, for work that may change something. It returns once everyone sees that.
func (v *volume) changing(sender uint64, work func() error) error {
	var wait time.Duration
	err := v.writing(func() error {
		defer v.caches.noteChange(sender)
		wait = v.caches.untilOthersExpire(sender)
		return work()
	})
	time.Sleep(wait)
	return err
}

// supersede is for a volume that has another home. Its copier tries one last copy, which that
// home may yet take, and then sets the files aside. It takes mu.
func (v *volume) supersede() {
	if v.superseded.CompareAndSwap(false, true) {
		v.close(errAway)
		time.AfterFunc(v.timing.lease, v.cancel)
	}
}

// status needs no mu, so a busy volume does not delay a report.
func (v *volume) status(id string) *volumepb.Status {
	header := v.header.get()
	status := &volumepb.Status{
		VolumeId: id, Epoch: header.Volume.GetEpoch(), CopyUnixNs: header.CopyUnixNs, Origin: header.Origin,
	}
	if v.backlog.handedOver.Load() {
		status.State = volumepb.Status_STATE_HANDED_OVER
	}
	if since := v.backlog.behindSince.Load(); since != 0 {
		status.BehindMs = max(time.Since(time.Unix(0, since)).Milliseconds(), 1)
	}
	if problem := v.backlog.problem.Load(); problem != nil {
		status.Problem = *problem
	}
	return status
}

// confirm gives a volume its identity if it has none, and seals or unseals it. It takes mu only for that.
func (v *volume) confirm(record *volumepb.Volume, sealed bool) error {
	if header := v.header.get(); header.Volume != nil && header.Sealed == sealed {
		return nil
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed != nil {
		return nil
	}
	defer v.backlog.wakeCopier()
	defer v.backlog.wakeWriters()
	v.backlog.handedOver.Store(false)
	return v.header.edit(func(header *volumepb.Header) {
		header.Sealed = sealed
		if header.Volume == nil {
			header.Volume = identityOf(record)
			header.ChangedInBoot = v.backlog.bootID
			v.backlog.settled = false
			v.backlog.noteBehind()
		}
	})
}
