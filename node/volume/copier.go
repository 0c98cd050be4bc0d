package volume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/storepb"
	"skerry.dev/skerry/proto/volumepb"
)

// Changes go to a draft in the store, a batch at a time. The draft is committed only after a
// batch that left nothing pending. It is then the volume as it was when that batch was read,
// so a copy has what a crash of every writer at that moment would have left.

const (
	// stepTimeout bounds one batch or commit.
	stepTimeout = 2 * time.Minute
	// verifyEvery is how often an idle volume's copy is looked for.
	verifyEvery = 10 * time.Minute
	// maxPending bounds the memory for changes while the store fails. Beyond it they are scanned for.
	maxPending = 1 << 18
	// spareBlocks is room in a batch for what is written while it waits for memory.
	spareBlocks = 64
	// clockSlack allows for coarse file times, and for a clock that is set back.
	clockSlack = time.Minute
)

var errUnconfirmed = errors.New("the store no longer has its copy; a new one is made once the region's leader answers")

// A copyTarget is the store, and what all of a node's copiers share on the way there.
type copyTarget struct {
	store  *store.Store
	memory *semaphore.Weighted // for batches, in blocks
	added  atomic.Int64        // to the store, since the last report
}

// A copier keeps one volume's copy up to date. It is for one goroutine.
type copier struct {
	v       *volume
	backlog *backlog // the volume's, and so guarded by its mu
	target  *copyTarget

	draft *store.Draft // nil between copies
	// edited says that the next copy differs from the last, and applied that the draft has some of that.
	edited, applied bool
	// advanced is when the draft last took a batch.
	advanced time.Time
	// last is the latest copy that is known to be in the store, if any.
	last *volumepb.Copy
	// finished is when the last copy began, or was found to be up to date.
	finished time.Time
	// scanSince is how far back a scan has to look, if what is pending is forgotten.
	scanSince time.Time
	// damaged says that nothing of the last copy can be relied on.
	damaged bool
	// tidied says that the drafts of earlier agents have been closed.
	tidied bool
}

func newCopier(v *volume, target *copyTarget) *copier {
	return &copier{v: v, backlog: v.backlog, target: target, scanSince: scanStart(v.header.get())}
}

func scanStart(header *volumepb.Header) time.Time {
	if header.CopiedBeforeNs == 0 {
		return time.Time{}
	}
	return time.Unix(0, header.CopiedBeforeNs).Add(-clockSlack)
}

// run returns once the volume is closed and has had its last copy, or ctx ends.
func (c *copier) run(ctx context.Context) {
	defer c.closeDraft()
	for ctx.Err() == nil {
		wait, isLast := c.nextCopy()
		if wait > 0 && !isLast {
			c.sleep(ctx, wait, c.backlog.wake)
			continue
		}
		hasNothingToDo := isLast && c.last.GetSettled() && c.isUpToDate()
		if c.v.header.identity() == nil || hasNothingToDo {
			return
		}
		err := c.copy(ctx)
		if err == nil && !c.tidied {
			c.tidied = c.draft.CloseEarlier(ctx) == nil
		}
		c.noteOutcome(err)
		if isLast {
			return
		}
		if err != nil {
			c.sleep(ctx, c.v.timing.retry, nil)
		}
	}
}

func (c *copier) sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
}

// nextCopy returns how long it is until one is due. It takes mu.
func (c *copier) nextCopy() (wait time.Duration, isLast bool) {
	c.v.mu.Lock()
	defer c.v.mu.Unlock()
	if time.Since(c.v.lastUsed) > idleFor && len(c.v.files.uploads) == 0 {
		c.v.closeFiles()
	}
	timing := c.v.timing
	switch {
	case c.v.closed != nil:
		return 0, true
	case c.v.header.identity() == nil:
		return idleFor, false
	case c.backlog.problem.Load() != nil, !c.backlog.stalledAt.IsZero(), c.backlog.isFillingUp():
		return 0, false
	case c.v.header.get().Sealed && !c.backlog.handedOver.Load(), c.backlog.pending.scan != nil:
		return 0, false
	case !c.backlog.changedAt.IsZero():
		return time.Until(c.backlog.changedAt.Add(timing.copyAfter)), false
	case !c.backlog.settled:
		return time.Until(c.backlog.lastActive.Add(timing.settleAfter)), false
	}
	return time.Until(c.finished.Add(verifyEvery)), false
}

