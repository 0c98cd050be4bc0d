package build

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/stored"
)

const (
	maxLineBytes = 4 << 10
	// maxOutputBytes bounds what a build's commands add to its log, with lineBytes for each line.
	maxOutputBytes = 4 << 20
	lineBytes      = 128
	// tailLines of the output that is over the limit are kept for the end of the step.
	tailLines = 50
	maxLogs   = 10_000
	// maxLogsBytes bounds those together.
	maxLogsBytes = 1 << 30
)

const levelInfo, levelWarn, levelError = "info", "warn", "error"

// atLevel leaves out the lines that matter less.
func atLevel(lines []*buildpb.Line, level string) []*buildpb.Line {
	rank := func(level string) int { return slices.Index(buildpb.Levels, level) }
	return slices.DeleteFunc(slices.Clone(lines), func(line *buildpb.Line) bool { return rank(line.Level) < rank(level) })
}

// A log only grows, so that readers can go by an offset. As an io.Writer it takes
// commands' output. It is safe for concurrent use.
type log struct {
	mu          sync.Mutex
	lines, tail []*buildpb.Line
	step        string
	partial     []byte // of a line of output
	outputBytes int
}

func (l *log) all() []*buildpb.Line {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.lines)
}

func (l *log) currentStep() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.step
}

// enter says what later lines belong to.
func (l *log) enter(step string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flush()
	l.step = step
}

func (l *log) note(level, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flush()
	l.lines = append(l.lines, l.line(level, fmt.Sprintf(format, args...)))
}

func (l *log) line(level, text string) *buildpb.Line {
	text = strings.ToValidUTF8(text[:min(len(text), maxLineBytes)], "?")
	return &buildpb.Line{UnixMs: time.Now().UnixMilli(), Level: level, Step: l.step, Text: text}
}

func (l *log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for rest := p; len(rest) > 0; {
		end := bytes.IndexAny(rest, "\r\n") // a progress bar goes back to the start of its line
		if room := maxLineBytes - len(l.partial); end < 0 || end > room {
			n := min(len(rest), room)
			l.partial = append(l.partial, rest[:n]...)
			rest = rest[n:]
			if len(rest) == 0 {
				break
			}
		} else {
			l.partial = append(l.partial, rest[:end]...)
			rest = rest[end+1:]
		}
		l.endLine()
	}
	return len(p), nil
}

func (l *log) endLine() {
	if len(l.partial) == 0 {
		return
	}
	line := l.line(levelInfo, string(l.partial))
	l.partial = l.partial[:0]
	l.outputBytes += lineBytes + len(line.Text)
	if l.outputBytes <= maxOutputBytes {
		l.lines = append(l.lines, line)
	} else {
		l.tail = append(l.tail[max(0, len(l.tail)+1-tailLines):], line)
	}
}

// flush adds the output that is not in the log yet. The caller holds mu.
func (l *log) flush() {
	l.endLine()
	if len(l.tail) > 0 {
		l.lines = append(l.lines, l.line(levelWarn, "The log is full, so only the end of this step's output follows"))
		l.lines = append(l.lines, l.tail...)
		l.tail = nil
	}
}

// logs keeps the logs of the builds that have ended last.
type logs struct{ dir string }

// keep stores one log for builds that have shared it.
func (s logs) keep(l *log, id string, others ...string) error {
	path := filepath.Join(s.dir, id)
	if err := stored.Write(path, &buildpb.Log{Format: buildpb.Format, Lines: l.all()}); err != nil {
		return err
	}
	var err error
	for _, other := range others {
		err = errors.Join(err, os.Link(path, filepath.Join(s.dir, other)))
	}
	return err
}

// prune removes the oldest.
func (s logs) prune() error {
	files, err := oldestFirst(s.dir)
	var count, bytes int64
	for _, file := range slices.Backward(files) {
		count++
		bytes += file.Size()
		if count > maxLogs || bytes > maxLogsBytes {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, file.Name())))
		}
	}
	return err
}

// read returns no lines for a log that is not there.
func (s logs) read(id string) ([]*buildpb.Line, error) {
	log := &buildpb.Log{}
	if err := stored.Read(filepath.Join(s.dir, id), log, buildpb.Format); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return log.Lines, nil
}
