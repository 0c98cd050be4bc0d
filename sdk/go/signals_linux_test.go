package skerry

import (
	"syscall"
	"testing"

	"skerry.dev/skerry/proto/e2b/processpb"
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

func TestASignalHasAShellsCodeWhateverTheDaemon(t *testing.T) {
	for _, code := range []int32{143, -1} {
		got := exitOf(&processpb.Event_End{ExitCode: code, Status: "signal: terminated"})
		if want := (Exit{Code: 143, Signal: "terminated"}); got != want {
			t.Errorf("code %d gives %+v, want %+v", code, got, want)
		}
	}
}
