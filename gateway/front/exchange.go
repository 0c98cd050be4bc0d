package front

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// maxLeftover is how much of an unwanted body is read to keep a connection, as in net/http.
const maxLeftover = 256 << 10

// A guard stands between net/http and a Config's handler.
type guard struct {
	Config
	stalls   *stalls
	stopping <-chan struct{}
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e := &exchange{ResponseWriter: w, control: *http.NewResponseController(w), guard: g, multiplexed: r.ProtoMajor > 1}
	if !e.multiplexed {
		_ = e.control.SetWriteDeadline(time.Time{}) // its connection is watched
	}
	if r.ContentLength != 0 {
		e.body.ReadCloser = r.Body
		e.body.clock = e.clock()
		e.body.mayPause = r.ContentLength < 0 && g.IsDialogue != nil && g.IsDialogue(r)
		r = new(*r) // net/http looks at the body of its own
		r.Body = &e.body
	}
	g.stalls.add(e)
	settled := false
	defer func() {
		if !settled && e.hasLeftover() { // it must be neither waited for, nor taken for another request
			connOf(r.Context()).deaf.Store(true)
		}
		e.mu.Lock()
		e.ended = true
		e.mu.Unlock()
		g.stalls.remove(e)
	}()
	g.Handler.ServeHTTP(e, r)
	e.beforeHeader()
	settled = !e.hasLeftover() || e.settleLeftover()
}

// An exchange is a request's ResponseWriter.
type exchange struct {
	http.ResponseWriter
	control     http.ResponseController
	guard       *guard
	multiplexed bool
	writing     wait
	body        body

	answered, duplex, hijacked bool

	mu    sync.Mutex
	ended bool // the handler has returned, so control must not be used
}

func (e *exchange) clock() *clock { return &e.guard.stalls.clock }

// hasLeftover reports whether the rest of a body stands before the connection's next request.
func (e *exchange) hasLeftover() bool {
	return !e.multiplexed && !e.hijacked && e.body.ReadCloser != nil && !e.body.complete.Load()
}

// settleLeftover bounds the wait for it, and returns false if it is sure not to come.
func (e *exchange) settleLeftover() bool {
	if e.body.failed.Load() {
		return false
	}
	_ = e.control.SetReadDeadline(time.Now().Add(e.guard.Limits.Header))
	if e.duplex && e.FlushError() == nil { // otherwise net/http reads it, and knows what to do if that fails
		_, _ = io.CopyN(io.Discard, &e.body, maxLeftover)
	}
	return !e.duplex || e.body.complete.Load()
}

// check is called once a tick.
func (e *exchange) check(writeTimeout time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	past := time.Unix(1, 0)
	switch {
	case e.ended:
	case e.writing.stalled(e.clock()):
		_ = e.control.SetWriteDeadline(past)
		_ = e.control.SetReadDeadline(past) // before it answers, HTTP/1 waits for the rest of a body
	case e.body.reading.stalled(e.clock()):
		_ = e.control.SetReadDeadline(past)
	case e.multiplexed:
		_ = e.control.SetWriteDeadline(time.Now().Add(writeTimeout))
	}
}

// beforeHeader sends a client elsewhere with its next request, if the server is stopping. Closing
// an idle connection could cross with that request. HTTP/2 turns the header into GOAWAY.
func (e *exchange) beforeHeader() {
	if e.answered {
		return
	}
	e.answered = true
	select {
	case <-e.guard.stopping:
		e.Header().Set("Connection", "close")
	default:
	}
}

func (e *exchange) WriteHeader(status int) {
	if status >= http.StatusOK {
		e.beforeHeader()
	}
	e.ResponseWriter.WriteHeader(status)
}

func (e *exchange) Write(p []byte) (int, error) {
	e.beforeHeader()
	return e.writing.write(e.clock(), e.ResponseWriter, p)
}

// FlushError is for http.ResponseController.
func (e *exchange) FlushError() error {
	e.beforeHeader()
	e.writing.begin(e.clock())
	defer e.writing.end()
	return e.control.Flush()
}

func (e *exchange) Flush() { _ = e.FlushError() }

// EnableFullDuplex is for http.ResponseController.
func (e *exchange) EnableFullDuplex() error {
	e.duplex = true
	return e.control.EnableFullDuplex()
}

// Hijack implements http.Hijacker, though HTTP/2 refuses.
func (e *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := e.control.Hijack()
	e.hijacked = err == nil
	return conn, buffered, err
}

// Unwrap is for http.ResponseController.
func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }

// A body is a request's. Time in which nobody reads it is not its client's fault.
type body struct {
	io.ReadCloser
	clock    *clock
	mayPause bool
	reading  wait

	complete, failed atomic.Bool
}

func (b *body) Read(p []byte) (int, error) {
	if !b.mayPause {
		b.reading.begin(b.clock)
		defer b.reading.end()
	}
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		b.complete.Store(true)
	} else if err != nil {
		b.failed.Store(true)
	}
	return n, err
}

// Close leaves it to net/http, whose own would wait for the rest.
func (b *body) Close() error { return nil }
