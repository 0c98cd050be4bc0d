package storage

import (
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/timelinepb"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// A snapshot's ID is on record, or pinned, before a node writes any of it, and it never comes
// back once it is neither. So whatever the store is seen to have, and is then found to be neither,
// can be discarded however late. That is true only of a record that has not gone back in time,
// which the Collector checks first.

const (
	// A collection costs some dozens of requests, so checkpoints that have been replaced wait
	// for one until they reach any of these.
	replacedFor      = 15 * time.Minute
	maxReplaced      = maxDiscards / 2
	maxReplacedBytes = 1 << 30
)

// Pins knows which snapshots and images calls are using, and when there may be garbage. It is
// safe for concurrent use.
type Pins struct {
	record  *state.Store
	garbage term.Signal

	mu     sync.Mutex
	pinned map[string]int
	// These are of the checkpoints that have been replaced since the last collection began.
	replaced      int
	replacedBytes int64
	overdue       *time.Timer // nil while there are none
}

func newPins(record *state.Store) *Pins {
	p := &Pins{record: record, garbage: term.NewSignal(), pinned: map[string]int{}}
	p.NoteGarbage() // the last leader may have left some
	return p
}

// A Pin keeps one snapshot or image in the store until it is released.
type Pin struct {
	pins       *Pins
	snapshotID string
	ids        []string // that and any others, of which some may be empty
	stored     atomic.Bool
}

// PinNew is for a snapshot that a node is about to make. It may have an image.
func (p *Pins) PinNew(id string, image *directorypb.Image) *Pin {
	pin := p.pin(id, image.GetId())
	pin.SetStored(true)
	return pin
}

// PinStored keeps a snapshot that is on record, even if it is deleted meanwhile. It reports false
// if that has happened already, or saved is nil.
func (p *Pins) PinStored(saved *nodepb.Saved) (_ *Pin, ok bool) {
	if saved == nil {
		return nil, false
	}
	pin := p.PinNew(saved.Id, saved.Spec.GetImage())
	if !p.record.Uses(saved.Id) {
		pin.Release()
		return nil, false
	}
	return pin, true
}

// PinImage takes nil too.
func (p *Pins) PinImage(image *directorypb.Image) *Pin { return p.pin("", image.GetId()) }

// PinTimeline keeps all steps and checkpoints of a timeline's logs. It takes nil too.
func (p *Pins) PinTimeline(t *timelinepb.Timeline) *Pin {
	var ids []string
	for _, log := range t.GetLogs() {
		ids = append(ids, timelinepb.LogID(log.Key, 0))
	}
	return p.pin("", ids...)
}

// PinReceived is PinNew, for a snapshot from another region that brings steps for a log.
func (p *Pins) PinReceived(id string, image *directorypb.Image, logKey string) *Pin {
	pin := p.pin(id, image.GetId(), timelinepb.LogID(logKey, 0))
	pin.SetStored(true)
	return pin
}

func (p *Pins) pin(snapshotID string, others ...string) *Pin {
	pin := &Pin{pins: p, snapshotID: snapshotID, ids: append(others, snapshotID)}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range pin.ids {
		p.pinned[id]++
	}
	return pin
}

// SetStored says whether any of a new snapshot may have reached the store.
func (pin *Pin) SetStored(stored bool) { pin.stored.Store(stored) }

// Release must be called once.
func (pin *Pin) Release() {
	p := pin.pins
	p.mu.Lock()
	for _, id := range pin.ids {
		p.pinned[id]--
		if p.pinned[id] == 0 {
			delete(p.pinned, id)
		}
	}
	p.mu.Unlock()
	if pin.stored.Load() && !p.record.Uses(pin.snapshotID) {
		p.NoteGarbage()
	}
}

// whileUnchanged calls fn, during which nothing is pinned or released. What a call uses passes
// between a pin and the record, so the two have to be read in one such step.
func (p *Pins) whileUnchanged(fn func(isPinned func(id string) bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fn(func(id string) bool {
		key := timelinepb.KeyIn(id)
		return p.pinned[id] > 0 || key != "" && p.pinned[timelinepb.LogID(key, 0)] > 0
	})
}

// NoteGarbage says that the store may have something that is no longer needed.
func (p *Pins) NoteGarbage() { p.garbage.Send() }

// NoteCheckpoint is NoteGarbage, for a checkpoint that has replaced another. What it has added
// to the store stands for what the other leaves.
func (p *Pins) NoteCheckpoint(saved *nodepb.Saved) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.replaced++
	p.replacedBytes += saved.GetAddedBytes()
	if p.overdue == nil {
		p.overdue = time.AfterFunc(replacedFor, p.NoteGarbage)
	}
	if p.replaced >= maxReplaced || p.replacedBytes >= maxReplacedBytes {
		p.NoteGarbage()
	}
}

func (p *Pins) beginCollection() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.overdue != nil {
		p.overdue.Stop()
	}
	p.replaced, p.replacedBytes, p.overdue = 0, 0, nil
}
