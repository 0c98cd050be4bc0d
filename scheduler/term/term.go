// Package term is one period in which a scheduler leads its region. It gives the leader's other
// packages what they all need: the record and its log, the directory, locks, and goroutines that
// end with the term. Whatever they keep in memory is lost with the term, and the next leader
// does without it.
package term

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/scheduler/state"
)

const (
	// Tick is how often a leader looks for work of its own.
	Tick = 250 * time.Millisecond
	// MaxBatch bounds the sandboxes that one log entry is about.
	MaxBatch = 1024
)

// Log is the region's Raft log. Its methods return raftlog.ErrNotLeader once another leads.
type Log interface {
	// Apply commits an entry, and returns what the record made of it.
	Apply(entry proto.Message) (any, error)
	// Verify returns nil if the record has every change that was acknowledged before the call.
	Verify() error
	// Prove returns nil only if no other scheduler had begun to lead when it was called. Unlike
	// Verify, it writes an entry.
	Prove() error
}

// Directory is this scheduler's copy of the federation's directory.
type Directory interface {
	// Current returns the settings, and Templates tenants' own templates. Revision returns both.
	Current() *directorypb.Directory
	Templates() *directorypb.TemplateSet
	Revision() directorypb.Revision
	// Changed returns a channel that is closed by the next version.
	Changed() <-chan struct{}
	// SettingsChanged is Changed, and passes over changes of tenants' own templates.
	SettingsChanged() <-chan struct{}
	// Await returns nil once the copy has at least that version.
	Await(ctx context.Context, version uint64) error
	// Apply has the federation commit a change.
	Apply(ctx context.Context, change *directorypb.Change) error
}

// Config is what a scheduler has in every term.
type Config struct {
	// Region is the region's name.
	Region    string
	Record    *state.Store
	Log       Log
	Directory Directory
	Logger    *slog.Logger
}

// A Term is safe for concurrent use.
type Term struct {
	Config
	// Number is higher than that of every earlier term of the region.
	Number uint64
	Began  time.Time
	Locks  Locks

	ctx       context.Context
	observers []Observer
	epochs    atomic.Uint32 // that it has handed out
	// awaitedInVain is a version of the directory that has not come.
	awaitedInVain atomic.Uint64

	mu      sync.RWMutex
	ended   bool
	running sync.WaitGroup
}

// Begin starts a term that lasts until ctx ends.
func Begin(ctx context.Context, number uint64, cfg Config) *Term {
	return &Term{Config: cfg, Number: number, Began: time.Now(), ctx: ctx}
}

// Context ends with the term.
func (t *Term) Context() context.Context { return t.ctx }

// IsOver reports whether the term has ended.
func (t *Term) IsOver() bool { return t.ctx.Err() != nil }

// Sleep reports whether the term lasted for d more.
func (t *Term) Sleep(d time.Duration) bool { return t.SleepUntil(nil, d) }

// SleepUntil is Sleep, cut short by a channel.
func (t *Term) SleepUntil(wake <-chan struct{}, d time.Duration) bool {
	select {
	case <-t.ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
	return !t.IsOver()
}

// Go runs fn in the background. It has to return soon after the term ends.
func (t *Term) Go(fn func()) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.ended { // a call is still under way, and fn has its own cleaning up to do
		go fn()
		return
	}
	t.running.Go(fn)
}

// Wait returns once the term has ended, and all that Go has started in it.
func (t *Term) Wait() {
	<-t.ctx.Done()
	t.mu.Lock()
	t.ended = true
	t.mu.Unlock()
	t.running.Wait()
}

// NewEpoch returns an epoch that no leader has used, not even for a placement that failed.
func (t *Term) NewEpoch(above uint64) uint64 {
	if epoch := t.Number<<32 | uint64(t.epochs.Add(1)); epoch > above {
		return epoch
	}
	return above + 1 + rand.Uint64N(1<<28) // the sandbox has come from a region that has had more terms
}

// ErrUnknownTenant is the answer for a tenant that this scheduler's directory lacks. Without
// its settings, a sandbox could go where it must not.
func ErrUnknownTenant(tenant string) error {
	return failure.Errorf(failure.Unavailable, "tenant %s has not reached this region yet", tenant)
}

// directoryWait is how long a call waits for a directory that its gateway has already.
const directoryWait = time.Second

// AwaitDirectory lets a call see the secret or the limit that was set just before it. A region
// that is cut off from the federation waits once for each version.
func (t *Term) AwaitDirectory(ctx context.Context, version uint64) {
	if version <= max(t.Directory.Current().Version, t.awaitedInVain.Load()) {
		return
	}
	wait, cancel := context.WithTimeout(ctx, directoryWait)
	defer cancel()
	if t.Directory.Await(wait, version) != nil && ctx.Err() == nil {
		t.awaitedInVain.Store(version)
	}
}
