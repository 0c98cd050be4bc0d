package volume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/storepb"
	"skerry.dev/skerry/proto/volumepb"
)

// Changes go to a draft in the store, a batch at a time. The draft is committed only after a
// batch that left nothing pending. It is then the volume as it was when that batch was read,
// so a copy holds what a crash of every writer at that moment would have left.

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

// A copier keeps one volume's copy up to date. It is for one goroutine.
type copier struct {
	*volume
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
			c.sleep(ctx, wait, c.wake)
			continue
		}
		if c.identity() == nil || isLast && c.last.GetSettled() && c.isUpToDate() {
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
			c.sleep(ctx, c.home.timing.retry, nil)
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
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.lastUsed) > idleFor && len(c.uploads) == 0 {
		c.closeFiles()
	}
	timing := c.home.timing
	switch {
	case c.closed != nil:
		return 0, true
	case c.identity() == nil:
		return idleFor, false
	case c.problem.Load() != nil, !c.stalledAt.IsZero(), c.pending.fresh >= window*recordsPerBlock/2:
		return 0, false
	case c.header.Load().Sealed && !c.handedOver.Load(), c.pending.scan != nil:
		return 0, false
	case !c.changedAt.IsZero():
		return time.Until(c.changedAt.Add(timing.copyAfter)), false
	case !c.settled:
		return time.Until(c.lastActive.Add(timing.settleAfter)), false
	}
	return time.Until(c.finished.Add(verifyEvery)), false
}

// noteOutcome takes mu.
func (c *copier) noteOutcome(err error) {
	// An open draft keeps the store from freeing garbage, which may be why it fails.
	isWorthKeeping := c.applied && time.Since(c.advanced) < c.home.timing.keepDraft
	if err == nil || !isWorthKeeping || errors.Is(err, store.ErrExpired) || errors.Is(err, store.ErrCorrupt) {
		c.closeDraft()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.noteProgress()
	if err == nil {
		c.problem.Store(nil)
		return
	}
	if c.problem.Swap(new(describeProblem(err))) == nil && !c.deposed.Load() && !errors.Is(c.closed, errGone) {
		c.logger.Warn("copying a volume to the store; it is tried again", "error", err)
	}
	c.damaged = c.damaged || errors.Is(err, store.ErrCorrupt)
	if c.draft == nil && c.applied || c.pending.size() > maxPending {
		c.pending.rescan(c.scanSince)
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
	volumes, header := c.home.store.Volumes(), c.header.Load()
	if c.draft, err = volumes.Begin(ctx, header.Volume); err != nil {
		return err
	}
	if err := c.checkEpoch(ctx); err != nil {
		return err
	}
	m, err := volumes.Latest(ctx, header.Volume)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, store.ErrCorrupt):
		// It may have been deleted while this node was cut off.
		if header.Serial > 0 && !c.fence.confirmed.Valid() {
			return errUnconfirmed
		}
		m, err = nil, nil
	case err != nil:
		return err
	case isAhead(m.Copy, header):
		c.depose()
		return errAway
	}
	c.last, c.edited = m.GetCopy(), false
	c.draft.StartFrom(m)

	c.mu.Lock()
	isExpected := c.last.GetSerial() == header.Serial && c.last.GetUnixNs() == header.CopyUnixNs
	if m == nil || !isExpected || c.damaged {
		c.scanSince = time.Time{}
		c.pending.rescan(c.scanSince)
		err = c.markChanged()
	}
	c.settled = c.last.GetSettled()
	mayChange := !c.shouldSettle() || !c.pending.isEmpty()
	c.mu.Unlock()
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
	epoch, serial := last.GetVolume().GetEpoch(), header.Serial
	if header.ChangedInBoot != "" {
		serial++ // its agent may have been killed between a commit and the header
	}
	return epoch > header.Volume.Epoch || epoch == header.Volume.Epoch && last.GetSerial() > serial
}

