package sim

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"path"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/region/membership/identity"
)

const firstRetransmission = 200 * time.Millisecond

// routineCalls are made all the time, and are left out of the history.
var routineCalls = map[string]bool{"Status": true, "Watch": true, "Renew": true, "Locate": true, "ping": true}

// A pool is the identity.Pool of one life. It calls the peer's handler in memory.
type pool struct {
	world *world
	from  *life
	peer  identity.ID
}

func (w *world) connector(from *life) identity.Connector {
	return func(peer identity.ID) identity.Pool { return pool{w, from, peer} }
}

func (pool) CloseIdleConnections() {}

// An exchange is one request and its answer. It goes on after its caller has left, since
// the kernel still sends what was written to a connection that has been closed.
type exchange struct {
	net.Conn // nil; callers only keep it, or abandon it

	world    *world
	from     *life
	to       *process
	request  *http.Request
	body     []byte
	sent     time.Time
	isReset  atomic.Bool
	finished chan struct{} // closed once answer or err is set
	answer   *httptest.ResponseRecorder
	err      error
}

// SetLinger is how a caller has the kernel drop what has not arrived when the connection is closed.
func (x *exchange) SetLinger(seconds int) error {
	x.isReset.Store(seconds == 0)
	return nil
}

func (p pool) RoundTrip(r *http.Request) (*http.Response, error) {
	x := &exchange{
		world: p.world, from: p.from, to: p.world.byAddress[r.URL.Host], sent: time.Now(),
		request: r.Clone(r.Context()), finished: make(chan struct{}),
	}
	if r.Body != nil {
		x.body, _ = io.ReadAll(r.Body) // it is in memory
		r.Body.Close()
	}
	if err := p.dial(r.Context(), x.to); err != nil {
		return nil, err
	}
	trace := httptrace.ContextClientTrace(r.Context())
	if trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: x})
	}
	go x.run()
	if trace != nil && trace.WroteRequest != nil {
		trace.WroteRequest(httptrace.WroteRequestInfo{})
	}
	select {
	case <-x.finished:
	case <-r.Context().Done():
		return nil, context.Cause(r.Context())
	}
	if x.err != nil {
		return nil, x.err
	}
	if trace != nil && trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	return responseOf(x.answer, r), nil
}

// dial fails only for a peer that is known to be down. There is taken to be an open connection otherwise.
func (p pool) dial(ctx context.Context, to *process) error {
	if err := p.world.net.awaitAwake(ctx, p.from.process); err != nil {
		return err
	}
	if to == nil || !to.Matches(p.peer) {
		return fmt.Errorf("that address is not %s's", p.peer)
	}
	link, _ := p.world.net.between(p.from.process, to)
	if life, _ := to.listening(); life == nil && !link.cut || p.from.isOver() {
		sleep(ctx, p.world.net.latency(p.from.process, to, link))
		return errRefused
	}
	return nil
}

func (x *exchange) run() {
	defer close(x.finished)
	method := path.Base(x.request.URL.Path)
	x.err = x.deliver(method)
	if x.err != nil && !routineCalls[method] {
		x.note(method, x.err.Error())
	}
}

func (x *exchange) deliver(method string) error {
	network := x.world.net
	link, _ := network.between(x.from.process, x.to)
	if err := network.transmit(x.from.ctx, x.from.process, x.to); err != nil {
		return errReset
	}
	if link.cut && network.dice.percent(50) { // TCP has backed off, and newer connections overtake this one
		time.Sleep(network.dice.between(0, time.Since(x.sent)))
	}
	life, handler := x.to.listening()
	if life == nil || x.wasThrownAway() || network.awaitAwake(life.ctx, x.to) != nil {
		return errReset
	}
	ctx, hangUp := context.WithCancel(life.ctx)
	defer hangUp()
	defer context.AfterFunc(x.request.Context(), func() {
		_ = network.carry(ctx, x.from.process, x.to) // the end of the connection takes its time too
		hangUp()
	})()
	request := x.request.WithContext(ctx)
	request.TLS = x.from.tls
	request.Body = io.NopCloser(bytes.NewReader(x.body))
	x.answer = serve(handler, request)
	if x.answer == nil || life.isOver() {
		return errReset
	}
	if link, _ := network.between(x.to, x.from.process); method == "Watch" && link.staleDirectories.has(x.from.process) {
		return errReset
	}
	if !routineCalls[method] {
		x.noteAnswer(method)
		if x.world.ambushes.spring(method, x.from.process, x.to) {
			return errReset
		}
	}
	if network.carry(life.ctx, x.to, x.from.process) != nil || x.from.isOver() {
		return errReset
	}
	return nil
}

// wasThrownAway reports whether its caller has reset the connection before a retransmission got through.
func (x *exchange) wasThrownAway() bool {
	return x.isReset.Load() && x.request.Context().Err() != nil && time.Since(x.sent) > firstRetransmission
}

func (x *exchange) noteAnswer(method string) {
	if x.answer.Code >= http.StatusBadRequest {
		x.note(method, x.answer.Body.String())
		return
	}
	x.note(method, "ok")
	if method == "Confirm" {
		x.world.truth.noteConfirmed(x.body)
	}
}

func (x *exchange) note(method, outcome string) {
	from, to, took := x.from.Name, x.to.Name, time.Since(x.sent)
	x.world.history.add(append([]byte{' '}, x.body...), func() string {
		return fmt.Sprintf("  %s -> %s %s, sent %.3f s ago: %s", from, to, method, took.Seconds(), outcome)
	})
}

// serve returns nil if the handler has cut the connection.
func serve(handler http.Handler, r *http.Request) (answer *httptest.ResponseRecorder) {
	defer func() {
		if problem := recover(); problem != nil && problem != any(http.ErrAbortHandler) {
			panic(problem)
		}
	}()
	recorder := &httptest.ResponseRecorder{Code: http.StatusOK, Body: new(bytes.Buffer)}
	handler.ServeHTTP(connectionless{recorder}, r)
	return recorder
}

// connectionless takes the deadlines that a handler sets on its connection.
type connectionless struct{ *httptest.ResponseRecorder }

func (connectionless) SetReadDeadline(time.Time) error { return nil }

func responseOf(answer *httptest.ResponseRecorder, r *http.Request) *http.Response {
	return &http.Response{
		StatusCode: answer.Code, ProtoMajor: 1, ProtoMinor: 1, Header: answer.Header(), Request: r,
		Body: io.NopCloser(answer.Body), ContentLength: int64(answer.Body.Len()),
	}
}
