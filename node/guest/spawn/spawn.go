// Package spawn starts and reaps the processes of a sandbox.
//
// Each process is born into a cgroup of its own (CLONE_INTO_CGROUP), which
// nothing that it starts can leave by setsid or by forking twice. That takes
// no helper process, and one write to cgroup.kill ends them all.
package spawn

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A Spawner waits for every child of this program, orphans included. So a
// program has at most one, and starts no process in any other way.
type Spawner struct {
	cgroups     *Cgroups
	kernelKills bool          // for memory
	killed      atomic.Uint64 // by KillLargest

	mu        sync.Mutex // held from fork until the child is in running
	running   map[int]*Process
	lingering []cgroup    // of processes that have exited, while their jobs go on
	delegated []string    // names of cgroups
	frozen    *time.Timer // nil unless all processes are stopped
	thawed    sync.Cond
}

// New returns a Spawner that lives as long as the program. With nil cgroups,
// which is for tests, KillTree reaches only a process group.
func New(cgroups *Cgroups) *Spawner {
	s := &Spawner{cgroups: cgroups, running: make(map[int]*Process)}
	s.thawed.L = &s.mu
	if cgroups != nil {
		text, _ := os.ReadFile("/proc/vmstat")
		s.kernelKills = bytes.Contains(text, []byte("oom_kill "))
	}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			s.reap()
		}
	}()
	return s
}

// A Process is the leader of a session, and of all that it starts.
type Process struct {
	PID int

	spawner *Spawner
	cgroup  cgroup
	exited  chan struct{}
	// memoryKills is the spawner's count at the start.
	memoryKills uint64

	// These are valid once exited is closed.
	status   syscall.WaitStatus
	shortage string
}

// Start starts cmd, whose standard streams must be files or nil. The caller
// must not call cmd.Wait. A shell's script may be of any length.
func (s *Spawner) Start(cmd *exec.Cmd) (*Process, error) {
	if hasLongString(cmd) {
		script, err := passLongScript(cmd)
		if err != nil {
			return nil, err
		}
		defer script.Close()
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	attr := cmd.SysProcAttr
	attr.Setsid, attr.Setpgid = true, false // a new session is a new group too

	p := &Process{spawner: s, exited: make(chan struct{}), memoryKills: s.memoryKills()}
	if s.cgroups != nil {
		group, fd, err := s.cgroups.create()
		if err != nil {
			return nil, fmt.Errorf("making a cgroup: %w", err)
		}
		defer syscall.Close(fd)
		p.cgroup = group
		attr.UseCgroupFD = true
		attr.CgroupFD = fd
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for s.frozen != nil { // a child that stopped before its exec would stop us too
		s.thawed.Wait()
	}
	if err := cmd.Start(); err != nil {
		s.lingering = append(s.lingering, p.cgroup)
		s.removeEmptyCgroups()
		return nil, err
	}
	p.PID = cmd.Process.Pid
	s.running[p.PID] = p
	return p, nil
}

// Freeze stops every process, and makes new ones wait, until Thaw or the limit.
func (s *Spawner) Freeze(limit time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.frozen != nil || s.cgroups == nil {
		return nil
	}
	if err := s.cgroups.freeze(true); err != nil {
		return err
	}
	s.frozen = time.AfterFunc(limit, func() { _ = s.Thaw() }) // the node tries too
	return nil
}

// Thaw undoes Freeze. It does nothing if the processes are not frozen.
func (s *Spawner) Thaw() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.frozen == nil {
		return nil
	}
	if err := s.cgroups.freeze(false); err != nil {
		return err
	}
	s.frozen.Stop()
	s.frozen = nil
	s.thawed.Broadcast()
	return nil
}

func (s *Spawner) reap() {
	for s.reapOne() {
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeEmptyCgroups()
}

// reapOne reports whether there may be more to reap.
func (s *Spawner) reapOne() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
	if pid <= 0 {
		return errors.Is(err, syscall.EINTR)
	}
	if p := s.running[pid]; p != nil {
		delete(s.running, pid)
		s.lingering = append(s.lingering, p.cgroup)
		p.status = status
		if status != 0 {
			p.shortage = s.shortageOf(p)
		}
		close(p.exited)
	}
	return true
}

// removeEmptyCgroups needs no timer: the last process of a cgroup is an orphan,
// and so our child. The caller holds mu.
func (s *Spawner) removeEmptyCgroups() {
	s.lingering = slices.DeleteFunc(s.lingering, cgroup.remove)
}

// Wait returns once the process has exited. What it started may live on.
func (p *Process) Wait() syscall.WaitStatus {
	<-p.exited
	return p.status
}

// Shortage says, once Wait has returned a failure, what the sandbox ran out of while
// the process ran. It is empty if nothing did.
func (p *Process) Shortage() string { return p.shortage }

// Signal signals the process's group, unless the process has exited.
func (p *Process) Signal(sig syscall.Signal) {
	p.spawner.mu.Lock() // the ID is not reused before we reap it
	defer p.spawner.mu.Unlock()
	if p.spawner.running[p.PID] == p {
		_ = syscall.Kill(-p.PID, sig)
	}
}

// KillTree kills the process and all that it started, even after it has exited.
func (p *Process) KillTree() {
	p.cgroup.kill()
	p.Signal(syscall.SIGKILL) // this works when we are out of descriptors, too
}
