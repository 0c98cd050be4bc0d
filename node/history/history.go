// Package history is what a node remembers of a sandbox: its measurements, and a log of
// what it did. Reading it never touches the sandbox. It is kept in memory only.
package history

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"skerry.dev/skerry/proto/api"
)

const (
	maxSamples = 720 // an hour's
	maxEntries = 500
)

// A History is safe for concurrent use.
type History struct {
	mu      sync.Mutex
	samples []sample
	entries []entry
	// measure, if not nil, sees to it that the copy that runs has been measured.
	measure func()
}

// An entry is smaller than an api.LogEntry.
type entry struct {
	unixMs         int64
	level, message string
	fields         []string // names and values, in turn
}

// Log adds an entry, and drops the oldest if there are too many. fields are names
// and values, in turn.
func (h *History) Log(level, message string, fields ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	e := entry{time.Now().UnixMilli(), level, message, fields}
	if n := len(h.entries); n > 0 {
		e.unixMs = max(e.unixMs, h.entries[n-1].unixMs+1)
	}
	if len(h.entries) == maxEntries {
		h.entries = slices.Delete(h.entries, 0, 1)
	}
	h.entries = append(h.entries, e)
}

// Entries returns the log, oldest first.
func (h *History) Entries() []api.LogEntry {
	h.mu.Lock()
	defer h.mu.Unlock()
	entries := make([]api.LogEntry, len(h.entries))
	for i, e := range h.entries {
		entries[i] = api.LogEntry{
			Timestamp: time.UnixMilli(e.unixMs).UTC(),
			Level:     e.level,
			Message:   e.message,
			Fields:    map[string]string{},
		}
		for pair := range slices.Chunk(e.fields, 2) {
			entries[i].Fields[pair[0]] = pair[1]
		}
	}
	return entries
}

func millisSince(t time.Time) string { return strconv.FormatInt(time.Since(t).Milliseconds(), 10) }

// add makes room by dropping every other sample of the older half, so that the past
// grows coarser instead of being cut off.
func (h *History) add(s sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.addLocked(s)
}

func (h *History) addLocked(s sample) {
	if len(h.samples) == maxSamples {
		for i := range maxSamples / 4 {
			h.samples[i] = h.samples[2*i]
		}
		h.samples = slices.Delete(h.samples, maxSamples/4, maxSamples/2)
	}
	h.samples = append(h.samples, s)
}

// Metrics returns the measurements, oldest first. A running sandbox has at least one.
func (h *History) Metrics() []api.Metric {
	h.mu.Lock()
	measure := h.measure
	h.mu.Unlock()
	if measure != nil {
		measure()
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	samples := expand(h.samples)
	metrics := make([]api.Metric, len(samples))
	for i, s := range samples {
		metrics[i] = api.Metric{
			Timestamp: time.Unix(s.unix, 0).UTC(), TimestampUnix: s.unix, CPUCount: s.size.CPUs, CPUUsedPct: s.cpuPct,
			MemUsed: s.Memory, MemTotal: s.size.Memory, MemCache: s.Cache, DiskUsed: s.Disk, DiskTotal: s.size.Disk,
		}
	}
	return metrics
}
