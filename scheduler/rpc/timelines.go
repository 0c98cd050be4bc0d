package rpc

import (
	"context"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/leader"
)

type timelineCalls struct {
	terms  *leader.Terms
	router router
}

func (c timelineCalls) GetTimeline(_ context.Context, ref *schedulerpb.Ref) (*schedulerpb.TimelineRoute, error) {
	l, err := c.terms.Verified()
	if err != nil {
		return nil, err
	}
	return l.Timelines.Route(ref)
}

func (c timelineCalls) DeleteTimeline(_ context.Context, ref *schedulerpb.Ref) (*schedulerpb.DeleteResponse, error) {
	l, err := c.terms.Verified()
	if err != nil {
		return nil, err
	}
	return &schedulerpb.DeleteResponse{}, l.Timelines.Delete(ref)
}

func (c timelineCalls) RewindToStep(
	ctx context.Context, req *schedulerpb.RewindRequest,
) (*schedulerpb.ResumeResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return c.router.withRoute(l.Lifecycle.Pauser.Rewind(ctx, req))
}
