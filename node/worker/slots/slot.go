package slots

import (
	"bytes"
	"errors"
	"hash/maphash"
	"sync"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/proto/isolatepb"
)

const (
	pageBytes = isolatepb.PageBytes
	// Beyond the fresh state, pages are sent in groups. Otherwise a large heap could come to be in so many
	// pieces that the node's list of them would be large too.
	groupPages = 16
)

var (
	zeroPage [pageBytes]byte
	seed     = maphash.MakeSeed()
)

// batches spares each turn the page faults of a new buffer, which are slow under gVisor.
var batches = sync.Pool{New: func() any { return &isolatepb.Pages{} }}

func empty(batch *isolatepb.Pages) {
	batch.Numbers = batch.Numbers[:0]
	batch.Data = batch.Data[:0]
}

// A digest stands for the saved contents of a page, of which a copy would double a context's memory.
type digest uint64

// asFresh is the digest of a page that has never been saved.
const asFresh digest = 0

func digestOf(page []byte) digest { return digest(max(1, maphash.Bytes(seed, page))) }

// A Slot is an engine's slot, which knows what the node has saved of the context in it.
type Slot struct {
	inner engine.Slot
	fresh []byte
	saved []digest // by page
}

// Load replaces the context with a saved one of size bytes, or with a fresh one if that is zero.
// read passes the saved pages to its argument.
func (s *Slot) Load(size int, read func(put func(*isolatepb.Pages) error) error) error {
	if size == 0 {
		size = len(s.fresh)
	}
	s.saved = s.saved[:0]
	s.resize(size)
	return s.inner.Load(size, func(state []byte) error {
		clear(state[copy(state, s.fresh):])
		return read(func(pages *isolatepb.Pages) error { return s.put(state, pages) })
	})
}

func (s *Slot) put(state []byte, pages *isolatepb.Pages) error {
	if len(pages.Data) != len(pages.Numbers)*pageBytes {
		return errors.New("the saved state has a page of the wrong size")
	}
	for i, number := range pages.Numbers {
		if int(number) >= len(s.saved) {
			return errors.New("the saved state has a page beyond its end")
		}
		copy(state[int(number)*pageBytes:], pages.Page(i))
		s.saved[number] = digestOf(pages.Page(i))
	}
	return nil
}

// resize forgets the pages beyond size, as the node does.
func (s *Slot) resize(size int) {
	count := (size + pageBytes - 1) / pageBytes
	s.saved = s.saved[:min(count, len(s.saved))]
	s.saved = append(s.saved, make([]digest, count-len(s.saved))...)
}

// Run is as in engine.Slot.
func (s *Slot) Run(turn *isolatepb.Turn, host engine.Host) (*isolatepb.Waiting, error) {
	return s.inner.Run(turn, host)
}

// Save gives send the pages that have changed since the last Load or Save, or all of them, and
// returns the state's size. send must keep nothing.
func (s *Slot) Save(limits *isolatepb.Limits, all bool, send func(*isolatepb.Pages) error) (int, error) {
	state, err := s.inner.State()
	if err != nil {
		return 0, err
	}
	if int64(len(state)) > isolatepb.MaxStateBytes(limits.GetMemoryBytes()) {
		return 0, &engine.Crash{Name: "MemoryError", Message: "the context has grown too large to be saved"}
	}
	s.resize(len(state))
	batch := batches.Get().(*isolatepb.Pages)
	defer batches.Put(batch)
	empty(batch)
	for first := 0; first < len(s.saved); first += groupPages {
		count := min(groupPages, len(s.saved)-first)
		changed := s.updateGroup(state, first, count)
		if changed == 0 && !all {
			continue
		}
		if len(batch.Numbers)+count > isolatepb.MaxPages {
			if err := send(batch); err != nil {
				return 0, err
			}
			empty(batch)
		}
		isWhole := all || first*pageBytes >= len(s.fresh)
		for i := range count {
			if isWhole || changed&(1<<i) != 0 {
				batch.Numbers = append(batch.Numbers, uint32(first+i))
				batch.Data = append(batch.Data, pageOf(state, first+i)...)
			}
		}
	}
	if len(batch.Numbers) == 0 {
		return len(state), nil
	}
	return len(state), send(batch)
}

// updateGroup notes some pages as saved, and returns a bit for each that has changed.
func (s *Slot) updateGroup(state []byte, first, count int) (changed uint32) {
	from, to := first*pageBytes, (first+groupPages)*pageBytes
	if to <= min(len(state), len(s.fresh)) && [groupPages]digest(s.saved[first:]) == [groupPages]digest{} &&
		bytes.Equal(state[from:to], s.fresh[from:to]) {
		return 0 // most are so, and this is quicker
	}
	for i := range count {
		if s.update(first+i, pageOf(state, first+i)) {
			changed |= 1 << i
		}
	}
	return changed
}

// update notes a page as saved, and reports whether it has changed.
func (s *Slot) update(number int, page []byte) bool {
	before := s.saved[number]
	if before == asFresh && bytes.Equal(page, pageOf(s.fresh, number)) {
		return false
	}
	s.saved[number] = digestOf(page)
	return s.saved[number] != before
}

// pageOf returns a whole page, with zeros where the state has ended.
func pageOf(state []byte, number int) []byte {
	rest := state[min(number*pageBytes, len(state)):]
	switch {
	case len(rest) >= pageBytes:
		return rest[:pageBytes]
	case len(rest) == 0:
		return zeroPage[:]
	}
	page := make([]byte, pageBytes)
	copy(page, rest)
	return page
}

// Close frees a slot that is not to go back to its cache.
func (s *Slot) Close() { s.inner.Close() }

func (s *Slot) bytes() int { return len(s.saved) * pageBytes }
