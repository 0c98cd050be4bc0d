package fileapi

import (
	"errors"
	"fmt"
	"sync"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/e2b/filesystempb"
)

const (
	maxWatchers     = 64
	maxQueuedEvents = 10_000
	maxQueuedBytes  = 4 << 20
)

// ErrOverflow ends a watcher that has lost a change.
var ErrOverflow = connect.NewError(connect.CodeDataLoss,
	errors.New("changes came faster than they were fetched, and some were lost; list the directory and watch it again"))

// Watchers are those of one sandbox. The zero value has none.
type Watchers struct {
	mu     sync.Mutex
	count  int                 // of both kinds
	polled map[string]*watcher // by ID
}

type watcher struct {
	queue *Queue
	stop  func()
}

func (ws *Watchers) open(view View, dir string, req *filesystempb.WatchRequest) (*watcher, error) {
	if !ws.add(+1) {
		return nil, connect.NewError(connect.CodeResourceExhausted,
			fmt.Errorf("the sandbox has %d watchers already; stop some first", maxWatchers))
	}
	queue := &Queue{ready: make(chan struct{}, 1)}
	stop, err := view.Watch(dir, req, queue)
	if err != nil {
		ws.add(-1)
		return nil, classify(err)
	}
	return &watcher{queue, stop}, nil
}

func (ws *Watchers) close(w *watcher) {
	w.stop()
	ws.add(-1)
}

// add changes the number of watchers, unless that would be too many.
func (ws *Watchers) add(change int) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.count+change > maxWatchers {
		return false
	}
	ws.count += change
	return true
}

func (ws *Watchers) keep(id string, w *watcher) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.polled == nil {
		ws.polled = map[string]*watcher{}
	}
	ws.polled[id] = w
}

func (ws *Watchers) find(id string, forget bool) (*watcher, error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.polled[id]
	if w == nil {
		return nil, connect.NewError(connect.CodeNotFound, fmt.Errorf("watcher %q not found", id))
	}
	if forget {
		delete(ws.polled, id)
	}
	return w, nil
}

// A Queue has the changes that a watcher's client has not fetched. Once it loses one it has failed
// for good, so a client never sees a gap. It is safe for concurrent use.
type Queue struct {
	ready chan struct{} // receives when take may have something new

	mu     sync.Mutex
	events []*filesystempb.Event
	bytes  int // of events
	err    error
}

// Add reports whether the queue still takes events.
func (q *Queue) Add(event *filesystempb.Event) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.err != nil:
	case len(q.events) == maxQueuedEvents, q.bytes > maxQueuedBytes:
		q.err = ErrOverflow
	default:
		q.events = append(q.events, event)
		q.bytes += proto.Size(event)
	}
	q.wake()
	return q.err == nil
}

// Fail ends the queue after the events that it has.
func (q *Queue) Fail(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err == nil {
		q.err = classify(err)
	}
	q.wake()
}

func (q *Queue) wake() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// take returns the queued events, and after the last of them any failure.
func (q *Queue) take() ([]*filesystempb.Event, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	events := q.events
	q.events = nil
	q.bytes = 0
	if len(events) > 0 {
		return events, nil
	}
	return nil, q.err
}
