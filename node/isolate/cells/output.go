package cells

import (
	"context"
	"errors"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/isolate/booking"
)

const (
	// outputsAhead is how many messages a turn may be ahead of its client.
	outputsAhead = 64
	// maxBytesAhead is how far all an isolate's turns may be.
	maxBytesAhead = 4 << 20
)

// outputBudget is for output that clients have yet to read. Beyond it a turn waits, in its worker, and so the
// bounds on workers apply.
var outputBudget = booking.Budget{
	MaxIsolateBytes: maxBytesAhead,
	ErrIsolateFull:  errors.New("the sandbox's clients are behind"),
	ErrAgentFull:    errors.New("the node's clients are behind"),
}

// An output is a message on its way to a cell's client.
type output struct {
	write   func(*cellapi.Stream)
	size    int
	written chan struct{} // nil unless its sender waits for that
}

// send drops the output only if ctx ends while the client is behind.
func (c *cell) send(ctx context.Context, size int, write func(*cellapi.Stream)) {
	defer func() {
		if !c.hasClient() { // run may have returned
			c.unread.Release()
		}
	}()
	o := output{write: write, size: size}
	if c.unread.Add(size) == nil {
		select {
		case c.outputs <- o:
			return
		default:
		}
	} else {
		o.written = make(chan struct{})
	}
	if !c.enqueue(ctx, o) {
		_ = c.unread.Add(-size)
	} else if o.written != nil {
		select {
		case <-o.written:
		case <-ctx.Done():
		}
	}
}

func (c *cell) enqueue(ctx context.Context, o output) bool {
	if ctx.Err() != nil {
		return false
	}
	select {
	case c.outputs <- o:
		return true
	case <-ctx.Done():
		return false
	}
}

// isNodeShortOf reports whether the node has no room for that much more output.
func (c *cell) isNodeShortOf(size int) bool {
	err := c.unread.Add(size)
	_ = c.unread.Add(-size)
	return err != nil && outputBudget.Held() > booking.MaxAgentBytes/2
}

func (c *cell) write(o output, out *cellapi.Stream) {
	o.write(out)
	_ = c.unread.Add(-o.size)
	if o.written != nil {
		close(o.written)
	}
}

func (c *cell) drain(out *cellapi.Stream) {
	for range len(c.outputs) {
		c.write(<-c.outputs, out)
	}
}
