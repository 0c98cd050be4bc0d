// Package worker is the program that runs isolates' turns, inside a machine of its own.
//
// It keeps nothing that its node lacks: every turn ends by sending the pages that it has changed.
// Each connection has one turn at a time, which runs on the goroutine that reads it.
package worker

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/node/worker/slots"
	"skerry.dev/skerry/proto/isolatepb"
)

// A Worker serves one node. It is safe for concurrent use.
type Worker struct {
	caches map[isolatepb.Engine]*slots.Cache

	mu      sync.Mutex
	running map[uint64]*clock // by the state that each turn will leave
}

// New returns a worker with these engines.
func New(engines map[isolatepb.Engine]engine.Engine) *Worker {
	w := &Worker{caches: map[isolatepb.Engine]*slots.Cache{}, running: map[uint64]*clock{}}
	for kind, e := range engines {
		w.caches[kind] = slots.NewCache(e)
	}
	return w
}

// Close frees the slots that no turn is using.
func (w *Worker) Close() {
	for _, cache := range w.caches {
		cache.Close()
	}
}

// Serve serves one of the node's connections. It closes that at the first error, which tells the node.
func (w *Worker) Serve(link io.ReadWriteCloser) {
	conn := isolatepb.NewConn(link)
	defer conn.Close()
	for {
		message := &isolatepb.NodeMessage{}
		if conn.Receive(message) != nil || w.handle(conn, message) != nil {
			return
		}
	}
}

func (w *Worker) handle(conn *isolatepb.Conn, message *isolatepb.NodeMessage) error {
	switch kind := message.Kind.(type) {
	case *isolatepb.NodeMessage_Start:
		return w.takeTurn(conn, kind.Start)
	case *isolatepb.NodeMessage_Interrupt:
		w.interrupt(kind.Interrupt)
	case *isolatepb.NodeMessage_Ping:
		if kind.Ping.WarmUp {
			_ = w.WarmUp() // it has worked once, before the machine was saved
		}
	default:
		return errors.New("the message belongs to no turn")
	}
	return conn.Send(&isolatepb.WorkerMessage{Kind: &isolatepb.WorkerMessage_Ack{Ack: &isolatepb.Ack{}}})
}

func (w *Worker) takeTurn(conn *isolatepb.Conn, start *isolatepb.Start) error {
	for _, state := range start.Forget {
		for _, cache := range w.caches {
			cache.Forget(state)
		}
	}
	t := newTurn(conn, start)
	w.mu.Lock()
	w.running[start.ToState] = t.clock
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.running, start.ToState)
	}()

	cache := w.caches[start.Engine]
	if cache == nil {
		return t.fail(fmt.Errorf("the isolate's image has no engine %v", start.Engine))
	}
	end, err := t.run(cache)
	if err != nil {
		return t.fail(err)
	}
	return conn.Send(&isolatepb.WorkerMessage{Kind: &isolatepb.WorkerMessage_End{End: end}})
}

func (w *Worker) interrupt(request *isolatepb.Interrupt) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c := w.running[request.ToState]; c != nil {
		c.stop(request.Stop)
	}
}
