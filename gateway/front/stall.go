package front

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// Deadlines would have to be moved with every read and write, which for HTTP/2 is a message
// to another goroutine. So reads and writes only note the tick at which they begin, and
// one goroutine looks for those that began too long ago.
const (
	ticksPerStall = 4
	// writeChunk is how much of an answer a client has to take, to count as reading.
	writeChunk = 128 << 10
)

// A clock counts ticks.
type clock struct{ atomic.Int64 }

// A wait has the tick at which a read or write that is under way began, or zero.
type wait struct{ since atomic.Int64 }

func (w *wait) begin(c *clock) { w.since.Store(c.Load()) }
func (w *wait) end()           { w.since.Store(0) }

func (w *wait) stalled(c *clock) bool {
	since := w.since.Load()
	return since != 0 && c.Load()-since > ticksPerStall
}

// write writes in parts, so that a client which is slow is not taken for one that has stopped.
func (w *wait) write(c *clock, to io.Writer, p []byte) (sent int, err error) {
	defer w.end()
	for {
		w.begin(c)
		n, err := to.Write(p[sent:min(len(p), sent+writeChunk)])
		sent += n
		if err != nil || sent == len(p) {
			return sent, err
		}
	}
}

// stalls watches the requests that are being handled.
type stalls struct {
	limit time.Duration
	clock clock

	mu        sync.Mutex
	exchanges map[*exchange]struct{}
}

func newStalls(limit time.Duration) *stalls {
	s := &stalls{limit: limit, exchanges: map[*exchange]struct{}{}}
	s.clock.Store(1)
	return s
}

// writeTimeout bounds the end of an answer, which HTTP/2 sends once its handler has
// returned. Until then, each tick puts it off.
func (s *stalls) writeTimeout() time.Duration { return 2 * s.limit }

func (s *stalls) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.exchanges)
}

func (s *stalls) add(e *exchange) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exchanges[e] = struct{}{}
}

func (s *stalls) remove(e *exchange) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.exchanges, e)
}

func (s *stalls) run(ctx context.Context, conns *listener) {
	ticker := time.NewTicker(s.limit / ticksPerStall)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		s.clock.Add(1)
		conns.closeWhere(func(c *conn) bool { return c.writing.stalled(&s.clock) })
		for _, e := range keysOf(&s.mu, s.exchanges) {
			e.check(s.writeTimeout())
		}
	}
}
