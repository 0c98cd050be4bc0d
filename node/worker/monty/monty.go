// Package monty is the Python engine of isolates. It runs each turn in a process of Monty,
// an interpreter of a subset of Python that can save itself whenever its code waits for the host.
//
// Monty reaches nothing by itself. Files, variables, sleeps and tools all come to this package as calls.
package monty

import (
	"os/exec"
	"path/filepath"
	"time"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/montypb"
)

// protocol is the last version in which a file is written only by replacing it or adding to it,
// which is all that the node offers.
const protocol = 8

// An Engine implements engine.Engine.
type Engine struct{ pool *pool }

// Open finds Monty in the engines' folder. No process starts until a context runs.
func Open(dir string) (*Engine, error) {
	program, err := exec.LookPath(filepath.Join(dir, "monty"))
	if err != nil {
		return nil, err
	}
	return &Engine{pool: newPool(program)}, nil
}

// Version implements engine.Engine.
func (*Engine) Version() string { return "monty-1.7.0/1" }

// Fresh implements engine.Engine.
func (*Engine) Fresh() []byte { return nil }

// NewSlot implements engine.Engine.
func (e *Engine) NewSlot() (engine.Slot, error) { return &slot{pool: e.pool}, nil }

// A slot is a context's state. Its session is opened from that, unless its last process still has it.
type slot struct {
	pool    *pool
	process *process // from Run until State
	state   state
	// dump is Monty's part of the state, as of the last Load or State.
	dump []byte
	// isOpen says that the process has this context's session.
	isOpen bool
	// waitsAt is the event that the session's code waits at, if it is open.
	waitsAt *montypb.Event
}

func (s *slot) Load(size int, fill func([]byte) error) (err error) {
	saved := make([]byte, size)
	if err := fill(saved); err != nil {
		return err
	}
	s.isOpen, s.waitsAt = false, nil
	s.state, s.dump, err = decodeState(saved)
	return err
}

func (s *slot) Run(in *isolatepb.Turn, host engine.Host) (_ *isolatepb.Waiting, err error) {
	var isSame bool
	if s.process, isSame, err = s.pool.borrow(s); err != nil {
		return nil, err
	}
	s.isOpen = s.isOpen && isSame
	s.process.host, s.process.stoppedAt = host, time.Time{}
	defer func() { s.process.host = nil }()
	s.process.memoryBytes = in.GetLimits().GetMemoryBytes()
	t := &turn{slot: s, host: host, output: output{host: host}}
	return t.run(in.GetEvents())
}

func (s *slot) State() (_ []byte, err error) {
	if s.isOpen {
		if s.dump, err = s.process.dump(); err != nil {
			return nil, err
		}
	}
	saved, err := s.state.encode(s.dump)
	if err != nil {
		return nil, err
	}
	s.dump = saved[:len(s.dump)] // so that it is kept only once
	s.pool.giveBack(s.process, s)
	s.process = nil
	return saved, nil
}

// Close also ends the process that has the slot's session, which may be large.
func (s *slot) Close() {
	if s.process == nil {
		s.process = s.pool.take(func(i idleProcess) bool { return i.last == s })
	}
	if s.process != nil {
		s.pool.discard(s.process)
	}
	s.process, s.isOpen = nil, false
}
