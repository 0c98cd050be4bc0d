// Package recorder makes the steps of a sandbox's timeline from the calls that pass through its node.
//
// It reads each call and its answer on their way, and changes neither. When a call ends, it asks the guest
// which files have changed, masks the secrets, and adds the step before the client sees the end. Steps are
// added one at a time, in the order in which they end.
package recorder

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/recorder/mask"
	"skerry.dev/skerry/node/recorder/patch"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/timelinepb"
	"skerry.dev/skerry/region/transport/relay"
)

const (
	// guestTimeout is how long a guest has to list its changes, which may be those of a large install.
	guestTimeout = 2 * time.Minute
	// maxGuestMessage is more than two versions of a file, or all that is kept of a command's output.
	maxGuestMessage = 4 << 20
	// settleWait is how long a reader of the timeline waits for steps that are about to be added.
	settleWait = 2 * time.Second
)

// A Timeline keeps steps. sandboxes.Timeline describes its methods.
type Timeline interface {
	StartsAnew() bool
	Await(context.Context) error
	Add(*timelinepb.Step, *timelinepb.Diff) uint64
}

// A Network is a sandbox's way out. instance.Egress describes its methods.
type Network interface {
	TakeContacts() *networkpb.Log
	Secrets() []string
}

// Config is what a Recorder needs of a copy that runs.
type Config struct {
	Timeline Timeline
	Network  Network
	Guest    http.RoundTripper
	// Env has the variables that the sandbox was created with.
	Env map[string]string
}

// A Recorder records the calls to one copy. It is safe for concurrent use.
type Recorder struct {
	ctx      context.Context // the copy's
	timeline Timeline
	network  Network
	guest    guestpb.RecordingClient
	held     budget

	// turn has a token while a step is added, or a call begins. It is taken before mu.
	turn     chan struct{}
	hasBegun bool // guarded by turn
	// isStepZero says that whatever the guest has done so far belongs to no step. It is guarded by turn.
	isStepZero bool
	startOnce  sync.Once
	hasStarted chan struct{} // closed once Start has done its work

	mu sync.Mutex
	// open has the calls that have no step yet. Commands are in the order in which they started.
	open     []*Call
	commands map[uint32]*command // those whose end has no step yet, by process ID
	// isAwaitingExits says that awaitExits runs.
	isAwaitingExits bool
	secrets         mask.Set
	// standing are the secrets of the create, and tokens the sandbox's own. Neither are ever forgotten.
	standing, tokens []string
	// unsent are the secrets that the guest may lack. Both of these change only with the turn.
	unsent     []string
	remembered memory
}

// New returns a Recorder for a copy that lasts as long as ctx.
func New(ctx context.Context, cfg Config) *Recorder {
	return &Recorder{
		ctx: ctx, timeline: cfg.Timeline, network: cfg.Network,
		guest: guestpb.NewRecordingClient(relay.Client{Transport: cfg.Guest}, "http://guest",
			connect.WithReadMaxBytes(maxGuestMessage), connect.WithAcceptCompression("gzip", nil, nil)),
		turn:       make(chan struct{}, 1),
		isStepZero: cfg.Timeline.StartsAnew(),
		hasStarted: make(chan struct{}),
		commands:   map[uint32]*command{},
		standing:   mask.InVariables(cfg.Env),
	}
}

// inTurn runs fn with the turn, unless ctx ends first.
func (r *Recorder) inTurn(ctx context.Context, fn func()) error {
	select {
	case r.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-r.turn }()
	fn()
	return nil
}

// withTurn is inTurn for what has to be recorded even once the copy has ended. Nobody keeps the turn for long then.
func (r *Recorder) withTurn(fn func(context.Context)) {
	_ = r.inTurn(context.Background(), func() { fn(r.ctx) })
}

// record adds the step of a call, unless that has been done. It needs the turn.
func (r *Recorder) record(ctx context.Context, c *Call) {
	r.mu.Lock()
	index := slices.Index(r.open, c)
	// Readers have been shown these under the next numbers. What has changed is more likely the doing of c.
	var ahead []*Call
	for i, other := range r.open {
		if index >= 0 && other.isShown && (i < index || !c.isShown) {
			ahead = append(ahead, other)
		}
	}
	r.mu.Unlock()
	for _, other := range ahead {
		r.add(ctx, other, false)
	}
	if index >= 0 {
		r.add(ctx, c, true)
	}
}

