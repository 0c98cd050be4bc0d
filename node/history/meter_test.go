package history

import (
	"os/exec"
	"testing"
	"time"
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
	} else if err := cat.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cat.Wait() })
	machine := &listed{pid: cat.Process.Pid}
	m := &meter{Subject: Subject{Machine: machine}}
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
