package timeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/timelinepb"
)

const (
	// maxUnstored checkpoints may wait for the store. The next waits roomWait for one of those to get there.
	// Both allow for a store's first checkpoint, which brings the template's own layers.
	maxUnstored = 64
	roomWait    = 20 * time.Second
	// storeWait is how long a pause or a rewind waits for a store that is only slow.
	storeWait = 10 * time.Minute
	// Once the queue has maxQueuedBytes, steps lose their output and their diffs. At maxQueued they are dropped.
	maxQueuedBytes = 32 << 20
	maxQueued      = 10_000
	// briefInput is how many characters such a step keeps of its input.
	briefInput = 200

	entryTimeout = 2 * time.Minute
	storeRetry   = time.Second
	failureWait  = 10 * time.Second
	// abandonAfter is how long the steps of a sandbox that has left the node wait for the store.
	abandonAfter = time.Hour

	// cached checkpoints stay on the node's disk once they are stored, for a quick rewind.
	cached = 16
	// One checkpoint in verifyEvery has the store's copy of its older layers checked.
	verifyEvery = 16
)

const whyBehind = "the store was slow or unreachable at the time"

var errSlow = errors.New("the store is slow")

// A write is a step on its way to the store.
type write struct {
	entry *timelinepb.Entry
	diff  *timelinepb.Diff
	bytes int
	// taken is closed once checkpoint or entry.NoCheckpoint is set, and stored once the store has the step.
	checkpoint    *cache.Pinned
	taken, stored chan struct{}
}

// A log gives one sandbox's steps their numbers, and writes them to the store in that order.
type log struct {
	keeper  *Keeper
	name    store.Log
	holders int // guarded by Keeper.mu
	ctx     context.Context
	abandon context.CancelFunc
	room    chan struct{} // a token for each checkpoint that is not stored yet

	mu          sync.Mutex
	latest      uint64
	queue       []*write // a goroutine runs for as long as this is not empty
	queuedBytes int
	failure     error // of the last attempt, until a step has been stored
}

func newLog(k *Keeper, name store.Log) *log {
	l := &log{keeper: k, name: name, room: make(chan struct{}, maxUnstored)}
	l.ctx, l.abandon = context.WithCancel(k.ctx)
	return l
}

func (l *log) latestNumber() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latest
}

func (l *log) skipTo(latest uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest = max(l.latest, latest)
}

func (l *log) queued() []*write {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.queue)
}

// addStart queues step 0.
func (l *log) addStart() *write {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.queueLocked(&timelinepb.Step{}, nil)
}

// add numbers a step, and queues it. If brief is set, its output and its diff are not kept.
func (l *log) add(step *timelinepb.Step, diff *timelinepb.Diff, brief bool) *write {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest++
	step.Number = l.latest
	if brief || l.queuedBytes >= maxQueuedBytes {
		return l.queueLocked(abridge(step), nil)
	}
	return l.queueLocked(step, diff)
}

// abridge returns what is kept of a step that there is no room for.
func abridge(s *timelinepb.Step) *timelinepb.Step {
	return &timelinepb.Step{
		Number: s.Number, Parent: s.Parent, Kind: s.Kind, Status: s.Status, ExitCode: s.ExitCode,
		StartedUnixMs: s.StartedUnixMs, EndedUnixMs: s.EndedUnixMs, FileCount: s.FileCount,
		Input:     fmt.Sprintf("%.*s", briefInput, s.Input),
		Truncated: []string{"input", "stdout", "stderr", "results", "error", "files", "connections", "diff"},
	}
}

func (l *log) queueLocked(step *timelinepb.Step, diff *timelinepb.Diff) *write {
	w := &write{
		entry: &timelinepb.Entry{Step: step}, diff: diff, bytes: proto.Size(step) + len(diff.GetPatch()),
		taken: make(chan struct{}), stored: make(chan struct{}),
	}
	isFull := len(l.queue) >= maxQueued
	if isFull || len(l.queue) == 0 && !l.keeper.start(l.run) {
		w.entry.NoCheckpoint = whyBehind // so that none is taken
		return w
	}
	l.queue = append(l.queue, w)
	l.queuedBytes += w.bytes
	return w
}

