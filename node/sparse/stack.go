package sparse

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A Stack reads layers as the one file that they make.
type Stack struct {
	layers []*os.File
	size   int64
}

// Open opens the layers at the given paths, the lowest first.
func Open(paths []string) (*Stack, error) {
	s := &Stack{}
	for _, path := range paths {
		layer, err := os.Open(path)
		if err != nil {
			s.Close()
			return nil, err
		}
		s.layers = append(s.layers, layer)
		info, err := layer.Stat()
		if err != nil {
			s.Close()
			return nil, err
		}
		s.size = info.Size()
	}
	return s, nil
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
	next := s.size
	for _, layer := range s.layers {
		start, err := layer.Seek(offset, unix.SEEK_DATA)
		if err == nil {
			next = min(next, start)
		} else if !errors.Is(err, unix.ENXIO) {
			return 0, err
		}
	}
	return next, nil
}

// Read fills p with what the layers hold at offset.
func (s *Stack) Read(p []byte, offset int64) error {
	if len(s.layers) == 1 { // finding a dense file's next hole is slow
		_, err := s.layers[0].ReadAt(p, offset)
		return err
	}
	clear(p)
	limit := offset + int64(len(p))
	for _, layer := range s.layers {
		for end := offset; end < limit; {
			start, err := layer.Seek(end, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) || err == nil && start >= limit {
				break
			} else if err != nil {
				return err
			}
			if end, err = layer.Seek(start, unix.SEEK_HOLE); err != nil {
				return err
			}
			if _, err := layer.ReadAt(p[start-offset:min(end, limit)-offset], start); err != nil {
				return err
			}
		}
	}
	return nil
}
