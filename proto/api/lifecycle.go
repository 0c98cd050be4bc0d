package api

// MaxForks is the most children of one fork.
const MaxForks = 100

// Values of Lifecycle.OnTimeout.
const (
	OnTimeoutKill  = "kill"
	OnTimeoutPause = "pause"
)

// Values of Sandbox.PauseMode and Snapshot.Mode.
const (
	ModeFull       = "full"
	ModeFilesystem = "filesystem"
)

// Lifecycle is what becomes of a sandbox that is left alone.
type Lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

// Retention is the body of PUT /sandboxes/{id}/paused-retention.
type Retention struct {
	PausedRetentionSeconds *int64 `json:"pausedRetentionSeconds,omitempty"` // nil means for ever
}

// Pause is the body of a pause.
type Pause struct {
	Memory              *bool `json:"memory,omitempty"` // false keeps only the files
	RequireHealthyGuest bool  `json:"requireHealthyGuest,omitempty"`
}

// Connect is the body of a connect or a resume.
type Connect struct {
	Timeout *int64 `json:"timeout,omitempty"` // seconds from now
	Memory  *bool  `json:"memory,omitempty"`  // false keeps only the files

	// Options that are recognised only so that asking for them is an error.
	CPUCount  uint32 `json:"cpuCount,omitempty"`
	MemoryMB  uint32 `json:"memoryMB,omitempty"`
	AutoPause *bool  `json:"autoPause,omitempty"`
}

// Fork is the body of a fork.
type Fork struct {
	Count   *int64 `json:"count,omitempty"`
	Timeout *int64 `json:"timeout,omitempty"` // seconds, for each child
	// Step is of the timeline. If it is set, the children start from the state just after it.
	Step *int64 `json:"step,omitempty"`
}

// Forked is the outcome of one child of a fork. It has one of the two.
type Forked struct {
	Sandbox *Sandbox `json:"sandbox,omitempty"`
	Error   *Error   `json:"error,omitempty"`
}

// Rollback is the body of a rollback.
type Rollback struct {
	SnapshotID string `json:"snapshotID"` // or its name
}

// SinceFork asks for a diff since the latest fork that the sandbox was part of.
const SinceFork = "@fork"

// Values of Change.Change.
const (
	Added   = "added"
	Changed = "changed"
	Removed = "removed"
)

// Diff answers GET /sandboxes/{id}/diff.
type Diff struct {
	Changes []Change `json:"changes"`
	// Truncated says that there are more. A narrower path shows them.
	Truncated bool `json:"truncated"`
}

// A Change is one path that is not as it was.
type Change struct {
	Path   string `json:"path"`
	Change string `json:"change"`
	Type   string `json:"type"` // file, directory, symlink or other
}
