package sim

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// shownEvents is how much of a sandbox's history a violation shows.
	shownEvents = 150
	// faultsAhead is how long before the first of those the faults are shown from.
	faultsAhead = 20 * time.Second
	lineLength  = 330
)

// A history is all that has happened in one run. It is safe for concurrent use.
type history struct {
	began time.Time

	mu         sync.Mutex
	events     []event
	counts     Counts
	violations []Violation
}

type event struct {
	at time.Duration
	// about has the IDs of the sandboxes concerned somewhere in it. It is nil for a fault.
	about []byte
	// describe is put off, since few events are ever shown.
	describe func() string
}

// Counts say how often each thing has happened.
type Counts map[string]int

// Add adds the other's.
func (c Counts) Add(other Counts) {
	for name, n := range other {
		c[name] += n
	}
}

func (c Counts) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(c)) {
		fmt.Fprintf(&text, "%9d  %s\n", c[name], name)
	}
	return text.String()
}

func (h *history) count(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.counts[name]++
}

func (h *history) counted(name string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.counts[name]
}

func (h *history) add(about []byte, describe func() string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, event{time.Since(h.began), about, describe})
}

// note records something about a sandbox. The arguments must not change afterwards.
func (h *history) note(sandbox, format string, args ...any) {
	h.add([]byte(" "+sandbox), func() string { return fmt.Sprintf(format, args...) })
}

func (h *history) noteFault(format string, args ...any) {
	h.add(nil, func() string { return "*** " + fmt.Sprintf(format, args...) })
}

// broke records a violation, unless the sandbox has one already.
func (h *history) broke(promise Promise, sandbox, format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if slices.ContainsFunc(h.violations, func(v Violation) bool { return v.Sandbox == sandbox }) {
		return
	}
	detail := fmt.Sprintf("at %.3f s, %s %s", time.Since(h.began).Seconds(), sandbox, fmt.Sprintf(format, args...))
	h.violations = append(h.violations, Violation{promise, sandbox, detail, h.of(sandbox)})
}

func (h *history) isBroken() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.violations) > 0
}

// of returns a sandbox's latest events, and the faults around them. The caller holds mu.
func (h *history) of(sandbox string) string {
	var lines []string
	own, oldest := 0, time.Since(h.began)
	for _, e := range slices.Backward(h.events) {
		isOwn := sandbox != "" && own < shownEvents && bytes.Contains(e.about, []byte(sandbox))
		if isOwn {
			own++
			oldest = e.at
		}
		if isOwn || e.about == nil {
			text := strings.ReplaceAll(e.describe(), "\n", " ")
			if sandbox != "" {
				text = strings.ReplaceAll(text, sandbox, "ID")
			}
			lines = append(lines, fmt.Sprintf("%9.3f  %.*s", e.at.Seconds(), lineLength, text))
		}
		if own == shownEvents && e.at < oldest-faultsAhead {
			break
		}
	}
	slices.Reverse(lines)
	return strings.Join(lines, "\n")
}
