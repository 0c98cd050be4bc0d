package scheduler

import (
	"context"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
)

// TakeRewind gives a sandbox's rewind to the first caller alone.
func (s *scheduler) TakeRewind(_ context.Context, req *schedulerpb.TakeRewindRequest) (*schedulerpb.TakeRewindResponse, error) {
	l, err := s.leading()
	if err != nil {
		return nil, err
	}
	before, err := l.update(&statepb.Entry{Kind: &statepb.Entry_TakeRewind{TakeRewind: req}})
	if err != nil {
		return nil, rpcError(err)
	}
	return &schedulerpb.TakeRewindResponse{Rewind: before.GetRewind()}, nil
}
