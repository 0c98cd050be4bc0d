package isolate

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"runtime/debug"
	"strconv"
	"sync"
	"time"
)

// maxBuffered is how much of an answer is gathered before it is passed on unasked.
const maxBuffered = 32 << 10

// Guest returns a transport to the isolate's routes, which run in this process. So the node's proxy and
// recorder see a guest like any other.
func (in *Instance) Guest() http.RoundTripper { return transport{in} }

type transport struct{ in *Instance }

// RoundTrip implements http.RoundTripper. An answer that is cut short ends in an error, and never in io.EOF.
func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(context.WithValue(req.Context(), instanceKey{}, t.in))
	unlink := context.AfterFunc(t.in.life, func() { cancel(errCut) })
	end := func() {
		unlink()
		cancel(nil)
	}
	if t.in.life.Err() != nil {
		end()
		return nil, errCut
	}
	w := &answer{in: t.in, ctx: ctx, end: end, header: http.Header{}, begun: make(chan *http.Response)}
	served := req.WithContext(ctx)
	served.Body = http.NoBody
	if req.Body != nil {
		served.Body = requestBody{req.Body, w}
	}
	go w.serve(served)
	select {
	case resp := <-w.begun:
		resp.Request = req
		return resp, nil
	case <-ctx.Done():
		end()
		return nil, context.Cause(ctx)
	}
}

// An answer is the http.ResponseWriter of one call. If it is small and never flushed, it is passed on whole.
type answer struct {
	in  *Instance
	ctx context.Context
	// end ends ctx, once the caller has done with the call.
	end   func()
	begun chan *http.Response
	// The deadlines are zero if there are none.
	readDeadline, writeDeadline time.Time

	header http.Header
	resp   *http.Response // nil until WriteHeader
	buffer []byte
	stream *io.PipeWriter // nil until the first flush
}

func (w *answer) serve(req *http.Request) {
	defer req.Body.Close()
	defer func() {
		problem := recover()
		if problem == nil {
			return
		}
		if problem != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
			w.in.host.cfg.Logger.Error("serving an isolate's call", "panic", problem, "stack", string(debug.Stack()))
		}
		w.abort(errors.New("the call broke off"))
	}()
	w.in.host.routes.ServeHTTP(w, req)
	if err := w.finish(); err != nil {
		w.abort(err)
	}
}

func (w *answer) abort(err error) {
	if w.stream != nil {
		w.stream.CloseWithError(err)
	}
	w.end()
}

// SetReadDeadline is for http.ResponseController. A read that waits past the deadline cuts the call.
func (w *answer) SetReadDeadline(deadline time.Time) error {
	w.readDeadline = deadline
	return nil
}

// SetWriteDeadline is the same for a write that waits for the caller to read.
func (w *answer) SetWriteDeadline(deadline time.Time) error {
	w.writeDeadline = deadline
	return nil
}

// cutAt ends the call at a deadline, unless stop is called first.
func (w *answer) cutAt(deadline time.Time) (stop func() bool) {
	if deadline.IsZero() {
		return func() bool { return true }
	}
	return time.AfterFunc(time.Until(deadline), w.end).Stop
}

type requestBody struct {
	io.ReadCloser
	w *answer
}

func (b requestBody) Read(p []byte) (int, error) {
	defer b.w.cutAt(b.w.readDeadline)()
	return b.ReadCloser.Read(p)
}

func (w *answer) Header() http.Header { return w.header }

func (w *answer) WriteHeader(status int) {
	if w.resp != nil {
		return
	}
	w.resp = &http.Response{
		Status: http.StatusText(status), StatusCode: status, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: w.header.Clone(), ContentLength: -1,
	}
	if length, err := strconv.ParseInt(w.header.Get("Content-Length"), 10, 64); err == nil {
		w.resp.ContentLength = length
	}
}

func (w *answer) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	if len(w.buffer)+len(p) <= maxBuffered {
		w.buffer = append(w.buffer, p...)
		return len(p), context.Cause(w.ctx)
	}
	if err := w.FlushError(); err != nil {
		return 0, err
	}
	return w.pass(p)
}

// pass returns once the caller has read p.
func (w *answer) pass(p []byte) (int, error) {
	defer w.cutAt(w.writeDeadline)()
	return w.stream.Write(p)
}

// Flush implements http.Flusher.
func (w *answer) Flush() { _ = w.FlushError() } // the next write fails too

// FlushError returns once the caller has read all that has been written.
func (w *answer) FlushError() error {
	if err := w.awaitOpen(); err != nil {
		return err
	}
	if w.stream == nil {
		reader, writer := io.Pipe()
		w.stream = writer
		context.AfterFunc(w.ctx, func() { writer.CloseWithError(context.Cause(w.ctx)) })
		if err := w.begin(reader); err != nil {
			return err
		}
	}
	if len(w.buffer) == 0 {
		return nil
	}
	_, err := w.pass(w.buffer)
	w.buffer = w.buffer[:0]
	return err
}

func (w *answer) finish() error {
	if w.stream != nil {
		if err := w.FlushError(); err != nil {
			return err
		}
		return w.stream.Close()
	}
	if err := w.awaitOpen(); err != nil {
		return err
	}
	w.WriteHeader(http.StatusOK)
	if len(w.buffer) > 0 && w.resp.ContentLength < 0 {
		w.resp.ContentLength = int64(len(w.buffer))
		w.resp.Header.Set("Content-Length", strconv.Itoa(len(w.buffer)))
	}
	return w.begin(bytes.NewReader(w.buffer))
}

// awaitOpen waits during a pause, and fails once the call has been cut.
func (w *answer) awaitOpen() error {
	w.in.answers.await(w.ctx)
	// ctx ends only a moment after life, and a handler may have given up in that moment.
	return cmp.Or(context.Cause(w.ctx), context.Cause(w.in.life))
}

func (w *answer) begin(body io.Reader) error {
	w.WriteHeader(http.StatusOK)
	w.resp.Body = answerBody{body, w.end}
	select {
	case w.begun <- w.resp:
		return nil
	case <-w.ctx.Done():
		return context.Cause(w.ctx)
	}
}

type answerBody struct {
	io.Reader
	end func()
}

func (b answerBody) Close() error {
	b.end()
	return nil
}

// A gate holds answers back. The zero value is open.
type gate struct {
	mu       sync.Mutex
	reopened chan struct{} // nil while it is open
}

func (g *gate) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reopened = make(chan struct{})
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.reopened != nil {
		close(g.reopened)
		g.reopened = nil
	}
}

func (g *gate) current() chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.reopened
}

func (g *gate) isClosed() bool { return g.current() != nil }

// await returns once the gate is open, or ctx has ended.
func (g *gate) await(ctx context.Context) {
	if reopened := g.current(); reopened != nil {
		select {
		case <-reopened:
		case <-ctx.Done():
		}
	}
}