// unsettle tells the store that the volume may change, and then lets it. It takes mu.
func (c *copier) unsettle(ctx context.Context, m *storepb.VolumeManifest) error {
	about := proto.CloneOf(m.Copy)
	about.Settled, about.Receipts, about.Holders, about.Origin = false, nil, nil, nil
	if _, err := c.draft.Commit(ctx, about); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last, c.settled = about, false
	c.noteProgress()
	return nil
}

// isUpToDate reports whether there is nothing to commit. It takes mu.
func (c *copier) isUpToDate() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.edited || !c.changedAt.IsZero() || !c.pending.isEmpty() || c.last.GetSettled() != c.shouldSettle() {
		return false
	}
	if c.settled != c.last.GetSettled() || c.settled && c.lastActive.After(c.finished) {
		return false // a commit may have arrived after all, or locks have changed while the store failed
	}
	c.finished = time.Now()
	c.handedOver.Store(c.header.Load().Sealed)
	return true
}

// step takes one batch to the draft. If that left nothing pending, it describes the draft.
func (c *copier) step(ctx context.Context, first bool) (about *volumepb.Copy, _ error) {
	blocks := maxBatchBlocks
	c.mu.Lock()
	if first && c.problem.Load() == nil {
		blocks = min(blocks, c.pending.blocks+spareBlocks)
	}
	c.mu.Unlock()
	if err := c.home.memory.Acquire(ctx, int64(blocks)); err != nil {
		return nil, err
	}
	defer c.home.memory.Release(int64(blocks))

	b, about, err := c.takeBatch(blocks)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	added, err := c.draft.Apply(ctx, b.edit)
	c.home.added.Add(added)
	if err == nil {
		c.applied, c.advanced = c.edited, time.Now()
		err = b.sync()
	}
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.pending.putBack(b.taken)
		if c.edited {
			c.noteBehind()
		}
		return nil, err
	}
	return about, nil
}

// takeBatch takes mu.
func (c *copier) takeBatch(blocks int) (b *batch, about *volumepb.Copy, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.open(); err != nil {
		return nil, nil, err
	}
	c.edited = c.edited || !c.changedAt.IsZero() || !c.pending.isEmpty()
	if b, err = c.take(blocks); err != nil {
		return nil, nil, err
	}
	c.noteProgress()
	if !c.pending.isEmpty() {
		return b, nil, nil
	}
	if about, err = c.describeDraft(); err != nil {
		c.pending.putBack(b.taken)
		return nil, nil, err
	}
	c.finished, c.changedAt = time.Now(), time.Time{}
	c.settled = c.settled || about.Settled
	return b, about, nil
}

// describeDraft is for a draft that is about to be all of the volume. The caller holds mu.
func (c *copier) describeDraft() (about *volumepb.Copy, err error) {
	header := c.header.Load()
	about = &volumepb.Copy{
		Volume: header.Volume, Serial: header.Serial, UnixNs: header.CopyUnixNs, HistoryId: header.HistoryId, Settled: c.shouldSettle(),
	}
	if c.edited {
		about.Serial, about.UnixNs = header.Serial+1, time.Now().UnixNano()
	}
	if about.Settled {
		about.Holders = c.locks.all()
		about.Receipts, err = io.ReadAll(io.NewSectionReader(c.receipts.file, 0, math.MaxInt64))
	}
	return about, errors.Join(err, c.view(func(t *tree) error {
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
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last, c.settled = about, about.Settled
	if c.edited {
		err := c.editHeader(func(h *volumepb.Header) {
			h.Serial, h.CopyUnixNs, h.CopiedBeforeNs = about.Serial, about.UnixNs, about.UnixNs
			if c.changedAt.IsZero() {
				h.ChangedInBoot = ""
			}
		})
		if err != nil {
			return err
		}
	}
	c.edited, c.applied, c.damaged, c.scanSince = false, false, false, scanStart(c.header.Load())
	if c.changedAt.IsZero() {
		c.behindSince.Store(0)
		c.handedOver.Store(c.header.Load().Sealed && about.Settled)
	} else {
		c.behindSince.Store(c.changedAt.UnixNano())
	}
	return nil
}
