package cells

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/proto/isolatestatepb"
)

// A context keeps the newest output from between cells that fits both of these.
const (
	maxBacklogBytes = 1 << 20
	maxBacklogLines = 10_000
	// trimEvery is how far a backlog grows between two times that it is cut to size.
	trimEvery = 256 << 10
)

// A backlog is output that no cell's client is there for, as lines for the next one's stream.
type backlog struct {
	lines   []byte
	dropped int64 // how many earlier lines have been left out
}

func (b *backlog) print(from cellapi.Descriptor, text []byte) {
	b.lines = cellapi.AppendTextLine(b.lines, from, text, time.Now())
	b.lines = append(b.lines, '\n')
	if len(b.lines) > 2*maxBacklogBytes {
		b.trim()
	}
}

// notice adds words of Skerry's own.
func (b *backlog) notice(format string, args ...any) {
	b.print(cellapi.Stderr, fmt.Appendf(nil, "["+format+"]\n", args...))
}

func (b *backlog) trim() {
	rest := b.lines
	for count := bytes.Count(rest, []byte("\n")); len(rest) > maxBacklogBytes || count > maxBacklogLines; count-- {
		_, rest, _ = bytes.Cut(rest, []byte("\n"))
		b.dropped++
	}
	b.lines = b.lines[:copy(b.lines, rest)]
}

func (b *backlog) leaveOut() {
	b.dropped += int64(bytes.Count(b.lines, []byte("\n")))
	b.lines = nil
}

// writeTo gives a cell's client the output.
func (b *backlog) writeTo(out *cellapi.Stream) {
	b.trim()
	if b.dropped > 0 {
		out.Print(cellapi.Stderr, fmt.Appendf(nil, "[%d messages of earlier background output were left out]\n", b.dropped))
	}
	for line := range bytes.Lines(b.lines) {
		out.Line(line[:len(line)-1])
	}
}

// readBacklog returns what is saved of a context's.
func readBacklog(s *state.State, key string, record *isolatestatepb.Context) (*backlog, error) {
	lines, err := s.Get(key)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return &backlog{lines, record.DroppedMessages}, err
}

// appendTo returns the changes that add b to a saved backlog, and counts in record what they leave out.
func (b *backlog) appendTo(s *state.State, key string, record *isolatestatepb.Context) ([]state.Change, error) {
	if len(b.lines) == 0 && b.dropped == 0 {
		return nil, nil
	}
	size, _ := s.Size(key)
	newSize := size + int64(len(b.lines))
	if b.dropped == 0 && size/trimEvery == newSize/trimEvery {
		return []state.Change{state.Patch(key, newSize, state.Run{Offset: size, Data: b.lines})}, nil
	}
	all, err := readBacklog(s, key, record)
	if err != nil {
		return nil, err
	}
	if b.dropped > 0 { // what is kept has no gap
		all.leaveOut()
		all.dropped += b.dropped
	}
	all.lines = append(all.lines, b.lines...)
	all.trim()
	record.DroppedMessages = all.dropped
	return []state.Change{state.Put(key, all.lines)}, nil
}
