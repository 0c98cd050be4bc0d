package node

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
)

const (
	watermarkFile = "watermark"
	// watermarkEvery is how often it is stored while it rises.
	watermarkEvery = time.Second
)

// A watermark says how far the region's record has come, as far as this node has seen. A
// scheduler whose record is behind it has been started from an old copy.
type watermark struct {
	path  string
	value atomic.Int64

	mu      sync.Mutex // held while it is stored
	written int64
}

func openWatermark(dir string) (*watermark, error) {
	w := &watermark{path: filepath.Join(dir, watermarkFile)}
	last := &nodepb.Watermark{}
	if err := stored.Read(w.path, last, nodepb.Format); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	w.value.Store(last.Value)
	w.written = last.Value
	return w, nil
}

func (w *watermark) raise(to int64) {
	for {
		old := w.value.Load()
		if to <= old || w.value.CompareAndSwap(old, to) {
			return
		}
	}
}

// forget is for a node that joins another store, and so another record.
func (w *watermark) forget() error {
	w.value.Store(0)
	return w.store()
}

func (w *watermark) store() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	value := w.value.Load()
	if value == w.written {
		return nil
	}
	if err := stored.Write(w.path, &nodepb.Watermark{Format: nodepb.Format, Value: value}); err != nil {
		return err
	}
	w.written = value
	return nil
}

// run stores it until ctx ends, and once more then.
func (w *watermark) run(ctx context.Context, logger *slog.Logger) {
	wasFailing := false
	for {
		isRunning := sleep(ctx, watermarkEvery)
		err := w.store()
		if err != nil && !wasFailing {
			logger.Error("storing the record's watermark", "error", err)
		}
		wasFailing = err != nil
		if !isRunning {
			return
		}
	}
}
