package fetch

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/isolate/booking"
	"skerry.dev/skerry/proto/isolatepb"
)

const (
	maxIsolateBytes = 64 << 20

	// What a fetch and a header take beside their own bytes.
	fetchOverhead  = 8 << 10
	headerOverhead = 128
)

// budget is for fetches that are waiting, under way, or not yet taken by their engine.
var budget = booking.Budget{
	MaxIsolateBytes: maxIsolateBytes,
	ErrIsolateFull: fmt.Errorf("an isolate's fetches hold at most %d MiB together; make fewer at once",
		maxIsolateBytes>>20),
	ErrAgentFull: fmt.Errorf("its node is short of memory for fetches, and holds only %d MiB for each isolate; "+
		"try again", booking.FairBytes>>20),
}

// RequestBytes is about what a request takes of the agent's memory.
func RequestBytes(f *isolatepb.Fetch) int { return proto.Size(f) + headerOverhead*len(f.GetHeaders()) }
