package skerry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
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

// A Command is a process in a sandbox, and how much of its output has been
// received. It is not safe for concurrent use.
type Command struct {
	PID uint32

	client  processpb.ProcessClient
	events  func() (*processpb.Event, error) // nil while detached
	detach  func()
	offset  uint64
	dropped uint64
}

// intoSandbox is a connect.HTTPClient.
type intoSandbox struct{ *Sandbox }

func (s intoSandbox) Do(r *http.Request) (*http.Response, error) {
	r.Header.Set(api.HeaderSandboxID, s.SandboxID)
	r.Header.Set(api.HeaderSandboxPort, api.DaemonPort)
	r.Header.Set(api.HeaderAccessToken, s.EnvdAccessToken)
	return s.client.do(r)
}

// Start runs a bash script. It has no deadline: ctx bounds only the start.
func (s *Sandbox) Start(ctx context.Context, script string) (*Command, error) {
	c := &Command{client: processpb.NewProcessClient(intoSandbox{s}, s.client.url, connect.WithReadMaxBytes(maxReplyBytes))}
	req := &processpb.StartRequest{Process: &processpb.Config{Cmd: "/bin/bash", Args: []string{"-l", "-c", script}}, Stdin: new(false)}
	_, err := attach(ctx, c, func(ctx context.Context) (*connect.ServerStreamForClient[processpb.StartResponse], error) {
		return c.client.Start(ctx, req)
	}, (*processpb.StartResponse).GetEvent)
	return c, err
}

// attach opens a stream that outlasts ctx, and returns its headers once it has begun.
func attach[Response any](ctx context.Context, c *Command,
	open func(context.Context) (*connect.ServerStreamForClient[Response], error), event func(*Response) *processpb.Event,
) (http.Header, error) {
	streamCtx, cancel := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, cancel)()
	stream, err := open(streamCtx)
	if err != nil {
		cancel()
		return nil, err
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
		return nil, err
	}
	c.PID = start.GetStart().GetPid()
	return stream.ResponseHeader(), nil
}

// Detach closes the connection. The command goes on, and so can Wait.
func (c *Command) Detach() {
	if c.events != nil {
		c.detach()
		c.events = nil
	}
}

func (c *Command) reattach(ctx context.Context) error {
	req := &processpb.ConnectRequest{Process: &processpb.Selector{By: &processpb.Selector_Pid{Pid: c.PID}}}
	header, err := attach(ctx, c, func(ctx context.Context) (*connect.ServerStreamForClient[processpb.ConnectResponse], error) {
		ctx, call := connect.NewClientContext(ctx)
		call.RequestHeader().Set(api.HeaderOutputOffset, strconv.FormatUint(c.offset, 10))
		return c.client.Connect(ctx, req)
	}, (*processpb.ConnectResponse).GetEvent)
	if from, _ := strconv.ParseUint(header.Get(api.HeaderOutputOffset), 10, 64); from > c.offset {
		c.offset, c.dropped = from, c.dropped+from-c.offset
	}
	return err
}

// Wait writes the command's output, each byte once, and returns its exit code. It
// reattaches when the connection breaks. After any other error, such as that the
// sandbox is paused, it can be called again, and goes on where it was.
func (c *Command) Wait(ctx context.Context, stdout, stderr io.Writer) (exitCode int, err error) {
	defer c.Detach()
	for failures := 0; ; failures++ {
		before := c.offset
		var end *processpb.Event_End
		if err = nil; c.events == nil {
			err = c.reattach(ctx)
		}
		if err == nil {
			failures = 0
			end, err = c.receive(ctx, stdout, stderr)
		}
		c.Detach()
		switch {
		case end != nil && c.dropped > 0:
			return int(end.ExitCode), fmt.Errorf("%w: %d bytes", ErrOutputDropped, c.dropped)
		case end != nil:
			return int(end.ExitCode), nil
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
	if status := StatusOf(err); status != 0 {
		return status == http.StatusServiceUnavailable
	}
	refused := connect.IsWireError(err) && connect.CodeOf(err) != connect.CodeUnavailable
	return !refused && !errors.As(err, new(writeError))
}

func (c *Command) receive(ctx context.Context, stdout, stderr io.Writer) (*processpb.Event_End, error) {
	defer context.AfterFunc(ctx, c.detach)()
	for {
		event, err := c.events()
		if err != nil || event.GetEnd() != nil {
			return event.GetEnd(), err
		}
		to, data := stdout, event.GetData().GetStdout()
		if len(data) == 0 {
			to, data = stderr, event.GetData().GetStderr()
		}
		if len(data) == 0 {
			continue
		}
		n, err := to.Write(data)
		if c.offset += uint64(n); err != nil {
			return nil, writeError{err}
		}
	}
}