// noteOutcome takes mu.
func (c *copier) noteOutcome(err error) {
	// An open draft keeps the store from freeing garbage, which may be why it fails.
	isWorthKeeping := c.applied && time.Since(c.advanced) < c.v.timing.keepDraft
	isUnusable := errors.Is(err, store.ErrExpired) || errors.Is(err, store.ErrCorrupt)
	if err == nil || !isWorthKeeping || isUnusable {
		c.closeDraft()
	}
	c.v.mu.Lock()
	defer c.v.mu.Unlock()
	defer c.backlog.wakeWriters()
	if err == nil {
		c.backlog.problem.Store(nil)
		return
	}
	isNews := c.backlog.problem.Swap(new(describeProblem(err))) == nil
	if isNews && !c.v.superseded.Load() && !errors.Is(c.v.closed, errGone) {
		c.v.logger.Warn("copying a volume to the store; it is tried again", "error", err)
	}
	c.damaged = c.damaged || errors.Is(err, store.ErrCorrupt)
	hasLostBatches := c.draft == nil && c.applied
	if hasLostBatches || c.backlog.pending.size() > maxPending {
		c.backlog.pending.rescan(c.scanSince)
	}
	c.applied = c.applied && c.draft != nil
}

func describeProblem(err error) string { return strings.ToValidUTF8(fmt.Sprintf("%.200s", err), "") }

func (c *copier) closeDraft() {
	if c.draft != nil {
		ctx, cancel := context.WithTimeout(context.Background(), renewWait)
		defer cancel()
		c.draft.Close(ctx)
		c.draft = nil
	}
}

// copy returns nil once the store has the volume as it was at some time after the call.
// After an error, the next call goes on with the draft if that is still open.
func (c *copier) copy(ctx context.Context) error {
	if c.draft == nil {
		if err := c.begin(ctx); err != nil {
			c.closeDraft()
			return err
		}
	}
	for first := true; !c.isUpToDate(); first = false {
		about, err := c.step(ctx, first)
		if err != nil {
			return err
		}
		if about != nil {
			return c.commit(ctx, about)
		}
	}
	return nil
}

// begin opens a draft of the store's copy, and checks that this is the one which the header names.
func (c *copier) begin(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	volumes := c.target.store.Volumes()
	header := c.v.header.get()
	c.draft, err = volumes.Begin(ctx, header.Volume)
	if err != nil {
		return err
	}
	if err := c.v.fence.checkEpoch(ctx); err != nil {
		return err
	}
	m, err := volumes.Latest(ctx, header.Volume)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, store.ErrCorrupt):
		// It may have been deleted while this node was cut off.
		if header.Serial > 0 && !c.v.fence.confirmed.Valid() {
			return errUnconfirmed
		}
		m, err = nil, nil
	case err != nil:
		return err
	case isAhead(m.Copy, header):
		c.v.supersede()
		return errAway
	}
	c.last = m.GetCopy()
	c.edited = false
	c.draft.StartFrom(m)

	c.v.mu.Lock()
	isExpected := c.last.GetSerial() == header.Serial && c.last.GetUnixNs() == header.CopyUnixNs
	if m == nil || !isExpected || c.damaged {
		c.scanSince = time.Time{}
		c.backlog.pending.rescan(c.scanSince)
		err = c.backlog.markChanged()
	}
	c.backlog.settled = c.last.GetSettled()
	mayChange := !c.shouldSettle() || !c.backlog.pending.isEmpty()
	c.v.mu.Unlock()
	if err == nil && c.last.GetSettled() && mayChange {
		err = c.unsettle(ctx, m)
	}
	if c.damaged {
		c.draft.StartFrom(nil)
	}
	return err
}

// isAhead reports whether a copy is of a later home, or of a later state of this one's disk.
func isAhead(last *volumepb.Copy, header *volumepb.Header) bool {
	if epoch := last.GetVolume().GetEpoch(); epoch != header.Volume.Epoch {
		return epoch > header.Volume.Epoch
	}
	serial := header.Serial
	if header.ChangedInBoot != "" {
		serial++ // its agent may have been killed between a commit and the header
	}
	return last.GetSerial() > serial
}

// unsettle tells the store that the volume may change, and then lets it. It takes mu.
func (c *copier) unsettle(ctx context.Context, m *storepb.VolumeManifest) error {
	about := proto.CloneOf(m.Copy)
	about.Settled = false
	about.Receipts, about.Holders, about.Origin = nil, nil, nil
	if _, err := c.draft.Commit(ctx, about); err != nil {
		return err
	}
	c.v.mu.Lock()
	defer c.v.mu.Unlock()
	c.last = about
	c.backlog.settled = false
	c.backlog.wakeWriters()
	return nil
}

// shouldSettle reports whether the next copy is to be the last for a while, or for good. The
// caller holds mu.
func (c *copier) shouldSettle() bool {
	isIdle := time.Since(c.backlog.lastActive) >= c.v.timing.settleAfter
	return isIdle || c.v.closed != nil || c.v.header.get().Sealed
}

