package fileapi

import (
	"context"
	"crypto/rand"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/guest/keepalive"
	"skerry.dev/skerry/proto/e2b/filesystempb"
)

// WatchDir streams the changes in a directory until the call ends.
func (s *service) WatchDir(
	ctx context.Context, req *filesystempb.WatchRequest, stream *connect.ServerStream[filesystempb.WatchDirResponse],
) error {
	pingEvery, err := keepalive.Interval(stream.Conn().RequestHeader())
	if err != nil {
		return err
	}
	w, err := s.openWatcher(ctx, req)
	if err != nil {
		return err
	}
	defer s.find(ctx).Watchers().close(w)

	type response = filesystempb.WatchDirResponse
	start := &filesystempb.WatchDirResponse_Start_{Start: &filesystempb.WatchDirResponse_Start{}}
	if err := stream.Send(&response{Kind: start}); err != nil {
		return err
	}
	for {
		events, release, err := w.queue.take()
		for _, event := range events {
			if err == nil {
				err = stream.Send(&response{Kind: &filesystempb.WatchDirResponse_Filesystem{Filesystem: event}})
			}
		}
		release()
		if err != nil {
			return err
		}
		if len(events) > 0 {
			continue
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.queue.ready:
		case <-time.After(pingEvery):
			ping := &filesystempb.WatchDirResponse_Keepalive_{Keepalive: &filesystempb.WatchDirResponse_Keepalive{}}
			if err := stream.Send(&response{Kind: ping}); err != nil {
				return err
			}
		}
	}
}

// CreateWatcher starts a watcher that lasts until RemoveWatcher.
func (s *service) CreateWatcher(
	ctx context.Context, req *filesystempb.WatchRequest,
) (*filesystempb.CreateWatcherResponse, error) {
	w, err := s.openWatcher(ctx, req)
	if err != nil {
		return nil, err
	}
	id := rand.Text()
	s.find(ctx).Watchers().keep(id, w)
	return &filesystempb.CreateWatcherResponse{WatcherId: id}, nil
}

// GetWatcherEvents returns the changes since the last call.
func (s *service) GetWatcherEvents(
	ctx context.Context, req *filesystempb.GetWatcherEventsRequest,
) (*filesystempb.GetWatcherEventsResponse, error) {
	w, err := s.find(ctx).Watchers().find(req.GetWatcherId(), false)
	if err != nil {
		return nil, err
	}
	events, release, err := w.queue.take()
	context.AfterFunc(ctx, release)
	return &filesystempb.GetWatcherEventsResponse{Events: events}, err
}

// RemoveWatcher stops a watcher from CreateWatcher.
func (s *service) RemoveWatcher(
	ctx context.Context, req *filesystempb.RemoveWatcherRequest,
) (*filesystempb.RemoveWatcherResponse, error) {
	watchers := s.find(ctx).Watchers()
	w, err := watchers.find(req.GetWatcherId(), true)
	if err != nil {
		return nil, err
	}
	watchers.close(w)
	return &filesystempb.RemoveWatcherResponse{}, nil
}

func (s *service) openWatcher(ctx context.Context, req *filesystempb.WatchRequest) (*watcher, error) {
	view, path, err := s.resolve(ctx, req.GetPath())
	if err != nil {
		return nil, err
	}
	if err := checkDir(view, path); err != nil {
		return nil, classify(err)
	}
	return s.find(ctx).Watchers().open(view, path, req)
}
