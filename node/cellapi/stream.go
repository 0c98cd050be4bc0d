package cellapi

import (
	"bytes"
	"context"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	// flushDelay is how long output waits for more to share its write. A cell
	// that ends sooner is answered in a single write, headers included.
	flushDelay = 5 * time.Millisecond
	// lineDelay is how long text with no newline waits for the rest of its line.
	lineDelay         = 50 * time.Millisecond
	keepaliveInterval = 5 * time.Second
	// stallTimeout is how long a client may read nothing before it counts as gone.
	stallTimeout = 5 * time.Minute
	// batchBytes of output are written without waiting for flushDelay.
	batchBytes = 32 << 10
	// maxPrintBytes of one print make one message.
	maxPrintBytes = 4 << 20
	// maxKeptBytes is the largest buffer that is kept for more output. A cell may wait for long.
	maxKeptBytes = 4 * batchBytes
)

// A Descriptor is one of a cell's two text streams.
type Descriptor int

// The descriptors.
const (
	Stdout Descriptor = iota
	Stderr
)

func (d Descriptor) String() string { return [...]string{"stdout", "stderr"}[d] }

// A Stream is the response to /execute: lines of ASCII JSON. It is safe for concurrent use,
// and keeps none of the bytes that it is given. Its methods block while the client is slow to read.
type Stream struct {
	w       http.ResponseWriter
	control *http.ResponseController
	cancel  context.CancelFunc

	mu        sync.Mutex
	lines     []byte         // encoded, not yet written
	pending   [2]pendingText // by descriptor
	timer     *time.Timer
	flushSoon bool      // the timer is set for flushDelay, not for a keepalive
	lastWrite time.Time // zero until the headers are sent
	closed    bool      // ended, or the client has left
}

// pendingText is output that is not yet encoded.
type pendingText struct {
	data    []byte
	since   time.Time // when the first of it was read
	missing int       // how many bytes of a print have yet to come
}

// NewStream begins a response, which the caller must end. The context it
// returns also ends when a write fails.
func NewStream(ctx context.Context, w http.ResponseWriter) (context.Context, *Stream) {
	w.Header().Set("Content-Type", "application/x-ndjson")
	s := &Stream{w: w, control: http.NewResponseController(w), flushSoon: true}
	ctx, s.cancel = context.WithCancel(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(flushDelay, s.tick)
	return ctx, s
}

// Print adds the text of one print.
func (s *Stream) Print(from Descriptor, text []byte) {
	s.Announce(from, len(text))
	for part := range slices.Chunk(text, batchBytes) {
		s.Text(from, part)
	}
}

// Announce says that the next size bytes of text were written at once, as by one print.
func (s *Stream) Announce(from Descriptor, size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.encodeEarlierText(1 - from)
	s.encodeIfFinished(from) // an unfinished line goes on in this print
	s.pending[from].missing = size
}

// Text adds output, which may be cut anywhere.
func (s *Stream) Text(from Descriptor, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	if other := &s.pending[1-from]; other.missing == 0 {
		s.encodeText(1-from, wholeLines(other.data))
	}
	pending := &s.pending[from]
	if n := min(pending.missing, len(data)); n > 0 {
		pending.add(data[:n])
		pending.missing -= n
		data = data[n:]
		if pending.missing == 0 {
			s.encodeIfFinished(from)
		}
	}
	pending.add(data)
	limit := batchBytes
	if pending.missing > 0 {
		limit = maxPrintBytes
	}
	if len(pending.data) >= limit {
		s.encodeText(from, wholeLinesOrRunes(pending.data))
	}
	s.added()
}

func (p *pendingText) add(data []byte) {
	if len(p.data) == 0 && len(data) > 0 {
		p.since = time.Now()
	}
	p.data = append(p.data, data...)
}

// Line adds a line of ASCII JSON, which is given without its end.
func (s *Stream) Line(json []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.encodeEarlierText(Stdout)
	s.encodeEarlierText(Stderr)
	s.lines = append(append(s.lines, json...), '\n')
	s.added()
}

// End writes the last line.
func (s *Stream) End() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer.Stop()
	if !s.closed {
		for from, pending := range s.pending {
			s.encodeText(Descriptor(from), len(pending.data))
		}
		s.lines = append(s.lines, `{"type":"end_of_execution"}`+"\n"...)
		s.write() // net/http flushes as the handler returns
	}
	s.closed = true
	s.cancel()
}

