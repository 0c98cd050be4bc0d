package monty

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/proto/montypb"
)

const (
	// maxEventBytes is Monty's own limit.
	maxEventBytes = 256 << 20
	// outOfMemoryStatus is how Monty exits when it passes its limit between two checks.
	outOfMemoryStatus = 65
	// stopGrace is for code that is told to stop to reach a call, where it can be ended with its variables kept.
	stopGrace = 100 * time.Millisecond
)

// A process is `monty subprocess`. Each message follows its length, in four bytes.
type process struct {
	cmd              *exec.Cmd
	requests, events *os.File
	reader           *bufio.Reader
	exited           chan struct{}
	hasSession       bool
	// memoryBytes is the limit of the turn under way.
	memoryBytes int64
}

func startProcess(program string) (*process, error) {
	stdin, requests, err := blockingPipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	events, stdout, err := blockingPipe()
	if err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	defer stdout.Close()

	cmd := exec.Command(program, "subprocess")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, os.Stderr
	cmd.Env = []string{}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("starting Monty: %w", err), requests.Close(), events.Close())
	}
	p := &process{
		cmd:      cmd,
		requests: requests,
		events:   events,
		reader:   bufio.NewReaderSize(events, 64<<10),
		exited:   make(chan struct{}),
	}
	go func() {
		_ = cmd.Wait() // cause reads the status
		close(p.exited)
	}()
	return p, nil
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// kill returns once the process has ended.
func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.exited
}

func (p *process) close() {
	p.kill()
	p.requests.Close()
	p.events.Close()
}

// killAfter kills the process a little after stopped is closed, unless cancel is called first.
// Nothing else can stop Monty while it computes.
func (p *process) killAfter(stopped <-chan struct{}) (cancel func()) {
	cancelled, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-stopped:
		case <-cancelled:
			return
		}
		select {
		case <-time.After(stopGrace):
			p.kill()
		case <-cancelled:
		}
	}()
	return func() {
		close(cancelled)
		<-done
	}
}

// open replaces the session with one that starts from a feed or a dump. Its answer is to be received.
func (p *process) open(feed *montypb.Feed, dump *montypb.Dump) error {
	open := &montypb.Request{Kind: &montypb.Request_Open{Open: &montypb.Open{
		Limits:   &montypb.Limits{MemoryBytes: uint64(p.memoryBytes)},
		Protocol: protocol,
		Policy:   &montypb.Policy{Sleep: &montypb.Policy_Sleep{Ask: &montypb.Empty{}}, ProcessTime: &montypb.Empty{}},
		Feed:     feed,
		Dump:     dump,
	}}}
	if !p.hasSession {
		p.hasSession = true
		return p.send(open)
	}
	// Both go in one write, which spares a wait for the process.
	if err := p.send(&montypb.Request{Kind: &montypb.Request_Close{Close: &montypb.Empty{}}}, open); err != nil {
		return err
	}
	closed, err := p.receive()
	if err == nil && closed.GetOk() == nil {
		return unexpected(closed)
	}
	return err
}

func (p *process) dump() ([]byte, error) {
	if err := p.send(&montypb.Request{Kind: &montypb.Request_Dump{Dump: &montypb.Empty{}}}); err != nil {
		return nil, err
	}
	event, err := p.receive()
	var crash *engine.Crash
	if errors.As(err, &crash) && crash.Name == memoryError || event.GetFailure() != nil {
		return nil, tooLargeToSave(p.memoryBytes)
	}
	if err == nil && event.GetDump() == nil {
		return nil, unexpected(event)
	}
	return event.GetDump().GetState(), err
}

func (p *process) send(requests ...*montypb.Request) (err error) {
	var frames []byte
	for _, request := range requests {
		frames = binary.LittleEndian.AppendUint32(frames, uint32(proto.Size(request)))
		if frames, err = (proto.MarshalOptions{UseCachedSize: true}).MarshalAppend(frames, request); err != nil {
			return err
		}
	}
	if _, err := p.requests.Write(frames); err != nil {
		return p.cause()
	}
	return nil
}

func (p *process) receive() (*montypb.Event, error) {
	var length [lengthBytes]byte
	if _, err := io.ReadFull(p.reader, length[:]); err != nil {
		return nil, p.cause()
	}
	size := binary.LittleEndian.Uint32(length[:])
	if size > maxEventBytes {
		return nil, p.cause()
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(p.reader, frame); err != nil {
		return nil, p.cause()
	}
	event := &montypb.Event{}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(frame, event); err != nil {
		return nil, fmt.Errorf("reading what Monty has sent: %w", err)
	}
	if fatal := event.GetFatal(); fatal != nil {
		return nil, crashed(fatal.Text)
	}
	return event, nil
}

// cause says why the process has stopped answering.
func (p *process) cause() error {
	p.kill()
	if p.cmd.ProcessState.ExitCode() == outOfMemoryStatus {
		return outOfMemory(p.memoryBytes)
	}
	return crashed(p.cmd.ProcessState.String())
}

func unexpected(event *montypb.Event) error {
	return fmt.Errorf("the Python interpreter has sent an unexpected answer: %.500v", event)
}

// blockingPipe keeps a pipe out of Go's poller, which under gVisor takes longer than most of Monty's answers do.
func blockingPipe() (r, w *os.File, err error) {
	var ends [2]int
	if err := syscall.Pipe2(ends[:], syscall.O_CLOEXEC); err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(ends[0]), "monty"), os.NewFile(uintptr(ends[1]), "monty"), nil
}
