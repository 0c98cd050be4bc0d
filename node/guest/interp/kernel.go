package interp

import (
	"context"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/guest/interp/toolsocket"
)

// request is work for a kernel, done in the order of the fields.
type request struct {
	SetEnv  map[string]string `json:"set_env,omitempty"`
	Reseed  bool              `json:"reseed,omitempty"`
	Preload bool              `json:"preload,omitempty"`
	Cell    *cell             `json:"cell,omitempty"`
}

type cell struct {
	Code string            `json:"code"`
	Env  map[string]string `json:"env,omitempty"` // for this cell only
	// Rehearsal keeps the cell out of the history and the execution count.
	Rehearsal bool `json:"rehearsal,omitempty"`
	Count     int  `json:"count,omitempty"` // set by kernel.count
	// Linger is for how many more seconds it may wait for its background work.
	Linger   float64 `json:"linger"`
	before   []int   // the processes that it has not started
	maySpawn bool    // it is worth looking for others

	tools *cellTools        // nil if it has none
	Offer *toolsocket.Offer `json:"tools,omitempty"` // set once they are served
}

// rehearsal takes the paths of a typical first cell, and changes nothing.
var rehearsal = request{Cell: &cell{Code: "len(str(6 * 7)) + 1", Rehearsal: true}}

func (r request) isUsers() bool { return r.Cell != nil && !r.Cell.Rehearsal }

// sink takes what a kernel produces. Its methods may block, which makes the
// kernel wait, and must not keep their arguments.
type sink interface {
	// Announce says that the next size bytes of text were written at once, as by one print.
	Announce(from cellapi.Descriptor, size int)
	Text(from cellapi.Descriptor, data []byte)
	Line(json []byte)
}

// printTo gives out text as one print.
func printTo(out sink, from cellapi.Descriptor, text string) {
	out.Announce(from, len(text))
	for part := range slices.Chunk([]byte(text), pipeReadBytes) {
		out.Text(from, part)
	}
}

// driver speaks the protocol of one kind of kernel. After an error from either
// method, the kernel is ended.
type driver interface {
	// greet waits until the kernel is ready, and sets its pid.
	greet(log sink) error
	// exchange sends req and passes the answer to out, interrupting the kernel
	// if ctx ends.
	exchange(ctx context.Context, req request, out sink) error
}

// kernel is the process that runs a context's cells. Only one goroutine at a
// time may call exchange and catchUpEnv.
type kernel struct {
	process        Process
	driver         driver
	links          []io.Closer // the driver's; closing them makes it return
	output         *output
	env            map[string]string // the sandbox's variables that it has been given
	cells          int
	processes      []int // as the last cell left them, if they were listed
	interruptGrace time.Duration
	queue          *cellapi.Queue // its context's

	started  chan struct{} // closed once pid or startErr is set
	pid      int
	startErr error

	cause  atomic.Pointer[string] // why it ended; the first cause stands
	exited chan struct{}          // closed once it is reaped and its output read
}

// exchange has the driver carry out req. It reports whether the kernel lived to finish.
func (k *kernel) exchange(ctx context.Context, req request, out sink) bool {
	if req.isUsers() || req.Preload { // other requests print nothing, and must not use the backlog up
		k.output.direct(out)
		defer k.output.keep()
	}
	if err := k.driver.exchange(ctx, req, out); err != nil {
		k.abandon(err)
		return false
	}
	if req.isUsers() {
		k.processes = nil
		if req.Cell.maySpawn {
			k.awaitProcesses(ctx, req.Cell)
		}
	}
	return true
}

// count gives a cell its execution count, for kernels that keep none.
func (k *kernel) count(c *cell, out sink) {
	k.cells++
	c.Count = k.cells
	out.Line(cellapi.CountLine(c.Count))
}

// catchUpEnv returns those of the sandbox's variables that the kernel has yet
// to be given. Sending the others again would undo a cell's changes to them.
func (k *kernel) catchUpEnv(env map[string]string) map[string]string {
	changed := make(map[string]string)
	for name, value := range env {
		if old, ok := k.env[name]; !ok || old != value {
			changed[name] = value
		}
	}
	k.env = env
	return changed
}
