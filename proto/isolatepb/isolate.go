// Package isolatepb is the protocol between a node and the workers that run its isolates.
package isolatepb

const (
	// Port is where a worker listens for its node.
	Port = 49981
	// Program is the worker program's path in its image.
	Program = "/skerry-worker"

	// PageBytes is the unit in which states are compared, sent and kept. It is small, since a short
	// cell changes a few bytes in each of many places.
	PageBytes = 256
	// MaxPages bounds the pages of one message.
	MaxPages = 4096
	// MaxMessageBytes bounds every message, and so a turn's events together.
	MaxMessageBytes = 40 << 20
	// MaxFileBytes bounds the data of one FileRequest or FileResponse.
	MaxFileBytes = 8 << 20
	// MaxWritesAhead bounds the writes that a worker sends before it reads their answers, which have to
	// fit in a socket's buffer. MaxAheadBytes and MaxAheadPathBytes bound each one's data and path.
	MaxWritesAhead    = 64
	MaxAheadBytes     = 16 << 10
	MaxAheadPathBytes = 1 << 10

	// WorkerMemoryMB is what a worker's machine may use. Like every limit it is a ceiling, not a reservation.
	WorkerMemoryMB = 4096
	// MaxTurns bounds the turns that a node runs in one worker at a time.
	MaxTurns = 32
)

// MaxStateBytes bounds the state of a context that may allocate so much. A state also has the
// engine's own data, and what its allocator wastes.
func MaxStateBytes(memoryBytes int64) int64 { return memoryBytes + memoryBytes/2 + 16<<20 }

// Page returns the data of the i-th page in the message.
func (p *Pages) Page(i int) []byte { return p.Data[i*PageBytes : (i+1)*PageBytes] }