// isUpToDate reports whether there is nothing to commit. It takes mu.
func (c *copier) isUpToDate() bool {
	c.v.mu.Lock()
	defer c.v.mu.Unlock()
	if c.edited || c.backlog.hasChanges() || c.last.GetSettled() != c.shouldSettle() {
		return false
	}
	if c.backlog.settled != c.last.GetSettled() {
		return false // a commit that failed may have arrived after all
	}
	if c.backlog.settled && c.backlog.lastActive.After(c.finished) {
		return false // locks may have changed while the store failed
	}
	c.finished = time.Now()
	c.backlog.handedOver.Store(c.v.header.get().Sealed)
	return true
}

// step takes one batch to the draft. If that left nothing pending, it describes the draft.
func (c *copier) step(ctx context.Context, first bool) (about *volumepb.Copy, _ error) {
	blocks := maxBatchBlocks
	c.v.mu.Lock()
	if first && c.backlog.problem.Load() == nil {
		blocks = min(blocks, c.backlog.pending.blocks+spareBlocks)
	}
	c.v.mu.Unlock()
	if err := c.target.memory.Acquire(ctx, int64(blocks)); err != nil {
		return nil, err
	}
	defer c.target.memory.Release(int64(blocks))

	b, about, err := c.nextBatch(blocks)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	added, err := c.draft.Apply(ctx, b.edit)
	c.target.added.Add(added)
	if err == nil {
		c.applied = c.edited
		c.advanced = time.Now()
		err = b.sync()
	}
	if err != nil {
		c.v.mu.Lock()
		defer c.v.mu.Unlock()
		c.backlog.pending.putBack(b.taken)
		if c.edited {
			c.backlog.noteBehind()
		}
		return nil, err
	}
	return about, nil
}

// nextBatch takes a batch out of the backlog, and describes the draft if nothing is left. It takes mu.
func (c *copier) nextBatch(blocks int) (b *batch, about *volumepb.Copy, err error) {
	c.v.mu.Lock()
	defer c.v.mu.Unlock()
	if err := c.v.open(); err != nil {
		return nil, nil, err
	}
	c.edited = c.edited || c.backlog.hasChanges()
	b, err = takeBatch(c.backlog.pending, c.v.files, blocks)
	if err != nil {
		return nil, nil, err
	}
	c.backlog.wakeWriters()
	if !c.backlog.pending.isEmpty() {
		return b, nil, nil
	}
	if about, err = c.describeDraft(); err != nil {
		c.backlog.pending.putBack(b.taken)
		return nil, nil, err
	}
	c.finished = time.Now()
	c.backlog.changedAt = time.Time{}
	c.backlog.settled = c.backlog.settled || about.Settled
	return b, about, nil
}

// describeDraft is for a draft that is about to be all of the volume. The caller holds mu.
func (c *copier) describeDraft() (about *volumepb.Copy, err error) {
	header := c.v.header.get()
	about = &volumepb.Copy{
		Volume: header.Volume, Serial: header.Serial, UnixNs: header.CopyUnixNs,
		HistoryId: header.HistoryId, Settled: c.shouldSettle(),
	}
	if c.edited {
		about.Serial = header.Serial + 1
		about.UnixNs = time.Now().UnixNano()
	}
	if about.Settled {
		about.Holders = c.v.locks.all()
		about.Receipts, err = io.ReadAll(io.NewSectionReader(c.v.receipts.file, 0, math.MaxInt64))
	}
	return about, errors.Join(err, c.v.files.view(func(t *tree) error {
		about.LastInode = t.inodes.Sequence()
		return nil
	}))
}

// commit takes mu.
func (c *copier) commit(ctx context.Context, about *volumepb.Copy) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if _, err := c.draft.Commit(ctx, about); err != nil {
		return err
	}
	c.v.mu.Lock()
	defer c.v.mu.Unlock()
	c.last = about
	c.backlog.settled = about.Settled
	if c.edited {
		err := c.v.header.edit(func(h *volumepb.Header) {
			h.Serial = about.Serial
			h.CopyUnixNs = about.UnixNs
			h.CopiedBeforeNs = about.UnixNs
			if c.backlog.changedAt.IsZero() {
				h.ChangedInBoot = ""
			}
		})
		if err != nil {
			return err
		}
	}
	c.edited, c.applied, c.damaged = false, false, false
	c.scanSince = scanStart(c.v.header.get())
	if c.backlog.changedAt.IsZero() {
		c.backlog.behindSince.Store(0)
		c.backlog.handedOver.Store(c.v.header.get().Sealed && about.Settled)
	} else {
		c.backlog.behindSince.Store(c.backlog.changedAt.UnixNano())
	}
	return nil
}
