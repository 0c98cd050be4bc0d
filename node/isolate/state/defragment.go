package state

import "skerry.dev/skerry/proto/isolatestatepb"

// Many small writes cut a value into many extents, each of which takes memory, and time in every commit.
// A seam is where one ends and the next begins, with no hole between them. A value with too many is
// written again, but only in the windows that have the most, so that snapshots go on sharing the rest.
const (
	windowBytes    = 64 << 10
	maxWindowSeams = 6
)

// maxSeams is about twice what defragment may leave, so that it is seldom needed.
func maxSeams(size int64) int { return 2048 + int(size/windowBytes)*2*(maxWindowSeams+2) }

func countSeams(extents []extent) (seams int) {
	for i := 1; i < len(extents); i++ {
		if extents[i-1].end() == extents[i].offset {
			seams++
		}
	}
	return seams
}

// defragment leaves a failure for the value's next commit to try again. The caller holds mu.
func (s *State) defragment(key string) {
	e, _ := s.index.get(key)
	if s.appends == 0 || len(e.extents) <= maxSeams(e.size) || countSeams(e.extents) <= maxSeams(e.size) {
		return
	}
	moved := crowded(e.extents)
	change := &isolatestatepb.Change{Kind: isolatestatepb.Change_KIND_PATCH, Key: []byte(key), Size: uint64(e.size)}
	record := &isolatestatepb.Record{Format: Format, Changes: []*isolatestatepb.Change{change}}
	var joined []extent
	for _, x := range moved {
		joined = appendExtent(joined, extent{offset: x.offset, length: x.length, position: int64(record.DataBytes)})
		record.DataBytes += uint64(x.length)
	}
	for _, x := range joined {
		change.Extents = append(change.Extents, x.message())
	}
	if file, err := s.openForAppend(); err == nil {
		_ = s.append(file, record, s.copyOf(moved))
	}
}

// crowded returns the extents that start in a window with too many seams, up to that window's end.
func crowded(extents []extent) (moved []extent) {
	for len(extents) > 0 {
		end := (extents[0].offset/windowBytes + 1) * windowBytes
		n := 1
		for n < len(extents) && extents[n].offset < end {
			n++
		}
		if countSeams(extents[:n]) > maxWindowSeams {
			moved = append(append(moved, extents[:n-1]...), extents[n-1].part(0, end))
		}
		extents = extents[n:]
	}
	return moved
}
