package timeline

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/timelinepb"
)

const (
	// listWait is how long a copy's first call waits for the store's list of steps.
	listWait = 3 * time.Second
	// captureTimeout allows for a sandbox of many gigabytes.
	captureTimeout = 10 * time.Minute

	// After a loss, numbers go on from a multiple of skipTo, which leaves at least minSkipped for the lost steps.
	skipTo     = 1000
	minSkipped = 500
)

// Why a step gets no checkpoint.
const (
	whyQuota = "the tenant had reached its limit of stored bytes"
	whyEnded = "the sandbox stopped before it could be taken"
)

// A Timeline implements sandboxes.Timeline.
type Timeline struct {
	keeper     *Keeper
	copy       *sandboxes.Copy
	log        *log
	startsAnew bool
	// begin is called before the first step or read. It does nothing the second time.
	begin     func()
	hasBegun  atomic.Bool
	quotaFull atomic.Bool
	// wholeMeasure is what the leader was last told. It is nil unless that had the sizes of all steps.
	wholeMeasure atomic.Pointer[nodepb.Measure]

	mu       sync.Mutex
	head     uint64
	taken    <-chan struct{} // closed once the latest step's checkpoint has been taken, or given up
	recorder sandboxes.Recorder
}

func newTimeline(k *Keeper, c *sandboxes.Copy, l *log) *Timeline {
	none := make(chan struct{})
	close(none)
	t := &Timeline{keeper: k, copy: c, log: l, taken: none}
	t.begin = sync.OnceFunc(t.findPosition)
	t.quotaFull.Store(c.Place.QuotaFull)
	isRewound := timelinepb.KeyIn(c.Place.From.GetId()) != ""
	if c.Place.Timeline.Position.GetHead() == 0 && !isRewound {
		_, err := os.Stat(t.progressPath()) // an earlier agent's, if that has begun the timeline
		t.startsAnew = err != nil
	}
	return t
}

// StartsAnew implements sandboxes.Timeline.
func (t *Timeline) StartsAnew() bool { return t.startsAnew }

// Of returns a copy's timeline, or nil. The copy may be nil too.
func Of(c *sandboxes.Copy) *Timeline {
	if c == nil {
		return nil
	}
	t, _ := c.Timeline.(*Timeline)
	return t
}

// findPosition takes the highest number that anybody knows of. It is not called when the copy is placed,
// since a copy that the record never names must add nothing.
func (t *Timeline) findPosition() {
	place, cfg := t.copy.Place, &t.keeper.cfg
	ctx, cancel := context.WithTimeout(t.keeper.ctx, listWait)
	defer cancel()
	own := &timelinepb.Timeline{Logs: []*timelinepb.Log{place.Timeline.Own()}}
	steps, err := archive.Bounded(ctx, func() ([]store.StepRef, error) { return cfg.Steps.List(ctx, place.Tenant, own) })

	at := place.Timeline.Position
	progress := &timelinepb.Progress{}
	isAdopted := stored.Read(t.progressPath(), progress, timelinepb.Format) == nil
	if isAdopted {
		at = progress.Position
	}
	latest := max(at.GetLatest(), t.log.latestNumber())
	if len(steps) > 0 {
		latest = max(latest, steps[len(steps)-1].Number)
	}
	if place.Timeline.Lost && !isAdopted {
		latest = (latest + minSkipped + skipTo - 1) / skipTo * skipTo
	}
	isFirstCopy := place.PausedEpoch == 0 && place.ReplacesEpoch == 0
	lacksStart := len(steps) == 0 && (err == nil || isFirstCopy && !isAdopted)

	t.mu.Lock()
	defer t.mu.Unlock()
	t.head = at.GetHead()
	t.log.skipTo(latest)
	if latest == 0 && len(place.Timeline.Logs) == 1 && lacksStart {
		t.checkpointLocked(t.log.addStart())
	}
	t.saveProgressLocked()
	t.hasBegun.Store(true)
}

