package recorder

import (
	"context"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/guestpb"
)

// Start takes over from earlier copies and agents without waiting for a call, and adds the steps of the commands
// that have ended meanwhile. It returns at once, and does nothing the second time.
func (r *Recorder) Start() {
	r.startOnce.Do(func() {
		go r.withTurn(func(context.Context) {
			r.begin()
			close(r.hasStarted)
		})
	})
}

func (r *Recorder) awaitStart(ctx context.Context) {
	r.Start()
	select {
	case <-r.hasStarted:
	case <-ctx.Done():
	}
}

// begin has the guest track its files, and takes over what an earlier copy's recorder has left. It needs the turn.
func (r *Recorder) begin() {
	if r.hasBegun {
		return
	}
	ctx, cancel := context.WithTimeout(r.ctx, guestTimeout)
	defer cancel()
	left, err := r.guest.Begin(ctx, &guestpb.BeginRequest{IsStepZero: r.isStepZero})
	// After an error the step will say so. A daemon that is only slow is asked again, since it may know of secrets.
	r.hasBegun = err == nil || connect.CodeOf(err) == connect.CodeUnimplemented
	if err != nil {
		return
	}
	commands := left.Commands[:min(len(left.Commands), maxCommands)]
	r.mu.Lock()
	r.recall(left)
	r.adopt(commands)
	r.mu.Unlock()
	for _, c := range commands {
		if c.HasEnded && ctx.Err() == nil {
			r.takeExit(ctx, c.Pid)
		}
	}
}
