package workers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"skerry.dev/skerry/proto/isolatepb"
)

const (
	// startTimeout allows for the first start from an image, which boots a machine and compiles the engine.
	startTimeout = 3 * time.Minute
	dialTimeout  = 10 * time.Second
	// maxForgotten bounds the states that a worker has yet to be told to forget. It keeps fewer than that.
	maxForgotten = 256
)

// A cause is why a worker has ended, as metrics name it.
type cause string

const (
	causeIdle    cause = "idle"
	causeNoStart cause = "no_start"
	causeStuck   cause = "stuck"  // a turn did not stop
	causeSilent  cause = "silent" // it did not answer a ping
	causeLost    cause = "lost"   // its machine, its program or a connection ended
	causeInvalid cause = "invalid_message"
)

// An ending is why a worker has ended.
type ending struct {
	cause cause
	err   error
}

func (e *ending) Error() string { return fmt.Sprintf("%s: %v", e.cause, e.err) }

// A worker is one machine, and the connections to it. It is safe for concurrent use.
type worker struct {
	life     context.Context // ends with an *ending, or with the pool
	cancel   context.CancelCauseFunc
	started  chan struct{}
	machine  Machine             // set before started is closed
	large    *semaphore.Weighted // see inbox
	received atomic.Int64        // counts its messages

	mu        sync.Mutex
	conns     map[*isolatepb.Conn]bool // all that are open; nil once it is destroyed
	idle      []*isolatepb.Conn
	forgotten []uint64
}

func newWorker(pool context.Context) *worker {
	w := &worker{
		started: make(chan struct{}),
		large:   semaphore.NewWeighted(maxLargeBytes),
		conns:   map[*isolatepb.Conn]bool{},
	}
	w.life, w.cancel = context.WithCancelCause(pool)
	return w
}

// start reports whether the worker has started. If not, it has ended.
func (w *worker) start(machines Machines, image string) bool {
	ctx, cancel := context.WithTimeout(w.life, startTimeout)
	defer cancel()
	machine, err := machines.Start(ctx, image)
	if err == nil {
		w.machine = machine
		go w.endWithMachine()
		select {
		case err = <-w.ping(&isolatepb.Ping{WarmUp: true}):
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		w.end(causeNoStart, err)
		return false
	}
	close(w.started)
	return true
}

func (w *worker) endWithMachine() {
	select {
	case <-w.machine.Done():
		w.end(causeLost, errors.New("its machine has ended"))
	case <-w.life.Done():
	}
}

func (w *worker) hasStarted() bool {
	select {
	case <-w.started:
		return true
	default:
		return false
	}
}

// end has the worker destroyed. The first cause stands.
func (w *worker) end(c cause, err error) { w.cancel(&ending{c, err}) }

func (w *worker) hasEnded() bool { return w.life.Err() != nil }

func (w *worker) ending() *ending {
	why := &ending{causeIdle, errClosed}
	errors.As(context.Cause(w.life), &why)
	return why
}

// destroy makes every call on its connections return.
func (w *worker) destroy() {
	if w.machine != nil {
		w.machine.Destroy()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for conn := range w.conns {
		conn.Close()
	}
	w.conns = nil
	w.idle = nil
	w.forgotten = nil
}

// connect returns a connection that nothing else is using. One that is not put back stays open
// until the worker ends.
func (w *worker) connect() (*isolatepb.Conn, error) {
	if conn := w.takeIdle(); conn != nil {
		return conn, nil
	}
	ctx, cancel := context.WithTimeout(w.life, dialTimeout)
	defer cancel()
	link, err := w.machine.Dial(ctx)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.conns == nil {
		link.Close()
		return nil, w.ending()
	}
	conn := isolatepb.NewConn(link)
	w.conns[conn] = true
	return conn, nil
}

func (w *worker) takeIdle() *isolatepb.Conn {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.idle) == 0 {
		return nil
	}
	conn := w.idle[len(w.idle)-1]
	w.idle = w.idle[:len(w.idle)-1]
	return conn
}

func (w *worker) putBack(conn *isolatepb.Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.conns != nil {
		w.idle = append(w.idle, conn)
	}
}

// tell sends a message that belongs to no turn, and waits until the worker has answered or ended.
func (w *worker) tell(message *isolatepb.NodeMessage) error {
	conn, err := w.connect()
	if err != nil {
		return err
	}
	if err := conn.Send(message); err != nil {
		return err
	}
	in := inbox{worker: w, conn: conn}
	defer in.release()
	answer, err := in.next(func(wait func()) { wait() })
	if err != nil {
		return err
	}
	if answer.GetAck() == nil {
		return errors.New("it sent a message that belongs to no turn")
	}
	w.putBack(conn)
	return nil
}

// ping gives the outcome once the worker has answered, or has been destroyed.
func (w *worker) ping(ping *isolatepb.Ping) <-chan error {
	done := make(chan error, 1)
	go func() { done <- w.tell(&isolatepb.NodeMessage{Kind: &isolatepb.NodeMessage_Ping{Ping: ping}}) }()
	return done
}

// expectAnswer waits for the answer to a ping. It ends a worker that sends nothing at all for so long.
func (w *worker) expectAnswer(silence time.Duration) {
	for answered := w.ping(&isolatepb.Ping{}); ; {
		before := w.received.Load()
		select {
		case err := <-answered:
			if err != nil {
				w.end(causeLost, err)
			}
			return
		case <-w.life.Done():
			return
		case <-time.After(silence):
			if w.received.Load() == before {
				w.end(causeSilent, errors.New("it has stopped answering"))
			}
		}
	}
}

// forget lets the worker unload a state. It is told with the next turn.
func (w *worker) forget(state uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.conns != nil && len(w.forgotten) < maxForgotten {
		w.forgotten = append(w.forgotten, state)
	}
}

func (w *worker) takeForgotten() []uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	states := w.forgotten
	w.forgotten = nil
	return states
}
