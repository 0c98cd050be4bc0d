package rpc

import (
	"context"
	"errors"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/state"
)

// withReason gives an error of the log or the record the reason that callers act on. Other
// errors have theirs already, or none.
func withReason(err error) error {
	if failure.ReasonOf(err) != failure.Other {
		return err
	}
	switch {
	case errors.Is(err, raftlog.ErrNotLeader):
		return failure.New(failure.NotLeader, err)
	case errors.Is(err, state.ErrConflict):
		return failure.New(failure.Raced, err)
	case errors.Is(err, state.ErrNotFound):
		return failure.New(failure.NotFound, nil) // a message would pass for the reason that it has ended
	case errors.Is(err, state.ErrMoving):
		return failure.New(failure.Elsewhere, err)
	case errors.Is(err, state.ErrPaused):
		return failure.Errorf(failure.Conflict, "the sandbox is paused; connect to it first, which resumes it")
	default:
		return err
	}
}

func giveReasons(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		reply, err := next(ctx, req)
		if err != nil {
			return nil, withReason(err)
		}
		return reply, nil
	}
}
