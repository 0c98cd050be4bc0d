package monitor

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	"skerry.dev/skerry/region/telemetry"
)

const (
	// batchWait is how long the line of a request that went well may wait for others.
	batchWait     = 100 * time.Millisecond
	maxBatchBytes = 64 << 10
)

func newLogger(lines *batchWriter, format string, level slog.Level) (*slog.Logger, error) {
	options := &slog.HandlerOptions{Level: level}
	switch strings.ToLower(format) {
	case "", "text":
		return slog.New(logHandler{slog.NewTextHandler(lines, options), lines}), nil
	case "json":
		return slog.New(logHandler{slog.NewJSONHandler(lines, options), lines}), nil
	}
	return nil, fmt.Errorf("--log-format is text or json, not %.20q", format)
}

// A logHandler redacts each line, and writes it at once unless it is a routine request's.
type logHandler struct {
	slog.Handler
	lines *batchWriter
}

func (h logHandler) Handle(ctx context.Context, r slog.Record) error {
	err := h.Handler.Handle(ctx, redactRecord(r))
	if r.Level > slog.LevelInfo || telemetry.RequestID(ctx) == "" {
		h.lines.flush()
	}
	return err
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for i := range attrs {
		attrs[i], _ = redact(attrs[i])
	}
	return logHandler{h.Handler.WithAttrs(attrs), h.lines}
}

func (h logHandler) WithGroup(name string) slog.Handler {
	return logHandler{h.Handler.WithGroup(name), h.lines}
}

// redactRecord copies a record only if it has to.
func redactRecord(r slog.Record) slog.Record {
	r.Message = telemetry.Redact(r.Message)
	changed := false
	r.Attrs(func(a slog.Attr) bool {
		_, changed = redact(a)
		return !changed
	})
	if !changed {
		return r
	}
	copied := slog.NewRecord(r.Time, r.Level, r.Message, r.PC)
	r.Attrs(func(a slog.Attr) bool {
		a, _ = redact(a)
		copied.AddAttrs(a)
		return true
	})
	return copied
}

func redact(a slog.Attr) (_ slog.Attr, changed bool) {
	if kind := a.Value.Kind(); kind == slog.KindString || kind == slog.KindAny {
		text := a.Value.String()
		if redacted := telemetry.Redact(text); redacted != text {
			return slog.String(a.Key, redacted), true
		}
	}
	return a, false
}

// A batchWriter keeps a system call, and the wake-up of whoever reads the log, off the
// path of a request.
type batchWriter struct {
	out io.Writer

	writing sync.Mutex // held, ahead of mu, while a batch leaves
	spare   []byte

	mu      sync.Mutex
	waiting []byte
}

func (w *batchWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	if len(w.waiting) == 0 {
		time.AfterFunc(batchWait, w.flush)
	}
	w.waiting = append(w.waiting, line...)
	full := len(w.waiting) >= maxBatchBytes
	w.mu.Unlock()
	if full {
		w.flush()
	}
	return len(line), nil
}

func (w *batchWriter) flush() {
	w.writing.Lock()
	defer w.writing.Unlock()
	w.mu.Lock()
	batch := w.waiting
	w.waiting = w.spare
	w.mu.Unlock()
	if len(batch) > 0 {
		_, _ = w.out.Write(batch) // there is nowhere to report it
	}
	w.spare = batch[:0]
}
