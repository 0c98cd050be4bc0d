package state

import (
	"cmp"
	"io"
	"maps"
	"os"
	"slices"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/proto/isolatestatepb"
)

const (
	// maxLayers bounds the links that a snapshot or a copy takes.
	maxLayers = 16
	// maxAppends bounds the records that a copy has to read.
	maxAppends = 4096
	// slackBytes is what the layers may have beyond twice the values.
	slackBytes = 4 << 20
)

// The caller of the methods here holds mu.

func (s *State) needsCompaction() bool {
	return s.appends >= maxAppends || s.layerBytes() > 2*s.index.cost+slackBytes
}

// compact leaves a failure for the next commit to try again.
func (s *State) compact() {
	if file, err := s.startLayer(); err == nil {
		file.Close()
		s.appends = 1
	}
}

// startLayer adds a layer, and removes the older ones whose contents it has taken over.
func (s *State) startLayer() (*os.File, error) {
	if err := s.readUnloaded(); err != nil {
		return nil, err
	}
	defer s.dropUnloaded()
	number := uint64(1)
	if len(s.layers) > 0 {
		number = s.newest().number + 1
	}
	kept := s.layersToKeep()
	record, moved := s.indexRecord("", kept)
	// It frees more than it takes, so it may use part of the reserve.
	if err := s.checkRoom(int64(record.DataBytes), diskspace.Disk.Floor); err != nil {
		return nil, err
	}
	l, file, err := createLayer(s.dir, number)
	if err != nil {
		return nil, err
	}
	headerBytes, err := writeRecord(file, record, s.copyOf(moved))
	if err != nil {
		file.Close()
		_ = os.Remove(l.path(s.dir)) // or Open does
		return nil, err
	}
	for _, old := range s.layers {
		if !slices.Contains(kept, old) {
			_ = os.Remove(old.path(s.dir)) // or the next layer after an Open does
		}
	}
	l.size = headerBytes + int64(record.DataBytes)
	s.layers = slices.Concat(kept, []layer{l})
	s.index = newIndex()
	s.index.apply(record, l.number, headerBytes)
	return file, nil
}

// layersToKeep returns those that are at least half in use. Of too many it drops the smaller half,
// so that the same bytes are not copied again for every new layer.
func (s *State) layersToKeep() []layer {
	used := map[uint64]int64{}
	s.index.ascend("", func(e entry) {
		for _, x := range e.extents {
			used[x.layer] += x.length
		}
	})
	maps.DeleteFunc(used, func(number uint64, bytes int64) bool {
		l, _ := findLayer(s.layers, number)
		return 2*bytes < l.size
	})
	if len(used) >= maxLayers {
		bySize := slices.SortedFunc(maps.Keys(used), func(a, b uint64) int { return cmp.Compare(used[a], used[b]) })
		for _, number := range bySize[:len(used)-maxLayers/2] {
			delete(used, number)
		}
	}
	return slices.DeleteFunc(slices.Clone(s.layers), func(l layer) bool { return used[l.number] == 0 })
}

// indexRecord returns a layer's first record, with the entries whose keys start with prefix. Its
// contents are the moved extents, which are all that are not in the kept layers.
func (s *State) indexRecord(prefix string, kept []layer) (record *isolatestatepb.Record, moved []extent) {
	record = &isolatestatepb.Record{Format: Format}
	s.index.ascend(prefix, func(e entry) {
		change := &isolatestatepb.Change{Kind: isolatestatepb.Change_KIND_PUT, Key: []byte(e.key), Size: uint64(e.size)}
		for _, x := range e.extents {
			if _, stays := findLayer(kept, x.layer); !stays {
				moved = append(moved, x)
				x.layer = 0
				x.position = int64(record.DataBytes)
				record.DataBytes += uint64(x.length)
			}
			change.Extents = append(change.Extents, x.message())
		}
		record.Changes = append(record.Changes, change)
	})
	return record, moved
}

// copyOf returns a function that writes the contents of some extents, one after the other.
func (s *State) copyOf(moved []extent) func(io.Writer) error {
	return func(w io.Writer) error {
		sources := layerFiles{}
		defer sources.close()
		if err := sources.open(s.dir, s.layers, moved); err != nil {
			return err
		}
		for _, x := range moved {
			if _, err := io.CopyN(w, io.NewSectionReader(sources[x.layer], x.position, x.length), x.length); err != nil {
				return err
			}
		}
		return nil
	}
}
