package telemetry

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"
)

const (
	// failuresPerSecond bounds the lines about failures, which anybody can cause without end.
	failuresPerSecond = 100
	maxNotes          = 8
	maxProblemBytes   = 1000
)

// The kinds of request.
const (
	KindAPI     = "api"     // a client's, to the control plane
	KindProbe   = "probe"   // a load balancer's, which is never traced
	KindSandbox = "sandbox" // into a sandbox's daemon or interpreter
	KindPort    = "port"    // to a server in a sandbox
	KindCall    = "call"    // one process's to another, over HTTP
	KindCommand = "command" // a leader's to a node, over NATS
)

// Requests counts, times, logs and traces what one role is asked.
type Requests struct {
	logger   *slog.Logger
	tracer   trace.Tracer // nil unless there are traces
	total    *prometheus.CounterVec
	seconds  *prometheus.HistogramVec
	unlogged prometheus.Counter
	failures *rate.Limiter
}

// NewRequests is called once for each role.
func NewRequests(out Outputs, logger *slog.Logger) *Requests {
	unlogged := out.Counters("skerry_unlogged_requests_total",
		"Failed requests that were left out of the log, since there were too many.")
	return &Requests{
		logger:   logger,
		tracer:   out.Tracer,
		total:    out.Counters("skerry_requests_total", "Requests that have ended.", "kind", "route", "code"),
		seconds:  out.Timers("skerry_request_seconds", "Time until an answer begins.", "kind", "route"),
		unlogged: unlogged.WithLabelValues(),
		failures: rate.NewLimiter(failuresPerSecond, 10*failuresPerSecond),
	}
}

// A Request is one that is being served. It is also the context to serve it under.
type Request struct {
	context.Context
	// Kind and Route name what is asked, and are labels. They may change until End.
	Kind, Route string

	of       *Requests
	origin   Origin
	span     trace.Span // nil unless it is traced
	began    time.Time
	answered time.Duration // zero unless the answer began before the end

	mu    sync.Mutex
	notes [maxNotes]struct{ key, value string }
}

type requestKey struct{}

func requestIn(ctx context.Context) *Request {
	r, _ := ctx.Value(requestKey{}).(*Request)
	return r
}

// Value implements context.Context.
func (r *Request) Value(key any) any {
	if key == (requestKey{}) {
		return r
	}
	return r.Context.Value(key)
}

// Begin returns a request, which the caller has to End.
func (rs *Requests) Begin(ctx context.Context, kind, route string, origin Origin) *Request {
	r := new(Request)
	rs.begin(ctx, r, kind, route, origin)
	return r
}

func (rs *Requests) begin(ctx context.Context, r *Request, kind, route string, origin Origin) {
	*r = Request{Context: ctx, Kind: kind, Route: route, of: rs, origin: origin, began: time.Now()}
	if rs.tracer != nil && origin.RequestID != "" && kind != KindProbe {
		ctx = propagation.TraceContext{}.Extract(ctx, (*carrier)(&r.origin.Traceparent))
		r.Context, r.span = rs.tracer.Start(ctx, route, trace.WithSpanKind(trace.SpanKindServer))
	}
}

// Note adds to the line and the span of the request that ctx belongs to, if there is one.
// It replaces an earlier value. Give it only what has been checked, and is no secret.
func Note(ctx context.Context, key, value string) {
	r := requestIn(ctx)
	if r == nil || value == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.notes {
		if n := &r.notes[i]; n.key == "" || n.key == key {
			n.key, n.value = key, value
			return
		}
	}
}

// An Outcome is how a request has ended.
type Outcome struct {
	// Code is what the caller was told. Class, if not empty, stands for it as a label.
	Code, Class string
	// Failed says that it was refused, or went wrong. Problem may say why.
	Failed  bool
	Problem string
	// Level is the level of its log line. From Warn up, the fault is ours and the span shows it.
	Level slog.Level
}

// End counts, logs and traces the request. It must be called exactly once.
func (r *Request) End(o Outcome) {
	took := time.Since(r.began)
	r.of.total.WithLabelValues(r.Kind, r.Route, cmp.Or(o.Class, o.Code)).Inc()
	r.of.seconds.WithLabelValues(r.Kind, r.Route).Observe(cmp.Or(r.answered, took).Seconds())
	if r.origin.RequestID == "" { // no client asked for it, and background calls may come many times a second
		o.Level = slog.LevelDebug
	}
	logged := r.of.logger.Enabled(r, o.Level)
	traced := r.span != nil && r.span.IsRecording()
	if logged && o.Failed && !r.of.failures.Allow() {
		r.of.unlogged.Inc()
		logged = false
	}
	if !logged && !traced {
		return
	}

	attrs := r.describe(make([]slog.Attr, 0, maxNotes+7), o)
	if traced {
		r.endSpan(attrs, o)
		attrs = append(attrs, slog.String("trace_id", r.span.SpanContext().TraceID().String()))
	}
	if logged {
		// Not through the Logger, which would look up its caller.
		line := slog.NewRecord(r.began.Add(took), o.Level, "request", 0)
		line.AddAttrs(append(attrs, slog.Float64("ms", float64(took.Microseconds())/1000))...)
		_ = r.of.logger.Handler().Handle(r, line) // there is nowhere to report it
	}
}

func (r *Request) describe(attrs []slog.Attr, o Outcome) []slog.Attr {
	attrs = append(attrs,
		slog.String("request_id", r.origin.RequestID),
		slog.String("kind", r.Kind),
		slog.String("route", r.Route),
		slog.String("code", o.Code))
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, n := range r.notes {
		if n.key != "" {
			attrs = append(attrs, slog.String(n.key, n.value))
		}
	}
	if o.Problem != "" {
		attrs = append(attrs, slog.String("error", clean(o.Problem)))
	}
	return attrs
}

func (r *Request) endSpan(attrs []slog.Attr, o Outcome) {
	described := make([]attribute.KeyValue, len(attrs))
	for i, attr := range attrs {
		described[i] = attribute.String("skerry."+attr.Key, strings.ToValidUTF8(attr.Value.String(), "?"))
	}
	r.span.SetName(r.Route)
	r.span.SetAttributes(described...)
	if o.Level >= slog.LevelWarn {
		r.span.SetStatus(codes.Error, clean(o.Problem))
	}
	r.span.End()
}

// A Step is a part of a request that has a span of its own. The zero value has none.
type Step struct{ span trace.Span }

// Call begins a step in which another process is asked, under the context returned.
func Call(ctx context.Context, name, peer string) (context.Context, Step) {
	r := requestIn(ctx)
	if r == nil || r.span == nil {
		return ctx, Step{}
	}
	ctx, span := r.of.tracer.Start(ctx, name,
		trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(attribute.String("skerry.peer", peer)))
	return ctx, Step{span}
}

// End takes the step's error, or nil.
func (s Step) End(err error) {
	if s.span == nil {
		return
	}
	if err != nil {
		s.span.SetStatus(codes.Error, clean(err.Error()))
	}
	s.span.End()
}
