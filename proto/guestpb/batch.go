package guestpb

import "time"

// BatchPath takes a Batch as JSON, and answers with a BatchResult once that has run. Gateways reach it,
// and clients do not.
const BatchPath = "/skerry/batch"

// A Batch is files, and programs to run among them one after another. It ends with the first that fails.
// It is meant for a sandbox in which nothing else runs, since all CPU time there counts as its own.
type Batch struct {
	Files  []BatchFile
	Env    []string // as NAME=VALUE
	Stages []Stage
}

// A BatchFile has a path below the batch's working directory.
type BatchFile struct {
	Path    string
	Content []byte
}

// A Stage is one program of a batch, with its limits. They count all that it starts.
type Stage struct {
	Args              []string
	Stdin             []byte
	WallTime, CPUTime time.Duration
	// MemoryBytes is zero for no limit but the sandbox's.
	MemoryBytes int64
	// OutputBytes is for stdout, and again for stderr.
	OutputBytes int
}

// A Limit is one that a stage can be killed for.
type Limit string

// The limits.
const (
	LimitWallTime Limit = "wall time"
	LimitCPUTime  Limit = "CPU time"
	LimitMemory   Limit = "memory"
	LimitStdout   Limit = "stdout"
	LimitStderr   Limit = "stderr"
)

// A BatchResult has an entry for each stage that has run.
type BatchResult struct {
	Stages []StageResult
	// Problem says why the next stage could not be started.
	Problem string
}

// A StageResult says how a stage has ended.
type StageResult struct {
	// Output is both streams, in the order in which they were read.
	Stdout, Stderr, Output []byte
	ExitCode               int
	// Signal is zero unless one has ended it. SignalName is then like "SIGKILL".
	Signal     int
	SignalName string
	Exceeded   Limit
	// Shortage says what the sandbox has run out of meanwhile.
	Shortage          string
	WallTime, CPUTime time.Duration
	MemoryBytes       int64
}

// Succeeded reports whether the next stage may run.
func (r StageResult) Succeeded() bool { return r.ExitCode == 0 && r.Signal == 0 && r.Exceeded == "" }
