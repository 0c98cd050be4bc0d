package command

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/e2b/processpb"
)

// errFlushed follows the last byte, in the stream itself. A cut connection could
// cost a client what it had received and not yet read.
var errFlushed = connect.NewError(connect.CodeUnavailable,
	errors.New("the sandbox is being paused; connect to the command again for the rest of its output"))

// follow sends the events of a command to one client, and detaches r.
func follow(
	ctx context.Context, pid uint32, r *reader, pingEvery time.Duration, send func(*processpb.Event) error,
) (err error) {
	defer func() { r.detach(err == nil) }()
	start := &processpb.Event_Start_{Start: &processpb.Event_Start{Pid: pid}}
	if err := send(&processpb.Event{Kind: start}); err != nil {
		return err
	}
	silence := time.NewTimer(pingEvery)
	defer silence.Stop()
	for {
		output, result := r.next()
		if err := callEnded(ctx); err != nil {
			return err
		}
		if result != nil {
			return send(endEvent(result, r.missed))
		}
		if r.flushed() {
			return errFlushed
		}
		if len(output.data) > 0 {
			if err := send(dataEvent(output)); err != nil {
				return err
			}
			// A failed flush shows only in the context.
			if err := ctx.Err(); err != nil {
				return err
			}
			r.advance(output)
			silence.Reset(pingEvery)
			continue
		}
		select {
		case <-ctx.Done():
		case <-r.ready:
		case <-silence.C:
			ping := &processpb.Event_Keepalive_{Keepalive: &processpb.Event_Keepalive{}}
			if err := send(&processpb.Event{Kind: ping}); err != nil {
				return err
			}
			silence.Reset(pingEvery)
		}
	}
}

// callEnded is ctx.Err, but does not wait for the context's timer. So a command
// that is killed at the same deadline always ends its call as a timeout.
func callEnded(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

func dataEvent(c chunk) *processpb.Event {
	data := new(processpb.Event_Data)
	switch c.source {
	case fromStdout:
		data.Output = &processpb.Event_Data_Stdout{Stdout: c.data}
	case fromStderr:
		data.Output = &processpb.Event_Data_Stderr{Stderr: c.data}
	case fromTerminal:
		data.Output = &processpb.Event_Data_Pty{Pty: c.data}
	}
	return &processpb.Event{Kind: &processpb.Event_Data_{Data: data}}
}

func endEvent(result *processpb.Event_End, missed uint64) *processpb.Event {
	if missed > 0 {
		notice := fmt.Sprintf(
			"%d earlier bytes of output were dropped: only the last %d MiB is kept for a client that is not attached",
			missed, maxLogSize>>20)
		if result.Error != nil {
			notice = result.GetError() + "; " + notice
		}
		result = proto.CloneOf(result)
		result.Error = &notice
	}
	return &processpb.Event{Kind: &processpb.Event_End_{End: result}}
}
