package history

import (
	"errors"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

type listed struct {
	Machine
	pid, listings int
}

func (l *listed) PIDs() []int {
	l.listings++
	return []int{l.pid}
}

func TestProcessesAreListedOnlyWhenOneHasRun(t *testing.T) {
	cat := exec.CommandContext(t.Context(), "cat")
	input, err := cat.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cat.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cat.Wait() })
	machine := &listed{pid: cat.Process.Pid}
	m := &meter{subject: Subject{Machine: machine}}
	await := func(runs bool) {
		t.Helper()
		for range 1000 {
			time.Sleep(10 * time.Millisecond)
			before := machine.listings
			if share := m.cpuShare(); share > 0 == runs && machine.listings > before == runs {
				return
			}
		}
		t.Fatalf("it has been listed %d times, and never found with runs=%t", machine.listings, runs)
	}
	await(true)
	await(false)
	if _, err := input.Write([]byte("wake\n")); err != nil {
		t.Fatal(err)
	}
	await(true)
}

func TestASnapshotIsNoUseOfTheCPU(t *testing.T) {
	spinner := exec.CommandContext(t.Context(), "sh", "-c", "while :; do :; done")
	if err := spinner.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = spinner.Wait() })
	machine := &listed{pid: spinner.Process.Pid}
	m := &meter{subject: Subject{Machine: machine, Overhead: &Overhead{}}}
	signal := func(s syscall.Signal, state int) {
		t.Helper()
		err := errors.Join(spinner.Process.Signal(s), unix.Waitid(unix.P_PID, machine.pid, &unix.Siginfo{}, state, nil))
		if err != nil {
			t.Fatal(err)
		}
	}
	spin := func() {
		before := cpuTimeOf(machine)
		signal(syscall.SIGCONT, unix.WCONTINUED)
		for i := 0; i < 10_000 && cpuTimeOf(machine) < before+20*time.Millisecond; i++ {
			time.Sleep(time.Millisecond)
		}
		signal(syscall.SIGSTOP, unix.WSTOPPED)
	}
	signal(syscall.SIGSTOP, unix.WSTOPPED)
	used := func() time.Duration {
		since := m.at
		return time.Duration(m.cpuShare() * float64(m.at.Sub(since)))
	}
	m.cpuShare()

	end := m.subject.Overhead.Begin(machine)
	spin()
	during := used()
	spin()
	end()
	after := used()
	spin()
	if own := used(); during > own/4 || after > own/4 {
		t.Errorf("it used %v during a snapshot, %v by its end, and %v itself", during, after, own)
	}
}
