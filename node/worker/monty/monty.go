// Package monty is the Python engine of isolates. It runs each loaded context in a process of Monty,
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
type Engine struct{ program string }

// Open finds Monty in the engines' folder. No process starts until a context runs.
func Open(dir string) (*Engine, error) {
	program, err := exec.LookPath(filepath.Join(dir, "monty"))
	if err != nil {
		return nil, err
	}
	return &Engine{program: program}, nil
}

// Version implements engine.Engine.
func (*Engine) Version() string { return "monty-1.7.0/1" }

// Fresh implements engine.Engine.
func (*Engine) Fresh() []byte { return nil }

// NewSlot implements engine.Engine.
func (e *Engine) NewSlot() (engine.Slot, error) { return &slot{program: e.program}, nil }

// A slot is one process, whose session is opened from the context's dump when a turn needs it.
type slot struct {
	program string
	process *process // nil until the first turn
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
	// A process may have been killed while it was idle, which loses nothing.
	if s.process == nil || s.process.hasExited() {
		s.Close()
		if s.process, err = startProcess(s.program); err != nil {
			return nil, err
		}
	}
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
	return saved, nil
}

func (s *slot) Close() {
	if s.process != nil {
		s.process.close()
	}
	s.process, s.isOpen = nil, false
}
