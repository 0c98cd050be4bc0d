package skerry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// killTimeout is how long Exec tries to end a command that it has given up.
const killTimeout = 5 * time.Second

// Stdio are the streams of Exec. Any may be nil.
type Stdio struct {
	// In is read until it ends or the command does. A Read that is then under way is not waited for.
	In       io.Reader
	Out, Err io.Writer
	// Resize carries the new sizes of a terminal.
	Resize <-chan TerminalSize
	// Signals carries numbers for Command.Signal.
	Signals <-chan int
	// HangUp makes Exec send SIGHUP where it would kill, which spares what nohup or tmux has started.
	HangUp bool
}

// Exec runs a command in the foreground. If ctx ends, or a stream fails, it kills
// the command and returns why. A command that fails is no error.
func (s *Sandbox) Exec(ctx context.Context, opts CommandOptions, stdio Stdio) (Exit, error) {
	if err := context.Cause(ctx); err != nil {
		return Exit{}, err
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	// This outlasts ctx for the start too: a command that is cut off there could not be found to be killed.
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(killTimeout, cancel) })()

	opts.Stdin = stdio.In != nil
	c, err := s.StartCommand(lingering, opts)
	if err != nil {
		return Exit{}, err
	}
	if stdio.In != nil {
		go func() {
			if err := c.feed(ctx, stdio.In); err != nil {
				abort(err)
			}
		}()
	}
	go follow(ctx, stdio.Resize, c.Resize)
	go follow(ctx, stdio.Signals, c.Signal)
	if _, err = c.Wait(ctx, stdio.Out, stdio.Err); err == nil || errors.Is(err, ErrOutputDropped) {
		return c.Exit(), err
	}
	abort(err)
	if !stdio.HangUp || !c.hangUp(lingering) {
		_ = c.Kill(lingering) // it may have ended, or be out of reach
	}
	return Exit{}, context.Cause(ctx)
}

// hangUp returns false if the sandbox's daemon is too old to send SIGHUP.
func (c *Command) hangUp(ctx context.Context) bool {
	const sighup = 1
	err := c.Signal(ctx, sighup)
	if err == nil && !c.terminal {
		_ = c.CloseStdin(ctx) // for one that ignores the signal; any other has ended
	}
	return StatusOf(err) != http.StatusBadRequest
}

// feed returns an error only if the command lacks input that it would have taken.
func (c *Command) feed(ctx context.Context, in io.Reader) error {
	buffer := make([]byte, maxInputBytes)
	for {
		n, readErr := in.Read(buffer)
		err := c.Send(ctx, buffer[:n])
		if err == nil && readErr == io.EOF && !c.terminal {
			err = c.CloseStdin(ctx)
		}
		switch status := StatusOf(err); {
		case status == http.StatusNotFound, status == http.StatusBadRequest:
			return nil
		case err != nil:
			return fmt.Errorf("sending the command's input: %w", err)
		case readErr == io.EOF:
			return nil
		case readErr != nil:
			return fmt.Errorf("reading the command's input: %w", readErr)
		}
	}
}

// follow sends the command each value that arrives.
func follow[T any](ctx context.Context, values <-chan T, send func(context.Context, T) error) {
	for {
		select {
		case <-ctx.Done():
			return
		case value, ok := <-values:
			if !ok {
				return
			}
			_ = send(ctx, value) // Wait reports a sandbox that is out of reach
		}
	}
}
