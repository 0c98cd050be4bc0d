package recorder

import (
	"context"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	// backgroundAfter is how long a command may go on beside other calls, and still be one step. A client
	// does not say whether it means to wait for a command.
	backgroundAfter = time.Second
	// maxCommands is more than a guest runs and keeps.
	maxCommands = 2048
	// exitPause is the least time between two questions to a guest that has given no useful answer.
	exitPause = time.Second
)

// isInBackground reports whether a new call ends this one's step. The caller holds mu.
func (c *Call) isInBackground() bool {
	return c.isStart && c.command != nil && (c.isShown || time.Since(c.began) >= backgroundAfter)
}

func (c *Call) recordIfStarted() {
	c.recorder.withTurn(func(ctx context.Context) {
		c.recorder.recordAll(ctx, func(open *Call) bool { return open == c && c.command != nil })
	})
}

// adopt follows the commands that were started before this copy, or this agent. It needs the turn, and mu.
func (r *Recorder) adopt(commands []*guestpb.BeginResponse_Command) {
	for _, c := range commands {
		if isOver := c.HasEnded && r.isStepZero; isOver || r.commands[c.Pid] != nil {
			continue
		}
		rest := excerpt{continues: c.Offset > 0}
		r.commands[c.Pid] = &command{
			pid: c.Pid, tag: c.Tag, line: new(excerptOf(c.Line)), began: time.Now(),
			output: &output{stdout: rest, stderr: rest}, offset: c.Offset, isWatched: true,
		}
	}
	r.startAwaitingExits()
}

// catchUp fetches what a call's command has done that no client's stream has shown.
func (r *Recorder) catchUp(ctx context.Context, c *Call) {
	r.mu.Lock()
	cmd := c.command
	isKnown := cmd == nil || cmd.end != nil && !cmd.isWatched
	r.mu.Unlock()
	if isKnown || r.peek(ctx, cmd) == nil || r.ctx.Err() == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.isStart && cmd.end == nil {
		c.status = api.StepInterrupted
		c.failure = excerptOf("the sandbox stopped during the call")
	}
}

func (r *Recorder) peek(ctx context.Context, c *command) error {
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	r.mu.Lock()
	req := &guestpb.PeekRequest{Pid: c.pid, Offset: c.offset}
	r.mu.Unlock()
	resp, err := r.guest.Peek(ctx, req)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	offset := resp.Offset
	for _, data := range resp.Output {
		offset = c.take(offset, data)
	}
	c.isWatched = resp.End == nil
	if c.end == nil {
		c.end = resp.End
	}
	return nil
}

// afterStepOf notes that a call has its step. The caller holds mu.
func (r *Recorder) afterStepOf(c *Call) {
	cmd := c.command
	switch {
	case cmd == nil:
		return
	case c == cmd.start:
		cmd.start = nil
		cmd.startedIn = c.number
	case c == cmd.typed:
		cmd.typed = nil
		cmd.lastInput = c.input
	}
	switch {
	case cmd.hasFinalStep && r.commands[cmd.pid] == cmd:
		delete(r.commands, cmd.pid)
	case cmd.hasFinalStep:
	case cmd.end != nil: // the guest has told of it, and will not again
		go r.withTurn(func(ctx context.Context) { r.recordExit(ctx, cmd) })
	default:
		r.startAwaitingExits()
	}
}

// recordExit adds the last steps of a command, if it has ended. It needs the turn.
func (r *Recorder) recordExit(ctx context.Context, cmd *command) {
	if !r.hasEnded(cmd) {
		return
	}
	r.recordAll(ctx, func(c *Call) bool { return c.command == cmd })
	r.mu.Lock()
	if cmd.hasFinalStep {
		r.mu.Unlock()
		return
	}
	c := r.laterCall(api.StepExit, cmd, cmd.line)
	r.mu.Unlock()
	r.record(ctx, c)
}

// laterCall opens one for a step of a command that has had its first. The caller holds mu.
func (r *Recorder) laterCall(kind string, cmd *command, input *excerpt) *Call {
	c := r.newCall(kind, "")
	c.command = cmd
	c.input = input
	c.output = cmd.output
	c.secrets = cmd.secrets
	c.startedIn = cmd.startedIn
	r.open = append(r.open, c)
	return c
}

// startAwaitingExits does nothing if awaitExits runs, or has nothing to wait for. The caller holds mu.
func (r *Recorder) startAwaitingExits() {
	if !r.isAwaitingExits && len(r.commands) > 0 {
		r.isAwaitingExits = true
		go r.awaitExits()
	}
}

// awaitExits records the ends of the commands that no client may be following.
func (r *Recorder) awaitExits() {
	for r.ctx.Err() == nil {
		resp, err := r.guest.AwaitExit(r.ctx, &guestpb.AwaitExitRequest{})
		if connect.CodeOf(err) == connect.CodeUnimplemented {
			return
		}
		isUseful := false
		if err == nil {
			r.withTurn(func(ctx context.Context) { isUseful = r.takeExit(ctx, resp.Pid) })
		}
		r.mu.Lock()
		r.isAwaitingExits = len(r.commands) > 0
		isDone := !r.isAwaitingExits
		r.mu.Unlock()
		if isDone {
			return
		}
		if !isUseful {
			select {
			case <-time.After(exitPause):
			case <-r.ctx.Done():
			}
		}
	}
}

// takeExit reports whether it has added a step. It needs the turn.
func (r *Recorder) takeExit(ctx context.Context, pid uint32) bool {
	r.mu.Lock()
	cmd := r.commands[pid]
	r.mu.Unlock()
	if cmd == nil { // it has its step by now, or was never known
		_ = r.peek(ctx, &command{pid: pid, output: &output{}})
		return false
	}
	// The checkpoint of the step before must still have the command as watched.
	if r.timeline.Await(ctx) != nil || r.peek(ctx, cmd) != nil || !r.hasEnded(cmd) {
		return false
	}
	r.recordExit(ctx, cmd)
	return true
}
