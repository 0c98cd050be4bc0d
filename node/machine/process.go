package machine

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// ProcessID names a host process for good: a PID is reused, but not together
// with its start time.
type ProcessID struct {
	PID     int    `json:"pid"`
	Started uint64 `json:"started"` // clock ticks since the host booted
}

// IdentifyProcess returns the lasting name of a running process.
func IdentifyProcess(pid int) (ProcessID, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return ProcessID{}, ErrGone
	}
	stat, err := proc.Stat()
	if err != nil || stat.State == "Z" {
		return ProcessID{}, ErrGone
	}
	return ProcessID{PID: pid, Started: stat.Starttime}, nil
}

// A Process is a handle on a machine's main host process, which need not be
// our child. Watching it costs no thread and no polling.
type Process struct {
	pidfd *os.File
	done  chan struct{}
}

// OpenProcess returns ErrGone if the process has ended.
func OpenProcess(id ProcessID) (*Process, error) {
	fd, err := unix.PidfdOpen(id.PID, unix.PIDFD_NONBLOCK)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENOENT) {
		return nil, ErrGone
	} else if err != nil {
		return nil, fmt.Errorf("opening process %d: %w", id.PID, err)
	}
	p := &Process{pidfd: os.NewFile(uintptr(fd), "pidfd"), done: make(chan struct{})}
	// Checked after opening, so that the descriptor is known to be of this process.
	if now, err := IdentifyProcess(id.PID); err != nil || now != id {
		p.pidfd.Close()
		return nil, ErrGone
	}
	go p.watch()
	return p, nil
}

func (p *Process) watch() {
	defer close(p.done)
	defer p.pidfd.Close()
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return
	}
	// A pidfd becomes readable when its process ends.
	_ = raw.Read(func(fd uintptr) bool {
		for {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return n > 0
			}
		}
	})
}

// Destroy stops the process at once, and kills it a moment later: freeing its
// memory takes milliseconds of CPU, which the reply to its user needs first.
// It does nothing if the process has ended.
func (p *Process) Destroy() {
	p.signal(unix.SIGSTOP)
	time.AfterFunc(5*time.Millisecond, func() { p.signal(unix.SIGKILL) })
}

func (p *Process) signal(signal unix.Signal) {
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), signal, nil, 0) })
	}
}

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Tail returns the last lines of a log file as valid text, or "" if there are none.
func Tail(path string) string {
	const limit = 1024
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	_, _ = f.Seek(-limit, io.SeekEnd) // a shorter file is read from its start
	text, _ := io.ReadAll(io.LimitReader(f, limit))
	return strings.TrimSpace(strings.ToValidUTF8(string(text), ""))
}
