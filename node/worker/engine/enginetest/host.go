package enginetest

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/isolatepb"
)

// A Host is an engine.Host for one turn, which records its effects.
type Host struct {
	Effects []*isolatepb.Effect
	// Files answers file requests. If it is nil, no file exists.
	Files func(*isolatepb.FileRequest) *isolatepb.FileResponse

	ctx context.Context
}

// NewHost returns a host whose turn is interrupted when ctx is cancelled, and is at its time limit
// at ctx's deadline.
func NewHost(ctx context.Context) *Host { return &Host{ctx: ctx} }

// Emit implements engine.Host.
func (h *Host) Emit(effect *isolatepb.Effect) error {
	h.Effects = append(h.Effects, proto.CloneOf(effect))
	_, err := proto.Marshal(effect) // which refuses a string that is not UTF-8
	return err
}

// File implements engine.Host.
func (h *Host) File(request *isolatepb.FileRequest) *isolatepb.FileResponse {
	if h.Files == nil {
		return &isolatepb.FileResponse{Error: &isolatepb.Exception{Name: "ENOENT", Message: "no such file"}}
	}
	return h.Files(request)
}

// Check implements engine.Host.
func (h *Host) Check() isolatepb.Stop {
	switch err := h.ctx.Err(); {
	case err == nil:
		return isolatepb.Stop_STOP_NONE
	case errors.Is(err, context.DeadlineExceeded):
		return isolatepb.Stop_STOP_TIME_LIMIT
	default:
		return isolatepb.Stop_STOP_INTERRUPTED
	}
}
