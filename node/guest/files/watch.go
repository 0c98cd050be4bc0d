package files

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/guest/keepalive"
	"skerry.dev/skerry/proto/e2b/filesystempb"
)

const maxWatchers = 64

// WatchDir streams the changes in a directory until the call ends.
func (s *Service) WatchDir(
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
	defer s.closeWatcher(w)

	type response = filesystempb.WatchDirResponse
	start := &filesystempb.WatchDirResponse_Start_{Start: &filesystempb.WatchDirResponse_Start{}}
	if err := stream.Send(&response{Kind: start}); err != nil {
		return err
	}
	for {
		events, err := w.take()
		if err != nil {
			return err
		}
		for _, event := range events {
			if err := stream.Send(&response{Kind: &filesystempb.WatchDirResponse_Filesystem{Filesystem: event}}); err != nil {
				return err
			}
		}
		if len(events) > 0 {
			continue
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.ready:
		case <-time.After(pingEvery):
			ping := &filesystempb.WatchDirResponse_Keepalive_{Keepalive: &filesystempb.WatchDirResponse_Keepalive{}}
			if err := stream.Send(&response{Kind: ping}); err != nil {
				return err
			}
		}
	}
}

// CreateWatcher starts a watcher that lasts until RemoveWatcher.
func (s *Service) CreateWatcher(
	ctx context.Context, req *filesystempb.WatchRequest,
) (*filesystempb.CreateWatcherResponse, error) {
	w, err := s.openWatcher(ctx, req)
	if err != nil {
		return nil, err
	}
	id := rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.polled[id] = w
	return &filesystempb.CreateWatcherResponse{WatcherId: id}, nil
}

// GetWatcherEvents returns the changes since the last call.
func (s *Service) GetWatcherEvents(
	_ context.Context, req *filesystempb.GetWatcherEventsRequest,
) (*filesystempb.GetWatcherEventsResponse, error) {
	s.mu.Lock()
	w := s.polled[req.GetWatcherId()]
	s.mu.Unlock()
	if w == nil {
		return nil, noWatcher(req.GetWatcherId())
	}
	events, err := w.take()
	return &filesystempb.GetWatcherEventsResponse{Events: events}, err
}

// RemoveWatcher stops a watcher from CreateWatcher.
func (s *Service) RemoveWatcher(
	_ context.Context, req *filesystempb.RemoveWatcherRequest,
) (*filesystempb.RemoveWatcherResponse, error) {
	s.mu.Lock()
	w := s.polled[req.GetWatcherId()]
	delete(s.polled, req.GetWatcherId())
	s.mu.Unlock()
	if w == nil {
		return nil, noWatcher(req.GetWatcherId())
	}
	s.closeWatcher(w)
	return &filesystempb.RemoveWatcherResponse{}, nil
}

func noWatcher(id string) error {
	return connect.NewError(connect.CodeNotFound, fmt.Errorf("watcher %q not found", id))
}

func (s *Service) openWatcher(ctx context.Context, req *filesystempb.WatchRequest) (*watcher, error) {
	_, path, err := s.resolve(ctx, req.GetPath())
	if err != nil {
		return nil, err
	}
	if err := checkDir(path); err != nil {
		return nil, classify(err)
	}
	if !req.GetAllowNetworkMounts() && onNetworkMount(path) {
		return nil, invalid(
			"%q is on a network mount, where changes may go unseen; allow network mounts to watch it anyway", path)
	}
	if !s.countWatcher(+1) {
		return nil, connect.NewError(connect.CodeResourceExhausted,
			fmt.Errorf("the sandbox has %d watchers already; stop some first", maxWatchers))
	}
	w := &watcher{root: path, recursive: req.GetRecursive()}
	if req.GetIncludeEntry() {
		w.accounts = s.accounts
	}
	if err := w.start(); err != nil {
		s.countWatcher(-1)
		return nil, classify(err)
	}
	return w, nil
}

func (s *Service) closeWatcher(w *watcher) {
	w.close()
	s.countWatcher(-1)
}

// countWatcher changes the number of watchers, unless that would be too many.
func (s *Service) countWatcher(change int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watching+change > maxWatchers {
		return false
	}
	s.watching += change
	return true
}

func onNetworkMount(path string) bool {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return false
	}
	switch stat.Type {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC:
		return true
	}
	return false
}