// awaitRoom returns "" once one more checkpoint may be taken, or else why it may not. A store that fails,
// or has been waited for in vain, does not keep the sandbox waiting again.
func (l *log) awaitRoom(ctx context.Context) (whyNot string) {
	select {
	case l.room <- struct{}{}:
		return ""
	default:
	}
	if l.lastFailure() != nil {
		return whyBehind
	}
	select {
	case l.room <- struct{}{}:
		return ""
	case <-ctx.Done():
		return whyEnded
	case <-time.After(roomWait):
		l.setFailure(errSlow)
		return whyBehind
	}
}

func (l *log) freeRoom() { <-l.room }

func (l *log) lastFailure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure
}

func (l *log) setFailure(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = err
}

// run writes the queue until that is empty.
func (l *log) run() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.queue) > 0 {
		w := l.queue[0]
		l.mu.Unlock()
		l.persist(w)
		l.mu.Lock()
		l.queue[0] = nil
		l.queue = l.queue[1:]
		l.queuedBytes -= w.bytes
	}
}

// persist tries until the store has a step, or the log is abandoned.
func (l *log) persist(w *write) {
	cfg := &l.keeper.cfg
	<-w.taken
	if w.checkpoint != nil {
		defer l.freeRoom()
		defer w.checkpoint.Release()
	}
	for l.ctx.Err() == nil {
		err := l.put(w)
		if err != nil && l.lastFailure() == nil && l.ctx.Err() == nil {
			cfg.Logger.Warn("storing a timeline's step; it is tried again", "log", l.name.Key, "error", err)
		}
		l.setFailure(err)
		if err == nil {
			close(w.stored)
			if number := w.entry.Step.Number; number > cached {
				cfg.Snapshots.Drop(l.name.Checkpoint(number - cached).Id)
			}
			return
		}
		select {
		case <-l.ctx.Done():
		case <-time.After(storeRetry):
		}
	}
}

// put stores the checkpoint first, so that a step which is seen to have one does. If the store is there
// and refuses only the checkpoint, the step goes without.
func (l *log) put(w *write) error {
	cfg := &l.keeper.cfg
	entry := &timelinepb.Entry{Step: w.entry.Step, NoCheckpoint: w.entry.NoCheckpoint}
	if w.checkpoint != nil && l.upload(w) != nil {
		if err := cfg.Snapshots.Check(l.ctx); err != nil {
			return err
		}
		if err := l.upload(w); err != nil {
			entry.NoCheckpoint = because("it could not be stored", err)
		}
	}
	ctx, cancel := context.WithTimeout(l.ctx, entryTimeout)
	defer cancel()
	return archive.BoundedErr(ctx, func() error { return cfg.Steps.Put(ctx, l.name, entry, w.diff) })
}

func (l *log) upload(w *write) error {
	ctx, cancel := context.WithTimeout(l.ctx, captureTimeout)
	defer cancel()
	number := w.entry.Step.Number
	opts := store.PutOptions{TrustChunks: number%verifyEvery != 0}
	_, err := l.keeper.cfg.Snapshots.Upload(ctx, l.name.Checkpoint(number), w.checkpoint.Snapshot, opts)
	return err
}

// flush waits until the store has all steps so far.
func (l *log) flush(ctx context.Context, wait time.Duration) error {
	return l.flushTo(ctx, l.latestNumber(), wait)
}

// flushTo waits until the store has the steps up to a number. It gives up sooner on a store that keeps failing.
func (l *log) flushTo(ctx context.Context, number uint64, wait time.Duration) error {
	l.mu.Lock()
	var last *write
	for _, w := range slices.Backward(l.queue) {
		if w.entry.Step.Number <= number {
			last = w
			break
		}
	}
	l.mu.Unlock()
	if last == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for {
		select {
		case <-last.stored:
			return nil
		case <-ctx.Done():
			return errors.New("the timeline's latest steps are still on their way to the store")
		case <-time.After(failureWait):
		}
		if err := l.lastFailure(); err != nil && !errors.Is(err, errSlow) {
			return fmt.Errorf("the timeline's latest steps are not in the store: %w", err)
		}
	}
}
