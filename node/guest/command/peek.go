package command

import (
	"cmp"
	"context"

	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
)

// maxWatchedLine bounds what is kept of a watched command's line. A longer one is left out, and not cut,
// since the cut could be inside a secret.
const maxWatchedLine = 2 << 10

// A watch is the node's interest in a command that has outlived its step of a timeline.
type watch struct {
	line   string
	offset uint64 // how far the node has read
}

func (c *command) startWatch() {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	if c.log.watch != nil {
		return
	}
	c.log.watch = &watch{}
	if line := guestpb.CommandLine(c.config); len(line) <= maxWatchedLine {
		c.log.watch.line = line
	}
}

// WatchAll watches the running commands, and describes all that are watched.
func (s *Service) WatchAll() (watched []*guestpb.BeginResponse_Command) {
	for _, c := range s.commands.list() {
		c.startWatch()
	}
	for _, rec := range s.commands.records() {
		w, hasEnded := rec.log.watched()
		if w == nil {
			continue
		}
		described := &guestpb.BeginResponse_Command{Pid: rec.pid, Line: w.line, Offset: w.offset, HasEnded: hasEnded}
		if rec.tag != nil {
			described.Tag = *rec.tag
		}
		watched = append(watched, described)
	}
	return watched
}

// Peek serves the call of that name in guestpb.RecordingHandler.
func (s *Service) Peek(req *guestpb.PeekRequest) (*guestpb.PeekResponse, error) {
	selector := &processpb.Selector{By: &processpb.Selector_Pid{Pid: req.GetPid()}}
	if c, err := s.commands.findRunning(selector); err == nil {
		c.startWatch()
	}
	rec, err := s.commands.find(selector)
	if err != nil {
		return nil, err
	}
	return rec.log.peek(req.GetOffset()), nil
}

// AwaitExit returns the ID of a watched command that has ended.
func (s *Service) AwaitExit(ctx context.Context) (uint32, error) {
	for {
		for _, rec := range s.commands.records() {
			if w, hasEnded := rec.log.watched(); w != nil && hasEnded {
				s.announceExit(rec.log) // in case this caller has left, and another waits
				return rec.pid, nil
			}
		}
		select {
		case <-s.watchedExit:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func (s *Service) announceExit(log *outputLog) {
	if w, _ := log.watched(); w == nil {
		return
	}
	select {
	case s.watchedExit <- struct{}{}:
	default:
	}
}

// watched returns a copy of the log's watch, or nil.
func (l *outputLog) watched() (_ *watch, hasEnded bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watch == nil {
		return nil, l.result != nil
	}
	return new(*l.watch), l.result != nil
}

// peek neither holds the command up nor counts as a delivery.
func (l *outputLog) peek(offset uint64) *guestpb.PeekResponse {
	l.mu.Lock()
	defer l.mu.Unlock()
	resp := &guestpb.PeekResponse{Offset: max(offset, l.start), End: l.result}
	for _, c := range l.chunks {
		if c.end() > offset {
			c.data = c.data[max(offset, c.offset)-c.offset:]
			resp.Output = append(resp.Output, dataEvent(c).GetData())
		}
	}
	if l.result != nil {
		l.watch = nil
	} else {
		// A command that has exited, and whose last output is still being read, has no watch yet.
		l.watch = cmp.Or(l.watch, &watch{})
		l.watch.offset = l.end
	}
	return resp
}
