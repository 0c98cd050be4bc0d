package machine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/stored"
)

// processFile, in a machine's directory, holds a savedProcess.
const (
	processFile   = "process.json"
	processFormat = 1
)

type savedProcess struct {
	Format uint32 `json:"format"`
	processID
}

// processID names a host process for good: a PID is reused, but not together
// with its start time.
type processID struct {
	PID     int    `json:"pid"`
	Started uint64 `json:"started"` // clock ticks since the host booted
}

func identify(pid int) (processID, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return processID{}, ErrGone
	}
	stat, err := proc.Stat()
	if err != nil || stat.State == "Z" {
		return processID{}, ErrGone
	}
	return processID{PID: pid, Started: stat.Starttime}, nil
}

// OpenPIDFile opens the process that a runtime has just written to a file.
func OpenPIDFile(path string) (*Process, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	id, err := identify(pid)
	if err != nil {
		return nil, err
	}
	return open(id)
}

// Save records the process in a machine's directory, for AdoptProcess.
func (p *Process) Save(dir string) error {
	text, err := json.Marshal(savedProcess{processFormat, p.id})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, processFile), text, 0o600)
}

// AdoptProcess opens the process that was saved in dir, or returns ErrGone.
func AdoptProcess(dir string) (*Process, error) {
	text, err := os.ReadFile(filepath.Join(dir, processFile))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	var saved savedProcess
	if json.Unmarshal(text, &saved) != nil {
		return nil, ErrGone // only a crash of the host cuts the file short
	}
	if err := stored.CheckFormat(saved.Format, processFormat); err != nil {
		return nil, fmt.Errorf("reading %s: %w", filepath.Join(dir, processFile), err)
	}
	return open(saved.processID)
}

// A Process is a handle on a machine's main host process, which need not be
// our child. Watching it costs no thread and no polling.
type Process struct {
	id    processID
	pidfd *os.File
	done  chan struct{}
}

// open returns ErrGone if the process has ended.
func open(id processID) (*Process, error) {
	fd, err := unix.PidfdOpen(id.PID, unix.PIDFD_NONBLOCK)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENOENT) {
		return nil, ErrGone
	}
	if err != nil {
		return nil, fmt.Errorf("opening process %d: %w", id.PID, err)
	}
	p := &Process{id: id, pidfd: os.NewFile(uintptr(fd), "pidfd"), done: make(chan struct{})}
	// Checked after opening, so that the descriptor is known to be of this process.
	if now, err := identify(id.PID); err != nil || now != id {
		p.pidfd.Close()
		return nil, ErrGone
	}
	go p.watch()
	return p, nil
}

// PID is of use only until Done.
func (p *Process) PID() int { return p.id.PID }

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

// Stop returns once no thread of the process runs.
func (p *Process) Stop(ctx context.Context) error {
	p.signal(unix.SIGSTOP)
	for {
		threads, err := procfs.AllThreads(p.id.PID)
		if err == nil && !slices.ContainsFunc(threads, isUnstopped) {
			return nil
		}
		select {
		case <-p.done:
			return ErrGone
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Millisecond):
		}
	}
}

func isUnstopped(thread procfs.Proc) bool {
	stat, err := thread.Stat()
	return err == nil && stat.State != "T"
}

// Continue undoes Stop.
func (p *Process) Continue() { p.signal(unix.SIGCONT) }

func (p *Process) signal(signal unix.Signal) {
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), signal, nil, 0) })
	}
}

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }
