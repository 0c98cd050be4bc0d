package telemetry

import "net/http"

// Pool is the same as identity.Pool.
type Pool interface {
	http.RoundTripper
	CloseIdleConnections()
}
