// Package changes tells which files have been added, changed or removed since
// some moment.
//
// It reads no contents, and visits only the directories that have ever been
// written to. The root is an overlay: writing to a file copies up every directory
// above it, and that gives them another ctime than they have in the image. So a
// directory that has the image's ctime has nothing new under it.
package changes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
)

// maxMarks bounds the marks of snapshots. They share what has not changed between them.
const maxMarks = 100

// A mark is a moment, and the names that there were.
type mark struct {
	name string
	at   int64      // a later ctime means a change
	root *directory // nil if all was as in the image
	err  error      // why root is not known
}

// A Tracker is safe for concurrent use.
type Tracker struct {
	root, image int // descriptors

	mu        sync.Mutex
	origin    *mark   // what this sandbox started from
	snapshots []*mark // oldest first
	pause     *mark
	fork      *mark
	latest    *mark // whose listings the next scan can reuse
}

// New tracks the overlay at the descriptor root, whose lower layer is at image.
func New(root, image int) *Tracker {
	origin := &mark{}
	return &Tracker{root: root, image: image, origin: origin, latest: origin}
}

// Mark notes which files there are. If that fails, a Diff since it says why.
func (t *Tracker) Mark(ctx context.Context, name string, kind guestpb.MarkRequest_Kind) {
	m := t.take(ctx, name)
	t.mu.Lock()
	defer t.mu.Unlock()
	switch kind {
	case guestpb.MarkRequest_KIND_PAUSE:
		t.pause = m
	case guestpb.MarkRequest_KIND_FORK:
		t.fork = m
	default:
		t.snapshots = append(t.snapshots, m)
		t.snapshots = slices.Delete(t.snapshots, 0, max(0, len(t.snapshots)-maxMarks))
	}
}

// StartHere makes this moment the origin, as a template's is.
func (t *Tracker) StartHere(ctx context.Context) {
	m := t.take(ctx, "")
	t.mu.Lock()
	defer t.mu.Unlock()
	t.origin = m
}

// StartFrom makes a mark the origin, in a copy of the snapshot that was taken at it.
func (t *Tracker) StartFrom(name string) {
	m := t.find(name)
	if m == nil {
		m = &mark{err: errors.New("the sandbox's daemon did not answer at the time")}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.origin = m
}

func (t *Tracker) take(ctx context.Context, name string) *mark {
	t.mu.Lock()
	latest := t.latest
	t.mu.Unlock()

	s, err := t.newScan(ctx)
	m := &mark{name: name, err: err}
	if err == nil {
		m.root, m.err = s.all(latest.root)
	}
	if m.err != nil {
		m.err = fmt.Errorf("they could not be listed at the time: %w", m.err)
	}
	// Files get their times from a clock that lags by up to a tick. Once that has
	// passed the mark, every write comes after it.
	m.at = time.Now().UnixNano()
	for i := 0; i < 20 && coarseNow() <= m.at; i++ {
		time.Sleep(500 * time.Microsecond)
	}
	if m.err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.latest = m
	}
	return m
}

func coarseNow() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // cannot fail
	return now.Nano()
}

func (t *Tracker) find(name string) *mark {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch name {
	case "":
		return t.origin
	case api.SinceFork:
		return t.fork
	}
	for _, m := range slices.Concat(t.snapshots, []*mark{t.pause, t.fork, t.origin}) {
		if m != nil && m.name == name {
			return m
		}
	}
	return nil
}