// recordAll records the open calls that are due. It needs the turn.
func (r *Recorder) recordAll(ctx context.Context, isDue func(*Call) bool) {
	r.mu.Lock()
	due := slices.DeleteFunc(slices.Clone(r.open), func(c *Call) bool { return !isDue(c) })
	r.mu.Unlock()
	for _, c := range due {
		r.record(ctx, c)
	}
}

func (r *Recorder) add(ctx context.Context, c *Call, withChanges bool) {
	_ = r.timeline.Await(ctx) // if that fails, so do the calls to the guest, and the step says so
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	r.catchUp(ctx, c)
	ended := time.Now()
	edits := &patch.Edits{}
	var contacts *networkpb.Log
	var filesErr error
	if withChanges {
		filesErr = r.collect(ctx, edits)
		contacts = r.network.TakeContacts()
	}

	r.mu.Lock()
	r.open = slices.DeleteFunc(r.open, func(other *Call) bool { return other == c })
	masker := r.masker(c)
	step := c.takeStep(masker)
	step.Running = r.running(c, masker)
	r.mu.Unlock()

	step.EndedUnixMs = ended.UnixMilli()
	addConnections(step, contacts, masker)
	diff := addFiles(step, patch.New(edits, masker))
	if filesErr != nil {
		step.FilesError = masker.Prefix(filesErr.Error(), maxLabelBytes)
	}
	number := r.timeline.Add(step, diff)

	r.mu.Lock()
	defer r.mu.Unlock()
	c.number = number
	close(c.recorded)
	r.afterStepOf(c)
	for _, other := range r.open {
		other.overlap(c)
	}
}

// collect asks the guest for its changes.
func (r *Recorder) collect(ctx context.Context, edits *patch.Edits) error {
	r.mu.Lock()
	req := &guestpb.CollectRequest{Secrets: r.unsent}
	r.mu.Unlock()
	stream, err := r.guest.Collect(ctx, req)
	if err == nil {
		defer stream.Close()
		for err == nil && stream.Receive() {
			err = edits.Add(stream.Msg())
		}
		err = errors.Join(err, stream.Err())
	}
	switch {
	case err == nil:
		return nil
	case r.ctx.Err() != nil:
		return errors.New("the sandbox stopped before its files were compared")
	case connect.CodeOf(err) == connect.CodeUnimplemented:
		return errors.New("the sandbox comes from a snapshot of an earlier release, whose daemon cannot tell; " +
			"start it from its files alone, or from a template")
	}
	return fmt.Errorf("the sandbox's daemon did not list them all: %w", err)
}

// Flush adds a step for each call that has none, as running. It implements sandboxes.Recorder, as do
// the methods below.
func (r *Recorder) Flush(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	r.awaitStart(ctx)
	_ = r.inTurn(ctx, func() {
		r.recordAll(ctx, func(c *Call) bool { return c.command != nil || !c.isStart })
	})
}

// Settle waits a moment for the steps that are being added, and for those of lines that have been typed.
func (r *Recorder) Settle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, settleWait)
	defer cancel()
	r.awaitStart(ctx)
	var due []chan struct{}
	_ = r.inTurn(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, c := range r.open {
			if c.status != "" || c.isWholeInput {
				due = append(due, c.recorded)
			}
		}
	})
	for _, recorded := range due {
		select {
		case <-recorded:
		case <-ctx.Done():
		}
	}
}

// Pending returns the commands that run and have no step yet.
func (r *Recorder) Pending() (steps []*timelinepb.Step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	isAdding := len(r.turn) > 0 // a step may be about to take the next number
	for _, c := range r.open {
		if c.isStart && c.command != nil && (c.isShown || !isAdding) {
			c.isShown = true
			step := c.step(r.masker(c))
			step.Status = api.StepRunning
			steps = append(steps, step)
		}
	}
	return steps
}