// Cut leaves the response without its last line, so that no client takes it for whole.
func (s *Stream) Cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
}

// Flush sends the lines so far without delay.
func (s *Stream) Flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.write()
		s.check(s.control.Flush())
	}
}

// tick sends what has gathered, or else a keepalive.
func (s *Stream) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.flushSoon = false
	for from, pending := range s.pending {
		if pending.missing > 0 {
			continue
		}
		n := wholeLines(pending.data)
		if time.Since(pending.since) >= lineDelay && n == 0 {
			n = wholeRunes(pending.data)
		}
		s.encodeText(Descriptor(from), n)
		s.flushSoon = s.flushSoon || wholeRunes(s.pending[from].data) > 0
	}
	if len(s.lines) == 0 && !s.lastWrite.IsZero() && time.Since(s.lastWrite) >= keepaliveInterval {
		s.lines = append(s.lines, `{"type":"keepalive"}`+"\n"...)
	}
	if len(s.lines) > 0 || s.lastWrite.IsZero() {
		s.write()
	}
	s.check(s.control.Flush())
	if s.flushSoon {
		s.timer.Reset(flushDelay)
	} else {
		s.timer.Reset(keepaliveInterval - time.Since(s.lastWrite))
	}
}

// added sees to it that new output is sent.
func (s *Stream) added() {
	if len(s.lines) >= batchBytes {
		s.write()
	}
	if !s.flushSoon {
		s.flushSoon = true
		s.timer.Reset(flushDelay)
	}
}

// encodeEarlierText keeps pending text ahead of what comes next, unless it is part of a print under way.
func (s *Stream) encodeEarlierText(from Descriptor) {
	if pending := s.pending[from]; pending.missing == 0 {
		s.encodeText(from, wholeRunes(pending.data))
	}
}

// encodeIfFinished makes a message of the pending text, if that ends in a newline.
func (s *Stream) encodeIfFinished(from Descriptor) {
	if data := s.pending[from].data; bytes.HasSuffix(data, []byte("\n")) {
		s.encodeText(from, len(data))
	}
}

// encodeText turns the first n pending bytes into a line.
func (s *Stream) encodeText(from Descriptor, n int) {
	if n == 0 {
		return
	}
	pending := &s.pending[from]
	s.lines = append(AppendTextLine(s.lines, from, pending.data[:n], pending.since), '\n')
	pending.data = append(emptied(pending.data), pending.data[n:]...)
	pending.since = time.Now()
}

func (s *Stream) write() {
	// A writer that has no deadlines leaves the bound to its connection.
	_ = s.control.SetWriteDeadline(time.Now().Add(stallTimeout))
	_, err := s.w.Write(s.lines)
	s.lines = emptied(s.lines)
	s.lastWrite = time.Now()
	s.check(err)
}

func emptied(buffer []byte) []byte {
	if cap(buffer) > maxKeptBytes {
		return nil
	}
	return buffer[:0]
}

func (s *Stream) check(writeErr error) {
	if writeErr != nil {
		s.closed = true
		s.cancel()
	}
}

// wholeLines returns the length of data up to its last newline.
func wholeLines(data []byte) int { return bytes.LastIndexByte(data, '\n') + 1 }

func wholeLinesOrRunes(data []byte) int {
	if n := wholeLines(data); n > 0 {
		return n
	}
	return wholeRunes(data)
}
