package telemetry

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"skerry.dev/skerry/proto/api"
)

const headerTraceparent = "Traceparent"

// An Origin is what one process tells the next about the client's request that a call
// is for. It is empty for work that no client has asked for.
type Origin struct {
	RequestID string
	// Traceparent is W3C's trace context, or empty.
	Traceparent string
}

// OriginIn reads a request's headers.
func OriginIn(header http.Header) Origin {
	return Origin{header.Get(api.HeaderRequestID), header.Get(headerTraceparent)}
}

// OriginOf returns what a call that is made under ctx has to carry. A process that
// does not trace hands on the context that it was given.
func OriginOf(ctx context.Context) Origin {
	r := requestIn(ctx)
	if r == nil {
		return Origin{}
	}
	if r.span == nil {
		return r.origin
	}
	origin := Origin{RequestID: r.origin.RequestID}
	propagation.TraceContext{}.Inject(ctx, (*carrier)(&origin.Traceparent))
	return origin
}

// RequestID returns the ID of the request that ctx belongs to, or "".
func RequestID(ctx context.Context) string {
	if r := requestIn(ctx); r != nil {
		return r.origin.RequestID
	}
	return ""
}

// Carry returns ctx as a part of the request that from belongs to. It is for work that
// goes on when its caller has left.
func Carry(ctx, from context.Context) context.Context {
	if r := requestIn(from); r != nil {
		return trace.ContextWithSpan(context.WithValue(ctx, requestKey{}, r), trace.SpanFromContext(from))
	}
	return ctx
}

// Stamp copies the origin in a request's context to its headers. It is for requests to
// another of Skerry's processes.
func Stamp(r *http.Request) {
	origin := OriginOf(r.Context())
	if origin.RequestID != "" {
		r.Header[api.HeaderRequestID] = []string{origin.RequestID}
	}
	if origin.Traceparent != "" {
		r.Header[headerTraceparent] = []string{origin.Traceparent}
	}
}

// A Transport calls Stamp on each request. Unlike most transports, it changes the request that it is given.
type Transport struct {
	Next http.RoundTripper
}

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	Stamp(r)
	return t.Next.RoundTrip(r)
}

// A carrier holds a traceparent and nothing else: tracestate and baggage are a
// client's own text.
type carrier string

const carried = "traceparent"

func (c *carrier) Keys() []string { return []string{carried} }

func (c *carrier) Get(key string) string {
	if key != carried {
		return ""
	}
	return string(*c)
}

func (c *carrier) Set(key, value string) {
	if key == carried {
		*c = carrier(value)
	}
}
