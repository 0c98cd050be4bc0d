package skerry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
)

const (
	// maxReattaches is how often in a row Wait tries again without getting anywhere.
	maxReattaches = 8
	reattachPause = 50 * time.Millisecond
)

// ErrOutputDropped means that a command wrote more than its sandbox keeps while no
// client was attached. What was kept has been delivered.
var ErrOutputDropped = errors.New("some of the command's output was dropped")

// Exit is how a command has ended.
type Exit struct {
	// Code is 128 plus the signal's number after a signal, as in a shell.
	Code int
	// Signal describes that, as "killed" or "terminated".
	Signal string
	// TimedOut says that it was killed at its Timeout.
	TimedOut bool
	// Problem is what the sandbox has to add, such as that it ran out of memory.
	Problem string
}

func exitOf(end *processpb.Event_End) Exit {
	problem := strings.TrimPrefix(end.GetError(), end.Status)
	exit := Exit{Code: int(end.ExitCode), Problem: strings.TrimPrefix(problem, "; ")}
	if !end.Exited {
		exit.Signal = strings.TrimPrefix(end.Status, "signal: ")
		exit.TimedOut = strings.Contains(exit.Problem, "at its deadline")
	}
	if exit.Code < 0 { // a sandbox keeps the daemon that it was made with, and older ones say -1
		exit.Code = 128 + linuxSignal(exit.Signal)
	}
	return exit
}

// Exit is valid once Wait has returned an exit code.
func (c *Command) Exit() Exit { return c.exit }

// attach opens a stream that outlasts ctx, and returns its headers once it has begun.
func attach[Response any](ctx context.Context, c *Command,
	open func(context.Context) (*connect.ServerStreamForClient[Response], error), event func(*Response) *processpb.Event,
) (http.Header, error) {
	streamCtx, cancel := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, cancel)()
	stream, err := open(streamCtx)
	if err != nil {
		cancel()
		return nil, plain(ctx, err)
	}
	c.detach = cancel
	c.events = func() (*processpb.Event, error) {
		if !stream.Receive() {
			return nil, errors.Join(errors.New("the command's stream ended early"), stream.Err(), stream.Close())
		}
		return event(stream.Msg()), nil
	}
	start, err := c.events()
	if err != nil {
		c.Detach()
		return nil, plain(ctx, err)
	}
	if c.PID == 0 {
		c.PID = start.GetStart().GetPid()
	}
	return stream.ResponseHeader(), nil
}

// Detach closes the connection. The command goes on, and so can Wait.
func (c *Command) Detach() {
	if c.events != nil {
		c.detach()
		c.events = nil
	}
}

// connect asks for output from an offset, which may be empty, and returns where it does start.
func (c *Command) connect(ctx context.Context, offset string) (uint64, error) {
	open := func(ctx context.Context) (*connect.ServerStreamForClient[processpb.ConnectResponse], error) {
		ctx, call := connect.NewClientContext(ctx)
		if offset != "" {
			call.RequestHeader().Set(api.HeaderOutputOffset, offset)
		}
		return c.client.Connect(ctx, &processpb.ConnectRequest{Process: c.selector()})
	}
	header, err := attach(ctx, c, open, (*processpb.ConnectResponse).GetEvent)
	from, _ := strconv.ParseUint(header.Get(api.HeaderOutputOffset), 10, 64) // zero after an error
	return from, err
}

func (c *Command) reattach(ctx context.Context) error {
	from, err := c.connect(ctx, strconv.FormatUint(c.offset, 10))
	if from > c.offset {
		c.dropped += from - c.offset
		c.offset = from
	}
	return err
}

// Wait writes the command's output, each byte once, and returns its exit code. A nil writer
// discards. It reattaches when the connection breaks. After any other error, such as that
// the sandbox is paused, it can be called again, and goes on where it was.
func (c *Command) Wait(ctx context.Context, stdout, stderr io.Writer) (exitCode int, err error) {
	defer c.Detach()
	stdout, stderr = cmp.Or(stdout, io.Discard), cmp.Or(stderr, io.Discard)
	for failures := 0; ; failures++ {
		before := c.offset
		var end *processpb.Event_End
		err = nil
		if c.events == nil {
			err = c.reattach(ctx)
		}
		if err == nil {
			failures = 0
			end, err = c.receive(ctx, stdout, stderr)
		}
		c.Detach()
		if end != nil {
			c.exit = exitOf(end)
		}
		switch {
		case end != nil && c.dropped > 0:
			return c.exit.Code, fmt.Errorf("%w: %d bytes", ErrOutputDropped, c.dropped)
		case end != nil:
			return c.exit.Code, nil
		case ctx.Err() != nil:
			return 0, ctx.Err()
		case !worthReattaching(err) || failures >= maxReattaches:
			return 0, err
		case c.offset == before:
			time.Sleep(reattachPause << min(failures, 4))
		}
	}
}

type writeError struct{ error }

func (e writeError) Unwrap() error { return e.error }

func worthReattaching(err error) bool {
	tooLarge := connect.CodeOf(err) == connect.CodeResourceExhausted
	if tooLarge || errors.As(err, new(writeError)) {
		return false
	}
	// A command's timeout ends its first stream, and the next has the rest.
	status := StatusOf(err)
	return status == 0 || status == http.StatusServiceUnavailable || status == http.StatusGatewayTimeout
}

func (c *Command) receive(ctx context.Context, stdout, stderr io.Writer) (*processpb.Event_End, error) {
	defer context.AfterFunc(ctx, c.detach)()
	for {
		event, err := c.events()
		if err != nil || event.GetEnd() != nil {
			return event.GetEnd(), plain(ctx, err)
		}
		var to io.Writer
		var data []byte
		switch output := event.GetData().GetOutput().(type) {
		case *processpb.Event_Data_Stdout:
			to, data = stdout, output.Stdout
		case *processpb.Event_Data_Stderr:
			to, data = stderr, output.Stderr
		case *processpb.Event_Data_Pty:
			to, data = stdout, output.Pty
		default:
			continue
		}
		n, err := to.Write(data)
		c.offset += uint64(n)
		if err != nil {
			return nil, writeError{err}
		}
	}
}