// Await implements sandboxes.Timeline.
func (t *Timeline) Await(ctx context.Context) error {
	t.begin()
	t.mu.Lock()
	taken := t.taken
	t.mu.Unlock()
	select {
	case <-taken:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Add implements sandboxes.Timeline.
func (t *Timeline) Add(step *timelinepb.Step, diff *timelinepb.Diff) uint64 {
	t.begin()
	t.mu.Lock()
	defer t.mu.Unlock()
	step.Parent = t.head
	w := t.log.add(step, diff, t.quotaFull.Load())
	t.head = step.Number
	t.saveProgressLocked()
	t.checkpointLocked(w)
	return t.head
}

// Follow implements sandboxes.Timeline.
func (t *Timeline) Follow(recorder sandboxes.Recorder) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.recorder = recorder
}

// checkpointLocked has a step's checkpoint taken, after those of the steps before it.
func (t *Timeline) checkpointLocked(w *write) {
	earlier := t.taken
	t.taken = w.taken
	started := t.keeper.start(func() {
		defer close(w.taken)
		<-earlier
		if w.entry.NoCheckpoint == "" {
			w.entry.NoCheckpoint = t.checkpoint(w)
		}
	})
	if !started {
		close(w.taken)
	}
}

// checkpoint returns why the step has none, or "".
func (t *Timeline) checkpoint(w *write) (whyNot string) {
	if t.quotaFull.Load() {
		return whyQuota
	}
	ctx, cancel := context.WithTimeout(t.copy.Context(), captureTimeout)
	defer cancel()
	if whyNot := t.log.awaitRoom(ctx); whyNot != "" {
		return whyNot
	}
	number := w.entry.Step.Number
	pinned, err := t.keeper.cfg.Capture(ctx, t.copy, t.log.name.Checkpoint(number).Id)
	if err == nil {
		pinned.Position = &timelinepb.Position{Head: number, Latest: number}
		w.checkpoint = pinned
		return ""
	}
	t.log.freeRoom()
	if t.copy.Context().Err() != nil {
		return whyEnded
	}
	t.keeper.cfg.Logger.Warn("taking a step's checkpoint", "sandbox", t.copy.Place.SandboxId, "error", err)
	return because("it could not be taken", err)
}

func because(what string, err error) string {
	return strings.ToValidUTF8(fmt.Sprintf("%s: %.500s", what, err), "")
}

// follower returns the copy's recorder, or nil if that cannot be started yet. The copy has to be on record.
func (t *Timeline) follower() sandboxes.Recorder {
	t.keeper.cfg.Record(t.copy)
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.recorder
}

// Conclude makes steps of all that the copy has under way, and waits for their checkpoints. It is for
// when the copy is about to be saved or ended.
func (t *Timeline) Conclude(ctx context.Context) error {
	if recorder := t.follower(); recorder != nil {
		recorder.Flush(ctx)
	}
	return t.Await(ctx)
}

// Position returns where the copy is now.
func (t *Timeline) Position() *timelinepb.Position {
	t.begin()
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.positionLocked()
}

func (t *Timeline) positionLocked() *timelinepb.Position {
	return &timelinepb.Position{Head: t.head, Latest: t.log.latestNumber()}
}

// Flush returns once the store has all steps so far.
func (t *Timeline) Flush(ctx context.Context) error { return t.log.flush(ctx, storeWait) }

func progressName(id sandboxes.ID) string { return fmt.Sprintf("%s-%d", id.Sandbox, id.Epoch) }

func (t *Timeline) progressPath() string {
	return filepath.Join(t.keeper.cfg.Dir, progressName(t.copy.ID()))
}

// saveProgressLocked does not sync, since what would lose the file would end the copy too.
func (t *Timeline) saveProgressLocked() {
	if t.copy.Context().Err() != nil && t.keeper.ctx.Err() == nil {
		return
	}
	path := t.progressPath()
	data, err := proto.Marshal(&timelinepb.Progress{Format: timelinepb.Format, Position: t.positionLocked()})
	if err == nil {
		err = os.WriteFile(path+".new", data, 0o600)
	}
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		t.keeper.cfg.Logger.Warn("noting a timeline's position", "sandbox", t.copy.Place.SandboxId, "error", err)
	}
}

func (t *Timeline) forgetProgress() {
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = os.Remove(t.progressPath()) // or the next agent does
}
