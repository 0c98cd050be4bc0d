package fetch

import (
	"fmt"
	"sync/atomic"
)

// These bound what the agent holds for fetches that are waiting, under way, or not yet taken by their engine.
const (
	maxIsolateBytes = 64 << 20
	maxAgentBytes   = 1 << 30
	// Once half of the agent's is taken, an isolate gets no more than fairBytes.
	fairBytes = 1 << 20

	// What a fetch and a header take beside their own bytes.
	fetchOverhead  = 8 << 10
	headerOverhead = 128
)

var (
	errIsolateFull = fmt.Errorf("an isolate's fetches hold at most %d MiB together; make fewer at once",
		maxIsolateBytes>>20)
	errAgentFull = fmt.Errorf("its node is short of memory for fetches, and holds only %d MiB for each isolate; "+
		"try again", fairBytes>>20)
)

// agentHeld is the sum for all isolates. Like the memory that it counts, it is the process's.
var agentHeld atomic.Int64

// A booking is the memory of one fetch.
type booking struct {
	isolate *atomic.Int64
	own     atomic.Int64
}

// add counts the bytes even if it fails.
func (b *booking) add(bytes int) error {
	b.own.Add(int64(bytes))
	isolate := b.isolate.Add(int64(bytes))
	agent := agentHeld.Add(int64(bytes))
	switch {
	case isolate > maxIsolateBytes:
		return errIsolateFull
	case agent > maxAgentBytes, agent > maxAgentBytes/2 && isolate > fairBytes:
		return errAgentFull
	}
	return nil
}

// Write is add, for the bytes of a body as they arrive.
func (b *booking) Write(p []byte) (int, error) { return len(p), b.add(len(p)) }

// release may be repeated.
func (b *booking) release() {
	bytes := b.own.Swap(0)
	b.isolate.Add(-bytes)
	agentHeld.Add(-bytes)
}
