package firecracker

import (
	"strings"
	"testing"

	"skerry.dev/skerry/node/runtime/machine"
)

func TestTooManyCPUsAreRefusedByName(t *testing.T) {
	_, err := new(Runtime).Boot(t.Context(), machine.Spec{Hardware: machine.Hardware{CPUs: 33}})
	if err == nil || !strings.Contains(err.Error(), "at most 32 CPUs") {
		t.Errorf("got %v", err)
	}
}
