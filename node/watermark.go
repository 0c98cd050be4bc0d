package node

import (
	"errors"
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
	w, kept := &watermark{path: filepath.Join(dir, watermarkFile)}, &nodepb.Watermark{}
	if err := stored.Read(w.path, kept, nodepb.Format); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	w.value.Store(kept.Value)
	w.written = kept.Value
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

// keepWatermark stores it until the agent stops, and once more then.
func (a *agent) keepWatermark() {
	for running, failing := true, false; running; {
		running = a.sleep(watermarkEvery)
		err := a.watermark.store()
		if err != nil && !failing {
			a.cfg.Logger.Error("storing the record's watermark", "error", err)
		}
		failing = err != nil
	}
}

// completeReport adds what is not about capacity. The caller holds mu.
func (a *agent) completeReport(report *nodepb.Report) {
	report.Watermark, report.HasLabels = a.watermark.value.Load(), true
	report.ShuttingDown = a.shutdown.hasBegun()
}
