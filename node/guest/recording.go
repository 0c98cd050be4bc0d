package guest

import (
	"context"
	"slices"
	"sync"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/guest/command"
	"skerry.dev/skerry/node/guest/edits"
	"skerry.dev/skerry/proto/guestpb"
)

// recording implements guestpb.RecordingHandler.
type recording struct {
	edits    *edits.Tracker
	commands *command.Service

	mu           sync.Mutex
	secrets      []string // oldest first
	tokenDigests []string
}

func (r *recording) Begin(ctx context.Context, req *guestpb.BeginRequest) (*guestpb.BeginResponse, error) {
	if req.GetIsStepZero() {
		// What keeps it from listing the files will be said by the next step.
		_ = r.edits.Collect(ctx, func(*guestpb.CollectResponse) error { return nil })
	}
	r.edits.Start()
	r.mu.Lock()
	defer r.mu.Unlock()
	return &guestpb.BeginResponse{
		Commands: r.commands.WatchAll(), Secrets: slices.Clone(r.secrets), TokenDigests: r.tokenDigests,
	}, nil
}

func (r *recording) Remember(_ context.Context, req *guestpb.RememberRequest) (*guestpb.RememberResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.secrets = guestpb.LatestSecrets(slices.Concat(r.secrets, req.GetSecrets()))
	r.tokenDigests = req.GetTokenDigests()
	return &guestpb.RememberResponse{}, nil
}

func (r *recording) Collect(
	ctx context.Context, req *guestpb.CollectRequest, stream *connect.ServerStream[guestpb.CollectResponse],
) error {
	if len(req.GetSecrets()) > 0 {
		r.mu.Lock()
		r.secrets = guestpb.LatestSecrets(slices.Concat(r.secrets, req.GetSecrets()))
		r.mu.Unlock()
	}
	return r.edits.Collect(ctx, stream.Send)
}

func (r *recording) Peek(_ context.Context, req *guestpb.PeekRequest) (*guestpb.PeekResponse, error) {
	return r.commands.Peek(req)
}

func (r *recording) AwaitExit(ctx context.Context, _ *guestpb.AwaitExitRequest) (*guestpb.AwaitExitResponse, error) {
	pid, err := r.commands.AwaitExit(ctx)
	return &guestpb.AwaitExitResponse{Pid: pid}, err
}
