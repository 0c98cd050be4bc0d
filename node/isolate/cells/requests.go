package cells

import (
	"cmp"
	"io"
	"net/http"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/isolate/booking"
)

const maxRequestsBytes = 128 << 20

// requestsBudget is for the bodies of requests, from their first byte until they are answered. Without it, the
// cells that wait in one isolate's queues could take gigabytes.
var requestsBudget = booking.Budget{
	MaxIsolateBytes: maxRequestsBytes,
	ErrIsolateFull: cellapi.Refuse(http.StatusTooManyRequests,
		"this sandbox's requests that are under way have over %d MiB together; wait for them, or upload large data "+
			"as a file", maxRequestsBytes>>20),
	ErrAgentFull: cellapi.Refuse(http.StatusTooManyRequests,
		"the sandbox's node is short of memory for requests, and holds only %d MiB for each isolate; try again, or "+
			"upload large data as a file", booking.FairBytes>>20),
}

// A handler is a cellapi.Handler of one isolate.
type handler func(*Service, http.ResponseWriter, *http.Request) error

// serveBooked counts the request's body while serve runs.
func (s *Service) serveBooked(serve handler, w http.ResponseWriter, r *http.Request) error {
	body := &bookedBody{ReadCloser: r.Body, memory: requestsBudget.Book(&s.requests)}
	defer body.memory.Release()
	r.Body = body
	if err := serve(s, w, r); err != nil {
		return cmp.Or(body.refusal, err)
	}
	return nil
}

type bookedBody struct {
	io.ReadCloser
	memory  *booking.Booking
	refusal error
}

func (b *bookedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.refusal = b.memory.Add(n)
	return n, cmp.Or(b.refusal, err)
}
