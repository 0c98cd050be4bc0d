package relay

import (
	"net/http"
	"net/http/httptrace"
)

// Abandoning is the transport for calls that may be given up on and repeated. It calls Abandon
// on each connection that it uses. Otherwise the kernel would deliver such a call once a
// partition heals: after its repeat, and after later calls, which it would then undo.
type Abandoning struct{ Next http.RoundTripper }

// RoundTrip implements http.RoundTripper.
func (t Abandoning) RoundTrip(r *http.Request) (*http.Response, error) {
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { Abandon(got.Conn) }}
	return t.Next.RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), trace)))
}
