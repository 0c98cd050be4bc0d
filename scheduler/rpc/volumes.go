package rpc

import (
	"context"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/leader"
	"skerry.dev/skerry/scheduler/state"
)

type volumeCalls struct{ terms *leader.Terms }

func (c volumeCalls) CreateVolume(ctx context.Context, req *schedulerpb.CreateVolumeRequest) (*state.Volume, error) {
	l, err := c.terms.Verified()
	if err != nil {
		return nil, err
	}
	return l.Volumes.Create(ctx, req)
}

func (c volumeCalls) GetVolume(_ context.Context, ref *schedulerpb.Ref) (*state.Volume, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return l.Volumes.Get(ref)
}

func (c volumeCalls) ListVolumes(
	_ context.Context, req *schedulerpb.ListVolumesRequest,
) (*schedulerpb.ListVolumesResponse, error) {
	l, err := c.terms.Verified()
	if err != nil {
		return nil, err
	}
	return &schedulerpb.ListVolumesResponse{Volumes: l.Volumes.List(req.Tenant, req.Names)}, nil
}

func (c volumeCalls) DeleteVolume(ctx context.Context, ref *schedulerpb.Ref) (*schedulerpb.DeleteResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return &schedulerpb.DeleteResponse{}, l.Volumes.Delete(ctx, ref)
}
