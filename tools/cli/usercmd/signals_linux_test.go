package usercmd

import (
	"syscall"
	"testing"
)

func TestSignalsHaveTheirLinuxNumbers(t *testing.T) {
	for number := 1; number <= lastSignal; number++ {
		description := syscall.Signal(number).String()
		if got := linuxSignal(description); got != number {
			t.Errorf("%q is signal %d, want %d", description, got, number)
		}
	}
	if got := linuxSignal("something else"); got != 0 {
		t.Errorf("an unknown description is signal %d, want 0", got)
	}
}
