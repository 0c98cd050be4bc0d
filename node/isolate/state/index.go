package state

import (
	"errors"
	"strings"

	"github.com/google/btree"

	"skerry.dev/skerry/proto/isolatestatepb"
)

// About what an entry, and each of its extents, take in a layer's first record.
const (
	entryOverhead  = 16
	extentOverhead = 16
)

// An extent says that length bytes of a value, from offset on, are at position in a layer.
type extent struct {
	offset, length int64
	layer          uint64
	position       int64
}

func (x extent) end() int64 { return x.offset + x.length }

// part returns what is between two offsets. Its length is not positive if that is nothing.
func (x extent) part(from, to int64) extent {
	from = max(from, x.offset)
	return extent{from, min(to, x.end()) - from, x.layer, x.position + from - x.offset}
}

func (x extent) message() *isolatestatepb.Extent {
	return &isolatestatepb.Extent{
		Offset: uint64(x.offset), Length: uint64(x.length), Layer: x.layer, Position: uint64(x.position),
	}
}

// An entry never changes, so a Reader may keep it.
type entry struct {
	key     string
	size    int64
	extents []extent // in order
}

func (e entry) storedBytes() (bytes int64) {
	for _, x := range e.extents {
		bytes += x.length
	}
	return bytes
}

// cost is about what the entry would take in a new layer.
func (e entry) cost() int64 {
	return e.storedBytes() + int64(entryOverhead+len(e.key)+extentOverhead*len(e.extents))
}

// patched returns the entry at that size, with newer laid over it.
func (e entry) patched(size int64, newer []extent) entry {
	extents := make([]extent, 0, len(e.extents)+len(newer))
	older := e.extents
	var done int64
	keepUpTo := func(limit int64) {
		for len(older) > 0 && older[0].offset < limit {
			extents = appendExtent(extents, older[0].part(done, limit))
			if older[0].end() > limit {
				return
			}
			older = older[1:]
		}
	}
	for _, x := range newer {
		keepUpTo(x.offset)
		extents = appendExtent(extents, x)
		done = x.end()
	}
	keepUpTo(size)
	return entry{e.key, size, extents}
}

// appendExtent joins x to the last one if it goes on from that, and leaves it out if it is empty.
func appendExtent(extents []extent, x extent) []extent {
	if x.length <= 0 {
		return extents
	}
	if len(extents) > 0 {
		last := &extents[len(extents)-1]
		if last.layer == x.layer && last.end() == x.offset && last.position+last.length == x.position {
			last.length += x.length
			return extents
		}
	}
	return append(extents, x)
}

// An index has every entry.
type index struct {
	tree *btree.BTreeG[entry]
	cost int64 // the sum of theirs
}

// spareNodes is shared, since a list for each index would be most of an idle isolate's memory.
var spareNodes = btree.NewFreeListG[entry](btree.DefaultFreeListSize)

func newIndex() index {
	return index{tree: btree.NewWithFreeListG(16, func(a, b entry) bool { return a.key < b.key }, spareNodes)}
}

func (x *index) get(key string) (entry, bool) { return x.tree.Get(entry{key: key}) }

func (x *index) ascend(prefix string, visit func(entry)) {
	x.tree.AscendGreaterOrEqual(entry{key: prefix}, func(e entry) bool {
		if !strings.HasPrefix(e.key, prefix) {
			return false
		}
		visit(e)
		return true
	})
}

func (x *index) storedBytes(prefix string) (bytes int64) {
	x.ascend(prefix, func(e entry) { bytes += e.storedBytes() })
	return bytes
}

// apply takes a record that has been checked, and whose contents start at dataAt in that layer.
func (x *index) apply(record *isolatestatepb.Record, layer uint64, dataAt int64) {
	for _, change := range record.Changes {
		e := entry{key: string(change.Key)}
		if old, found := x.tree.Delete(e); found {
			x.cost -= old.cost()
			if change.Kind == isolatestatepb.Change_KIND_PATCH {
				e = old
			}
		}
		if change.Kind == isolatestatepb.Change_KIND_DELETE {
			continue
		}
		newer := make([]extent, len(change.Extents))
		for i, given := range change.Extents {
			newer[i] = extent{int64(given.Offset), int64(given.Length), given.Layer, int64(given.Position)}
			if given.Layer == 0 {
				newer[i].layer = layer
				newer[i].position += dataAt
			}
		}
		e = e.patched(int64(change.Size), newer)
		x.tree.ReplaceOrInsert(e)
		x.cost += e.cost()
	}
}

var errBadExtent = errors.New("part of a value is out of order, or beyond its end")

// checkRecord checks all that does not depend on other layers.
func checkRecord(record *isolatestatepb.Record) error {
	for _, change := range record.Changes {
		if change.Size > MaxValueBytes {
			return errors.New("a value is too large")
		}
		var done uint64
		for _, x := range change.Extents {
			if x.Offset < done || !within(x.Offset, x.Length, change.Size) {
				return errBadExtent
			}
			if x.Layer == 0 && !within(x.Position, x.Length, record.DataBytes) {
				return errBadExtent
			}
			done = x.Offset + x.Length
		}
	}
	return nil
}

func within(start, length, size uint64) bool { return start <= size && length <= size-start }
