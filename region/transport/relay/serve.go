package relay

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/transport/bulk"
)

const (
	gatherTimeout = time.Minute
	// drainTimeout is how long the rest of a request is read after its answer.
	// Many clients send all of a body before they read, and would otherwise see
	// a reset in place of a refusal.
	drainTimeout = 30 * time.Second
	// A client of HTTP/2 may stop sending instead, and wait for the answer's end.
	// It is taken to have done so after drainQuiet.
	drainQuiet = 500 * time.Millisecond
)

// Serve manages the body of r while pass relays the request. pass either writes an answer, or
// returns a refusal for Serve to write.
func Serve(w http.ResponseWriter, r *http.Request, pass func() *api.Error) {
	conn := http.NewResponseController(w)
	var stream *streamedBody
	switch {
	case r.ContentLength == 0:
	case isSmall(r):
		_ = conn.SetReadDeadline(time.Now().Add(gatherTimeout))
		if err := gather(r); err != nil {
			api.Errorf(http.StatusBadRequest, "reading the request body: %v", err).Write(w)
			return
		}
		_ = conn.SetReadDeadline(time.Time{}) // or it would cut a long answer short
	default:
		_ = conn.EnableFullDuplex() // HTTP/2 always is
		stream = &streamedBody{ReadCloser: r.Body}
		r.Body = stream
	}
	refusal := pass()
	clientIsWaiting := stream != nil && !stream.begun.Load() && r.Header.Get("Expect") != ""
	if refusal != nil && clientIsWaiting {
		w.Header().Set("Connection", "close") // or the client sends its body after all
		refusal.Write(w)
		return
	}
	if refusal != nil {
		refusal.Write(w)
	}
	if stream == nil {
		return
	}
	if r.ProtoMajor > 1 {
		stream.drainWhileItFlows(conn)
	} else {
		stream.drain(conn)
	}
}

// AskFirst makes a streamed body wait until the next process wants it. If that
// refuses, the request is still Repeatable. It costs a round trip.
func AskFirst(out *http.Request) {
	if out.Body != nil && (out.ContentLength < 0 || out.ContentLength > maxGathered) {
		out.Header.Set("Expect", "100-continue")
	}
}

// Repeatable reports whether another Request can be made from r, which is being served.
func Repeatable(r *http.Request) bool {
	stream, streamed := r.Body.(*streamedBody)
	return !streamed || !stream.begun.Load()
}

// A streamedBody can be taken back from a transport, which may go on reading
// after it has returned a response.
type streamedBody struct {
	io.ReadCloser
	begun, ended atomic.Bool

	mu    sync.Mutex // held during a read
	taken bool
}

func (b *streamedBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.taken {
		return 0, http.ErrBodyReadAfterClose
	}
	b.begun.Store(true)
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.ended.Store(true)
	}
	return n, err
}

// WriteTo is how a transport sends a body of unknown length.
func (b *streamedBody) WriteTo(w io.Writer) (int64, error) { return bulk.Copy(w, b) }

func (b *streamedBody) drain(conn *http.ResponseController) {
	if b.ended.Load() {
		return
	}
	_ = conn.Flush()
	_ = conn.SetReadDeadline(time.Now().Add(drainTimeout))
	b.mu.Lock()
	defer b.mu.Unlock()
	b.taken = true
	if _, err := io.Copy(io.Discard, b.ReadCloser); err != nil {
		panic(http.ErrAbortHandler) // the rest must not be read as another request
	}
}

// drainWhileItFlows is for HTTP/2, which can refuse the rest of a request after a whole answer.
func (b *streamedBody) drainWhileItFlows(conn *http.ResponseController) {
	if b.ended.Load() {
		return
	}
	_ = conn.Flush()
	_ = conn.SetReadDeadline(time.Now().Add(drainQuiet))
	b.mu.Lock()
	defer b.mu.Unlock()
	b.taken = true
	var buffer bulk.Buffer
	defer buffer.Release()
	for giveUp := time.Now().Add(drainTimeout); time.Now().Before(giveUp); {
		if _, err := buffer.ReadOnce(b.ReadCloser); err != nil {
			return
		}
		_ = conn.SetReadDeadline(time.Now().Add(drainQuiet))
	}
}
