package telemetry

import (
	"bufio"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"skerry.dev/skerry/proto/api"
)

// StatusLeft is the status that is logged when a client leaves before it is answered.
const StatusLeft = 499

// An Exchange is a Request over HTTP. It is also the http.ResponseWriter, and buffers nothing.
type Exchange struct {
	Request
	http.ResponseWriter

	status  int // zero until the answer begins
	refusal *api.Error
	id      [1]string
}

// Serve has next answer r, and adds the request's ID to the answer's headers. Afterwards it
// calls routine, which gives the log level for a request that has succeeded.
func (rs *Requests) Serve(
	w http.ResponseWriter, r *http.Request, kind, route string, origin Origin,
	next http.Handler, routine func(*Exchange) slog.Level,
) {
	x := &Exchange{ResponseWriter: w}
	rs.begin(r.Context(), &x.Request, kind, route, origin)
	whole := false
	defer func() { x.End(x.outcome(whole, routine(x))) }() // a handler cuts an answer off with a panic
	next.ServeHTTP(x, r.WithContext(&x.Request))
	x.answer(http.StatusOK)
	whole = true
}

// SetRoute is for a router, which learns the route only once the request has begun.
func SetRoute(r *http.Request, kind, route string) {
	if request := requestIn(r.Context()); request != nil {
		request.Kind, request.Route = kind, route
	}
}

// RouteOf joins a request's method, if it is a known one, and a route's pattern.
func RouteOf(r *http.Request, pattern string) string {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete,
		http.MethodOptions:
		return r.Method + " " + pattern
	}
	return OtherRoute
}

// ServiceRouteOf is RouteOf, for a call into a sandbox.
func ServiceRouteOf(r *http.Request) string {
	if pattern := api.ServiceRoute(r.URL.Path); pattern != "" {
		return RouteOf(r, pattern)
	}
	return OtherRoute
}

// OtherRoute stands for every route that does not exist.
const OtherRoute = "other"

// outcome judges how the exchange has ended. whole says that the handler returned normally.
func (x *Exchange) outcome(whole bool, routine slog.Level) Outcome {
	o := Outcome{Failed: true, Level: slog.LevelInfo}
	status := x.status
	switch {
	case status == 0 && x.Err() != nil:
		status = StatusLeft
	case status == 0:
		status = http.StatusInternalServerError
		o.Level = slog.LevelWarn
		o.Problem = "it was given up without an answer"
	case !whole && x.Err() == nil:
		o.Problem = "the answer broke off"
	case x.refusal == nil:
		// An error is then the guest's own, and its text is the user's.
		o.Failed = status >= http.StatusBadRequest
		o.Level = routine
	case status == http.StatusBadRequest:
		// The message quotes the request, so it is not logged.
	case status == http.StatusInternalServerError, status == http.StatusServiceUnavailable:
		o.Level = slog.LevelWarn
		o.Problem = x.refusal.Message
	default:
		o.Problem = x.refusal.Message
	}
	// A guest can answer with any status, so only Skerry's own refusals get a label each.
	o.Code = strconv.Itoa(status)
	if x.refusal == nil && x.status != 0 {
		o.Class = statusClasses[min(status/100, len(statusClasses))-1]
	}
	return o
}

var statusClasses = [...]string{"1xx", "2xx", "3xx", "4xx", "5xx"}

// answer is called just before the headers leave. A sandbox's own server may have set an ID.
func (x *Exchange) answer(status int) {
	if x.status != 0 {
		return
	}
	x.status = status
	x.answered = time.Since(x.began)
	if header := x.Header(); x.origin.RequestID != "" && header[api.HeaderRequestID] == nil {
		x.id[0] = x.origin.RequestID
		header[api.HeaderRequestID] = x.id[:]
	}
}

// NoteRefusal implements api.RefusalNoter.
func (x *Exchange) NoteRefusal(refusal *api.Error) { x.refusal = refusal }

// WriteHeader implements http.ResponseWriter.
func (x *Exchange) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		x.answer(status)
	}
	x.ResponseWriter.WriteHeader(status)
}

func (x *Exchange) Write(p []byte) (int, error) {
	x.answer(http.StatusOK)
	return x.ResponseWriter.Write(p)
}

// FlushError is for http.ResponseController, as are Hijack and Unwrap.
func (x *Exchange) FlushError() error {
	x.answer(http.StatusOK)
	return http.NewResponseController(x.ResponseWriter).Flush()
}

// Flush implements http.Flusher.
func (x *Exchange) Flush() { _ = x.FlushError() }

// Hijack implements http.Hijacker.
func (x *Exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(x.ResponseWriter).Hijack()
	if err == nil {
		x.answer(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

// Unwrap returns the writer beneath.
func (x *Exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }
