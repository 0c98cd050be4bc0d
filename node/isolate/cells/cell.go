package cells

import (
	"context"
	"time"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/cellapi/tools"
	"skerry.dev/skerry/node/isolate/booking"
	"skerry.dev/skerry/proto/isolatepb"
)

// A cell joins the goroutine of a request to the turns that run its code. Only that goroutine writes
// to the client, so a turn that waits for a slow one can still be interrupted.
type cell struct {
	event    *isolatepb.Cell
	cpuLimit time.Duration
	toolSet  *tools.Set // nil if it has no tools

	// These are set before the kernel gets the cell.
	ctx   context.Context // ends when the client leaves, and after the cell's end
	tools *toolQueue      // nil if it has no tools

	outputs chan output
	unread  *booking.Booking
	ended   chan *failure // gets one, which is nil if the cell has no error

	// Only the kernel's loop uses these.
	ran         time.Duration
	outputBytes int
	failure     *failure
}

func newCell(cpuLimit time.Duration, event *isolatepb.Cell) *cell {
	return &cell{event: event, cpuLimit: cpuLimit, ended: make(chan *failure, 1)}
}

// run returns once the cell's end is saved. Its error is a *failure, unless the cell was cut off.
func (c *cell) run(ctx context.Context, k *kernel, out *cellapi.Stream) error {
	c.unread = outputBudget.Book(&k.service.output)
	defer c.unread.Release()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.ctx = ctx
	c.outputs = make(chan output, outputsAhead)
	if c.toolSet != nil {
		c.tools = newToolQueue(c, k.service)
		defer c.tools.caller.Close()
	}
	k.offer(c)
	for {
		select {
		case o := <-c.outputs:
			c.write(o, out)
		case f := <-c.ended:
			c.drain(out)
			if f != nil {
				return f
			}
			return nil
		case <-k.ctx.Done():
			c.drain(out)
			return context.Cause(k.ctx)
		case <-ctx.Done():
			k.wake() // to interrupt the cell
			return ctx.Err()
		}
	}
}

// hasClient may be called on nil.
func (c *cell) hasClient() bool { return c != nil && c.ctx.Err() == nil }
