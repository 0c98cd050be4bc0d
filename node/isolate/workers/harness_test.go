package workers_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/node/isolate/workers/workerstest"
	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/proto/isolatepb"
)

// A toy is an engine whose cells are commands on its state, with semicolons between them.
type toy struct {
	ended   <-chan struct{} // the test's
	signals chan struct{}
}

func (toy) Version() string                 { return "toy-1" }
func (toy) Fresh() []byte                   { return bytes.Repeat([]byte("."), 12288) }
func (e toy) NewSlot() (engine.Slot, error) { return &toySlot{toy: e}, nil }

type toySlot struct {
	toy
	state  []byte
	copies int
}

// Load leaves the last context's bytes for fill to cover, as an engine that reuses its memory does.
func (s *toySlot) Load(size int, fill func([]byte) error) error {
	if size > cap(s.state) {
		s.state = make([]byte, size)
	}
	s.state = s.state[:size]
	s.copies = 0
	return fill(s.state)
}

func (s *toySlot) State() ([]byte, error) { return s.state, nil }
func (s *toySlot) Close()                 {}

func (s *toySlot) Run(turn *isolatepb.Turn, host engine.Host) (*isolatepb.Waiting, error) {
	for _, event := range turn.Events {
		if event.GetNewCopy() != nil {
			s.copies++
		}
		for command := range strings.SplitSeq(event.GetCell().GetCode(), ";") {
			if err := s.do(command, host); err != nil {
				return nil, err
			}
		}
	}
	return &isolatepb.Waiting{}, nil
}

func (s *toySlot) do(command string, host engine.Host) error {
	var verb, text string
	var n int
	_, _ = fmt.Sscan(command, &verb, &n, &text) // most have fewer arguments
	show := func(data []byte) error {
		return host.Emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Stdout{Stdout: data}})
	}
	switch verb {
	case "set":
		copy(s.state[n:], text)
	case "fill":
		copy(s.state, bytes.Repeat([]byte(text), n))
	case "get":
		return show(s.state[n : n+1])
	case "size":
		s.state = append(s.state[:min(n, len(s.state))], make([]byte, max(0, n-len(s.state)))...)
	case "copies":
		return show(fmt.Append(nil, s.copies))
	case "file":
		answer := host.File(&isolatepb.FileRequest{Op: isolatepb.FileRequest_Op(n)})
		if text == "show" {
			return show(answer.Data)
		}
	case "read", "write", "append", "mkdir", "remove":
		return show(useFiles(verb, n, text, host.File))
	case "signal":
		s.signals <- struct{}{}
	case "flood":
		for host.Check() == isolatepb.Stop_STOP_NONE && n > 0 {
			n--
			if err := show(make([]byte, 64<<10)); err != nil {
				return err
			}
		}
	case "zeros":
		return show(make([]byte, n))
	case "spin":
		for host.Check() == isolatepb.Stop_STOP_NONE {
			select {
			case <-time.After(time.Millisecond):
			case <-s.ended:
				return errors.New("the test has ended")
			}
		}
	case "hang":
		<-s.ended
	case "crash":
		return &engine.Crash{Name: "MemoryError", Message: "too much \xff"}
	}
	return nil
}

type rig struct {
	*testing.T
	pool     *workers.Pool
	machines *workerstest.Machines
	signals  chan struct{} // from the command "signal"
}

func newRig(t *testing.T, bounds workers.Bounds) rig {
	t.Parallel()
	signals := make(chan struct{})
	engines := workerstest.Engines{isolatepb.Engine_ENGINE_QUICKJS: toy{t.Context().Done(), signals}}
	pool, machines := workerstest.NewPool(t, engines, bounds)
	return rig{t, pool, machines, signals}
}

func (r rig) context(tenant string) *workers.Context {
	return r.pool.NewContext(workers.Spec{Tenant: tenant, Image: "new", Engine: isolatepb.Engine_ENGINE_QUICKJS})
}

func (r rig) isolate(tenant string) *workerstest.Isolate {
	return &workerstest.Isolate{Context: r.context(tenant)}
}

func cell(code string) *isolatepb.Turn { return limited(code, time.Hour) }

func limited(code string, limit time.Duration) *isolatepb.Turn {
	return &isolatepb.Turn{
		Events: []*isolatepb.Event{{Kind: &isolatepb.Event_Cell{Cell: &isolatepb.Cell{Code: code}}}},
		Limits: &isolatepb.Limits{RunNanos: int64(limit), MemoryBytes: 16 << 20},
	}
}

// want runs a cell, and checks what it prints.
func (r rig) want(i *workerstest.Isolate, code, want string) {
	r.Helper()
	if _, err := i.Run(r.Context(), cell(code)); err != nil || i.Text() != want {
		r.Fatalf("%q gives %q, %v; want %q", code, i.Text(), err, want)
	}
}

// begin runs a turn in the background, and returns once that has made its first file request.
func (r rig) begin(i *workerstest.Isolate, turn *isolatepb.Turn) (result <-chan error) {
	begun, ended := make(chan struct{}, 8), make(chan error, 1)
	i.Files = func(*isolatepb.FileRequest) *isolatepb.FileResponse {
		begun <- struct{}{}
		return &isolatepb.FileResponse{}
	}
	go func() {
		_, err := i.Run(r.Context(), turn)
		ended <- err
	}()
	select {
	case <-begun:
	case err := <-ended:
		ended <- err
	}
	return ended
}

func (r rig) awaitMachines(count int) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); len(r.machines.Running()) != count; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("%d workers are running, want %d", len(r.machines.Running()), count)
		}
	}
}
