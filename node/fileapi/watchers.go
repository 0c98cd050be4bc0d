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
	// eventOverhead is what an event takes of memory beside its bytes.
	eventOverhead = 256
)

// ErrOverflow ends a watcher that has lost a change.
var ErrOverflow = connect.NewError(connect.CodeDataLoss,
	errors.New("changes came faster than they were fetched, and some were lost; list the directory and watch it again"))

// A Booking counts memory that is held for a client.
type Booking interface {
	// Add fails if there is no room.
	Add(bytes int) error
	Release()
}

type unbooked struct{}

func (unbooked) Add(int) error { return nil }
func (unbooked) Release()      {}

// Watchers are those of one sandbox. The zero value has none.
type Watchers struct {
	// Book is set where the events are not in the sandbox's own memory.
	Book func() Booking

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
	queue := &Queue{ready: make(chan struct{}, 1), book: ws.book, memory: ws.book()}
	stop, err := view.Watch(dir, req, queue)
	if err != nil {
		ws.add(-1)
		return nil, classify(err)
	}
	return &watcher{queue, stop}, nil
}

func (ws *Watchers) book() Booking {
	if ws.Book == nil {
		return unbooked{}
	}
	return ws.Book()
}

// Close stops the watchers that are polled. The others end with their calls.
func (ws *Watchers) Close() {
	ws.mu.Lock()
	polled := ws.polled
	ws.polled = nil
	ws.mu.Unlock()
	for _, w := range polled {
		ws.close(w)
	}
}

func (ws *Watchers) close(w *watcher) {
	w.stop()
	_, release, _ := w.queue.take()
	release()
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
	book  func() Booking

	mu     sync.Mutex
	events []*filesystempb.Event
	bytes  int     // of events
	memory Booking // of events
	err    error
}

// Add reports whether the queue still takes events.
func (q *Queue) Add(event *filesystempb.Event) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.err != nil:
	case len(q.events) == maxQueuedEvents, q.bytes > maxQueuedBytes,
		q.memory.Add(eventOverhead+2*proto.Size(event)) != nil:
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

// take returns the queued events, and after the last of them any failure. The caller calls release once it
// no longer holds them.
func (q *Queue) take() (_ []*filesystempb.Event, release func(), _ error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	events := q.events
	q.events = nil
	q.bytes = 0
	release = q.memory.Release
	q.memory = q.book()
	if len(events) > 0 {
		return events, release, nil
	}
	return nil, release, q.err
}
