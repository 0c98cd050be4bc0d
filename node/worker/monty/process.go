package monty

import (
	"bufio"
	"cmp"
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
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/montypb"
)

const (
	// maxEventBytes is Monty's own limit.
	maxEventBytes = 256 << 20
	// outOfMemoryStatus is how Monty exits when it passes its limit between two checks.
	outOfMemoryStatus = 65
	// checkEvery is how often a wait for Monty asks whether the turn has to stop.
	checkEvery = 50 * time.Millisecond
	// stopGrace is for code that has to stop to reach a call, where it can be ended with its variables kept.
	stopGrace = 50 * time.Millisecond
)

var closeSession = &montypb.Request{Kind: &montypb.Request_Close{Close: &montypb.Empty{}}}

// A process is `monty subprocess`. Each message follows its length, in four bytes.
type process struct {
	cmd        *exec.Cmd
	link       *os.File
	reader     *bufio.Reader
	exited     chan struct{}
	hasSession bool

	// memoryBytes is the limit of the last turn.
	memoryBytes int64
	// host is that of the turn under way, if any, and stoppedAt is when that was first seen to say stop.
	host      engine.Host
	stoppedAt time.Time
}

// startProcess returns once Monty answers.
func startProcess(program string) (*process, error) {
	ours, theirs, err := newLink()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program, "subprocess")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs, theirs, os.Stderr
	cmd.Env = []string{}
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting Monty: %w", err), ours.Close())
	}
	p := &process{cmd: cmd, link: ours, exited: make(chan struct{})}
	p.reader = bufio.NewReaderSize(p, 64<<10)
	go func() {
		_ = cmd.Wait() // cause reads the status
		close(p.exited)
	}()
	if err := cmp.Or(p.send(closeSession), p.awaitClosed()); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// newLink makes blocking sockets, of which ours times out by itself. Under gVisor, waking a thread for
// Go's poller, a timer or another goroutine takes longer than most of Monty's answers do.
func newLink() (ours, theirs *os.File, _ error) {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs = os.NewFile(uintptr(ends[0]), "monty"), os.NewFile(uintptr(ends[1]), "monty")
	timeout := syscall.NsecToTimeval(checkEvery.Nanoseconds())
	if err := syscall.SetsockoptTimeval(ends[0], syscall.SOL_SOCKET, syscall.SO_RCVTIMEO, &timeout); err != nil {
		return nil, nil, errors.Join(err, ours.Close(), theirs.Close())
	}
	return ours, theirs, nil
}

// Read waits for Monty's output, and fails a little after the turn has to stop. The process is then
// killed, since nothing else can stop it while it computes.
func (p *process) Read(into []byte) (int, error) {
	for {
		switch {
		case p.host == nil || p.host.Check() == isolatepb.Stop_STOP_NONE:
		case p.stoppedAt.IsZero():
			p.stoppedAt = time.Now()
		case time.Since(p.stoppedAt) >= stopGrace:
			return 0, os.ErrDeadlineExceeded
		}
		if n, err := p.link.Read(into); !errors.Is(err, syscall.EAGAIN) {
			return n, err
		}
	}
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
	p.link.Close()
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
	if err := p.send(closeSession, open); err != nil {
		return err
	}
	return p.awaitClosed()
}

func (p *process) awaitClosed() error {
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
	if _, err := p.link.Write(frames); err != nil {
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
