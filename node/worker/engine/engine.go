// Package engine is what the worker program needs of an engine.
//
// An engine sees a context's state as one run of bytes. The worker turns that into pages, finds
// those that have changed, and decides which contexts stay loaded.
package engine

import "skerry.dev/skerry/proto/isolatepb"

// An Engine runs the code of one language. Its methods are safe for concurrent use.
type Engine interface {
	// Version differs between engines that cannot load each other's whole states.
	Version() string
	// Fresh returns the state of a context that has run nothing, which may be empty. Saved states leave
	// out the pages that they share with it, so it has to be the same in every process of one image.
	Fresh() []byte
	// NewSlot returns a place to run contexts in. The first call on it is Load.
	NewSlot() (Slot, error)
}

// A Slot holds one context at a time, and may be used for many. Calls never overlap. After any
// error, the next call is Close.
type Slot interface {
	// Load replaces the context with one whose state has size bytes, all of which fill writes.
	// Nothing of the last context may be left for the new one to see. The state may be hostile.
	Load(size int, fill func(state []byte) error) error
	// Run gives the context the turn's events, and runs it until it can only wait.
	//
	// An exception, a limit or a stop is no error: Run emits a CellError and a CellEnd, if a cell
	// is under way, and the state is kept. An error means that the state is lost, and the context
	// goes back to what it was before the turn. Users see the error, best as a *Crash.
	Run(turn *isolatepb.Turn, host Host) (*isolatepb.Waiting, error)
	// State returns the context's state, which is valid until the next call. It follows each Run.
	State() ([]byte, error)
	// Close frees the slot.
	Close()
}

// A Host is all that a turn can reach. Only the goroutine of Run may use it, and only until Run returns.
type Host interface {
	// Emit sends an effect, and keeps no reference to it. It blocks while the client is slow to read.
	// It fails for an effect that is over isolatepb.MaxMessageBytes, and when the node has gone.
	Emit(effect *isolatepb.Effect) error
	// File asks the node, and waits for the answer.
	File(request *isolatepb.FileRequest) *isolatepb.FileResponse
	// Check says whether the engine has to stop, and why. An engine that runs in this process calls it every
	// millisecond or so, and one that waits for a process less often. It is cheap.
	Check() isolatepb.Stop
}

// A Crash is an error of a Slot, in the words that its user should see.
type Crash struct {
	// Name is like that of an exception, such as "MemoryError".
	Name    string
	Message string
}

func (c *Crash) Error() string { return c.Name + ": " + c.Message }
