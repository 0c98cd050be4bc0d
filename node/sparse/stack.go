package sparse

import (
	"os"
	"sort"
)

// A Stack reads layers as the one file that they make. It is safe for concurrent use.
type Stack struct {
	layers  []*os.File
	extents []extent // in order, each from the highest layer that has data there
	size    int64
}

// An extent is a range of one layer that has no hole.
type extent struct {
	start, end int64
	layer      int
}

// Open opens the layers at the given paths, the lowest first.
func Open(paths []string) (*Stack, error) {
	s := &Stack{}
	for _, path := range paths {
		err := s.push(path)
		if err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

func (s *Stack) push(path string) error {
	layer, err := os.Open(path)
	if err != nil {
		return err
	}
	s.layers = append(s.layers, layer)
	info, err := layer.Stat()
	if err != nil {
		return err
	}
	var upper []extent
	err = Extents(layer, func(start, end int64) error {
		upper = append(upper, extent{start, end, len(s.layers) - 1})
		return nil
	})
	s.size = info.Size()
	s.extents = cover(s.extents, upper, s.size)
	return err
}

// cover returns upper, and the parts of lower that show through its holes, up to size.
func cover(lower, upper []extent, size int64) []extent {
	var all []extent
	var holeStart int64
	for _, e := range upper {
		all = appendRange(all, lower, holeStart, e.start)
		all = append(all, e)
		holeStart = e.end
	}
	return appendRange(all, lower, holeStart, size)
}

// appendRange appends the parts of from that lie between start and end.
func appendRange(to, from []extent, start, end int64) []extent {
	for _, e := range endingAfter(from, start) {
		e.start = max(e.start, start)
		e.end = min(e.end, end)
		if e.start >= e.end {
			break
		}
		to = append(to, e)
	}
	return to
}

func endingAfter(all []extent, offset int64) []extent {
	first := sort.Search(len(all), func(i int) bool { return all[i].end > offset })
	return all[first:]
}

// Close closes the layers.
func (s *Stack) Close() {
	for _, layer := range s.layers {
		layer.Close()
	}
}

// Size is that of the top layer.
func (s *Stack) Size() int64 { return s.size }

// NextData returns the first offset from there on at which some layer has data, or Size.
func (s *Stack) NextData(offset int64) (int64, error) {
	rest := endingAfter(s.extents, offset)
	if len(rest) == 0 {
		return s.size, nil
	}
	return max(offset, rest[0].start), nil
}

// Read fills p with what the layers have at offset.
func (s *Stack) Read(p []byte, offset int64) error {
	clear(p)
	for _, e := range appendRange(nil, s.extents, offset, offset+int64(len(p))) {
		_, err := s.layers[e.layer].ReadAt(p[e.start-offset:e.end-offset], e.start)
		if err != nil {
			return err
		}
	}
	return nil
}
