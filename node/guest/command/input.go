package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/e2b/processpb"
)

// SendInput returns once the command's pipe or terminal has taken the input.
func (s *Service) SendInput(
	ctx context.Context, req *processpb.SendInputRequest,
) (*processpb.SendInputResponse, error) {
	c, err := s.commands.findRunning(req.GetProcess())
	if err != nil {
		return nil, err
	}
	return &processpb.SendInputResponse{}, c.write(ctx, req.GetInput())
}

// StreamInput writes a stream of inputs to the command that its start names.
func (s *Service) StreamInput(
	ctx context.Context, stream *connect.ClientStream[processpb.StreamInputRequest],
) (*processpb.StreamInputResponse, error) {
	var c *command
	for stream.Receive() {
		var err error
		switch msg := stream.Msg(); {
		case msg.GetStart() != nil:
			c, err = s.commands.findRunning(msg.GetStart().GetProcess())
		case msg.GetData() == nil: // a keepalive
		case c == nil:
			err = invalid("an input stream must begin with a start event")
		default:
			err = c.write(ctx, msg.GetData().GetInput())
		}
		if err != nil {
			return nil, err
		}
	}
	return &processpb.StreamInputResponse{}, stream.Err()
}

// CloseStdin ends a command's standard input. It may be repeated.
func (s *Service) CloseStdin(
	_ context.Context, req *processpb.CloseStdinRequest,
) (*processpb.CloseStdinResponse, error) {
	c, err := s.commands.findRunning(req.GetProcess())
	switch {
	case err != nil:
		return nil, err
	case c.stdio.terminal:
		return nil, invalid("process %d is on a terminal; send it Ctrl-D (0x04) instead", c.pid)
	case c.stdio.input != nil:
		c.stdio.input.Close()
	}
	return &processpb.CloseStdinResponse{}, nil
}

// write waits for the command to read, until ctx is done or the command exits.
func (c *command) write(ctx context.Context, input *processpb.Input) error {
	data, forTerminal := input.GetStdin(), false
	if pty, ok := input.GetTo().(*processpb.Input_Pty); ok {
		data, forTerminal = pty.Pty, true
	}
	switch {
	case input.GetTo() == nil:
		return invalid("the input has neither stdin nor pty bytes")
	case forTerminal && !c.stdio.terminal:
		return invalid("process %d has no terminal; send it stdin input", c.pid)
	case !forTerminal && c.stdio.terminal:
		return invalid("process %d is on a terminal; send it pty input", c.pid)
	case c.stdio.input == nil:
		return stdinUnavailable(fmt.Errorf("process %d was started without stdin; start it with stdin enabled", c.pid))
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.running, cancel)()
	n, err := c.writeInTurn(ctx, data)
	switch {
	case err == nil:
		return nil
	case c.running.Err() != nil:
		return notFound("process %d exited after %d of %d bytes of input", c.pid, n, len(data))
	case ctx.Err() != nil:
		return fmt.Errorf("process %d took only %d of %d bytes of input: %w", c.pid, n, len(data), ctx.Err())
	case errors.Is(err, os.ErrClosed), errors.Is(err, syscall.EPIPE):
		return stdinUnavailable(fmt.Errorf("the stdin of process %d is closed", c.pid))
	default:
		return err
	}
}

func (c *command) writeInTurn(ctx context.Context, data []byte) (int, error) {
	select {
	case c.inputTurn <- struct{}{}:
		defer func() { <-c.inputTurn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = c.stdio.input.SetWriteDeadline(time.Now())
		close(interrupted)
	})
	n, err := c.stdio.input.Write(data)
	if !stop() {
		<-interrupted
		_ = c.stdio.input.SetWriteDeadline(time.Time{})
	}
	return n, err
}

func stdinUnavailable(err error) error { return connect.NewError(connect.CodeFailedPrecondition, err) }
