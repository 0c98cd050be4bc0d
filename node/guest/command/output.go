package command

import (
	"fmt"
	"slices"
	"sort"
	"sync"
	"time"

	"skerry.dev/skerry/proto/e2b/processpb"
)

const (
	maxLogSize   = 1 << 20
	maxChunkSize = 32 << 10
	// chunkOverhead is charged for each chunk, so that tiny writes that
	// alternate between stdout and stderr cannot outgrow maxLogSize.
	chunkOverhead = 64
	// awaitClient is how long a command whose log is full waits, after a pause,
	// for its client to come back.
	awaitClient = 10 * time.Second
)

// A source is where a piece of output came from.
type source uint8

const (
	fromStdout source = iota
	fromStderr
	fromTerminal
)

type chunk struct {
	source source
	offset uint64
	data   []byte // only ever appended to, so readers need no copy
}

func (c chunk) end() uint64 { return c.offset + uint64(len(c.data)) }

// An outputLog is the latest output of a command, and how it ended. Offsets
// count the bytes of all sources together. When it is full it drops its oldest
// chunk, but first waits until every attached reader is past that.
type outputLog struct {
	mu         sync.Mutex
	room       sync.Cond // signalled when a reader advances or leaves
	chunks     []chunk
	start, end uint64
	readers    []*reader
	delivered  uint64               // the furthest that any reader has come
	result     *processpb.Event_End // nil until the output is complete
	collected  bool                 // some reader has delivered result
	// awaited is the place of a client that a pause has sent away, or nil.
	awaited *reader
	marked  progress
	// watch is nil unless the node has yet to be told of the command's end, for a timeline.
	watch *watch
}

// progress is how much clients had been sent at some moment.
type progress struct {
	mark      string
	delivered uint64
	collected bool
}

func newOutputLog() *outputLog {
	l := new(outputLog)
	l.room.L = &l.mu
	return l
}

// size is the memory charged to the log. The caller holds mu.
func (l *outputLog) size() int { return int(l.end-l.start) + chunkOverhead*len(l.chunks) }

// append adds at most maxChunkSize bytes.
func (l *outputLog) append(from source, data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.size()+len(data) > maxLogSize {
		oldest := l.chunks[0].end()
		if slices.ContainsFunc(l.readers, func(r *reader) bool { return r.offset < oldest }) {
			l.room.Wait()
			continue
		}
		l.chunks[0] = chunk{}
		l.chunks = l.chunks[1:]
		l.start = oldest
	}

	last := len(l.chunks) - 1
	if last >= 0 && l.chunks[last].source == from && len(l.chunks[last].data)+len(data) <= maxChunkSize {
		l.chunks[last].data = append(l.chunks[last].data, data...)
	} else {
		l.chunks = append(l.chunks, chunk{source: from, offset: l.end, data: slices.Clone(data)})
	}
	l.end += uint64(len(data))
	l.wakeReaders()
}

// finish follows the last append.
func (l *outputLog) finish(result *processpb.Event_End) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.result = result
	l.wakeReaders()
}

func (l *outputLog) wakeReaders() {
	for _, r := range l.readers {
		select {
		case r.ready <- struct{}{}:
		default:
		}
	}
}

// usage returns the log's size, and whether a client has been sent all of it.
func (l *outputLog) usage() (size int, collected bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.size(), l.collected
}

// A reader is one client's place in a log. It makes a command whose log is full wait, until it
// is detached.
type reader struct {
	log    *outputLog
	offset uint64
	missed uint64        // bytes that were wanted, but already dropped
	ready  chan struct{} // receives when next may have something new
	// A reader that is being flushed goes no further than last.
	flushing bool
	last     uint64
}

// attach returns a reader at the first byte that no client has been sent. If
// all was sent, the end included, the caller must have missed it, and gets
// everything again.
func (l *outputLog) attach() *reader {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.collected {
		return l.addReader(0)
	}
	return l.addReader(l.delivered)
}

// attachAt returns a reader for a client that knows how much it has.
func (l *outputLog) attachAt(offset uint64) (*reader, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset > l.end {
		return nil, fmt.Errorf("offset %d is beyond the command's %d bytes of output", offset, l.end)
	}
	return l.addReader(offset), nil
}

func (l *outputLog) addReader(wanted uint64) *reader {
	r := &reader{log: l, offset: max(wanted, l.start), ready: make(chan struct{}, 1)}
	r.missed = r.offset - wanted
	l.readers = append(l.readers, r)
	l.removeReader(l.awaited)
	return r
}

// removeReader does nothing if r has been removed, or is nil. The caller holds mu.
func (l *outputLog) removeReader(r *reader) {
	l.readers = slices.DeleteFunc(l.readers, func(other *reader) bool { return other == r })
	if l.awaited == r {
		l.awaited = nil
	}
	l.room.Broadcast()
}

// flush makes the readers end at what there is now.
func (l *outputLog) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.readers {
		if !r.flushing {
			r.flushing = true
			r.last = l.end
		}
	}
	l.wakeReaders()
}

func (l *outputLog) mark(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.marked = progress{name, l.delivered, l.collected}
}

// rewind is for a copy of the sandbox that was made at a mark. Whatever its
// readers have sent since then has reached nobody who will ask this copy.
func (l *outputLog) rewind(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.marked.mark == name {
		l.delivered, l.collected = l.marked.delivered, l.marked.collected
		l.readers = slices.DeleteFunc(l.readers, func(r *reader) bool { return r != l.awaited })
		l.room.Broadcast()
	}
}

// next returns the output at the reader's place, or after all output the
// result, or neither if there is nothing yet.
func (r *reader) next() (chunk, *processpb.Event_End) {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.offset == l.end {
		return chunk{}, l.result
	}
	if r.offset < l.start { // rewind has let go of it
		return chunk{}, nil
	}
	c := l.chunks[sort.Search(len(l.chunks), func(i int) bool { return l.chunks[i].end() > r.offset })]
	return chunk{source: c.source, offset: r.offset, data: c.data[r.offset-c.offset:]}, nil
}

// flushed reports whether the reader has sent all that it was to, before a pause.
func (r *reader) flushed() bool {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	return r.flushing && r.offset >= r.last
}

// advance records that c, which came from next, was sent.
func (r *reader) advance(c chunk) {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	r.offset = c.end()
	if slices.Contains(l.readers, r) {
		l.delivered = max(l.delivered, r.offset)
	}
	l.room.Broadcast()
}

// detach removes the reader, which may have sent the result. If a pause has sent
// it away, its place is kept for a while, so that no output is dropped.
func (r *reader) detach(collected bool) {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if collected && slices.Contains(l.readers, r) {
		l.collected = true
	}
	if !r.flushing || collected || l.awaited != nil {
		l.removeReader(r)
		return
	}
	l.awaited = r
	afterRunning(awaitClient, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.removeReader(r)
	})
}
