package quickjs

import (
	"math"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/proto/isolatepb"
)

// A slot implements engine.Slot.
type slot struct {
	engine *Engine
	in     *instance // nil before the first Load
}

// Load implements engine.Slot.
func (s *slot) Load(size int, fill func(state []byte) error) error {
	if size%wasmPageBytes != 0 || size < s.engine.leastStateBytes() || size > math.MaxInt32-stackBytes {
		return engineFailure("the saved state has a size that no memory has")
	}
	total := stackBytes + size
	// A WebAssembly memory cannot shrink.
	if s.in == nil || len(s.in.memory.bytes) > total {
		if err := s.instantiate(total); err != nil {
			return err
		}
	} else {
		clear(s.in.memory.bytes[:stackBytes])
	}
	s.grow(total)
	return fill(s.in.memory.bytes[stackBytes:])
}

func (s *slot) grow(total int) {
	s.in.memory.limit = uint64(total)
	s.in.main.Memory().Grow(uint32((total - len(s.in.memory.bytes)) / wasmPageBytes))
}

func (s *slot) instantiate(total int) error {
	var buffer *memory
	if s.in != nil && cap(s.in.memory.bytes) <= max(firstCapacity, 4*total) {
		buffer = s.in.memory
	} else {
		buffer = newMemory()
	}
	s.Close()
	in, err := newInstance(s.engine.runtime, s.engine.main, buffer)
	if err != nil {
		return err
	}
	s.in = in
	s.grow(total) // for the extensions' data
	for _, placed := range s.engine.placed {
		if _, err := in.link(placed); err != nil {
			return err
		}
	}
	return nil
}

// Run implements engine.Slot.
func (s *slot) Run(given *isolatepb.Turn, host engine.Host) (*isolatepb.Waiting, error) {
	t := &turn{engine: s.engine, in: s.in, host: host, memoryBytes: given.GetLimits().GetMemoryBytes()}
	s.in.turn = t
	defer func() { s.in.turn = nil }()
	return t.run(given.GetEvents())
}

// State implements engine.Slot.
func (s *slot) State() ([]byte, error) { return s.in.memory.bytes[stackBytes:], nil }

// Close implements engine.Slot.
func (s *slot) Close() {
	if s.in != nil {
		s.in.close()
		s.in = nil
	}
}
