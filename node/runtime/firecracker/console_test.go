package firecracker

import (
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/node/runtime/machine"
)

func TestAPanicsCauseOutlastsItsTrace(t *testing.T) {
	const cause = "Kernel panic - not syncing: System is deadlocked on memory"
	for _, frames := range []int{1, 1000} {
		c := &console{ended: make(chan struct{})}
		close(c.ended)
		output := "[ 3.2] " + cause + "\r\n" + strings.Repeat("[ 3.3]  ? frame\r\n", frames) + "the end"
		for piece := range slices.Chunk([]byte(output), 7) {
			c.add(piece)
		}
		text := c.finalText()
		if strings.Count(text, cause) != 1 || !strings.HasSuffix(text, "the end") || len(text) > machine.TailBytes+100 {
			t.Errorf("with %d frames, got %q", frames, text)
		}
	}
}
