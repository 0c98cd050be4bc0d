package api

import "time"

// Values of TimelineStep.Kind.
const (
	StepCell     = "cell"
	StepCommand  = "command"
	StepTerminal = "terminal" // a command on a terminal has started
	StepInput    = "input"    // a command or a terminal has been sent input
	StepExit     = "exit"     // a command that an earlier step left running has ended
	StepWrite    = "write"
	StepMakeDir  = "mkdir"
	StepMove     = "move"
	StepRemove   = "remove"
	StepImport   = "import" // an isolate has been given a portable snapshot
)

// Values of TimelineStep.Status.
const (
	StepOK      = "ok"
	StepFailed  = "failed"
	StepRunning = "running" // the command had not ended
	// StepInterrupted is a call whose end was not seen, since its client left or its sandbox stopped.
	StepInterrupted = "interrupted"
)

// Renamed is a value of StepFile.Change, beside Added, Changed and Removed.
const Renamed = "renamed"

// Values of StepFile.Omitted.
const (
	OmittedBinary   = "binary"
	OmittedTooLarge = "too-large" // the file is
	OmittedDiffFull = "diff-full" // the step's diff is
	OmittedNotKept  = "not-kept"  // the earlier contents were not
	OmittedInGit    = "in-git"    // git refuses a patch with a path in a .git directory
)

// A TimelineStep is an entry of GET /sandboxes/{id}/timeline: one call, and what has changed since its parent.
type TimelineStep struct {
	Step uint64 `json:"step"`
	// Parent is the step whose state this one went on from. Step 0 is the state before the first.
	Parent    uint64    `json:"parent"`
	Kind      string    `json:"kind"`
	Status    string    `json:"status"`
	StartedAt time.Time `json:"startedAt"`
	// EndedAt is absent for a call that is still in flight.
	EndedAt time.Time `json:"endedAt,omitzero"`

	// Input is a cell's code, a command line, what was typed, or the paths of a file operation.
	Input    string `json:"input"`
	Language string `json:"language,omitempty"`
	Context  string `json:"context,omitempty"`
	User     string `json:"user,omitempty"`
	Cwd      string `json:"cwd,omitempty"`
	// Variables names those that the call set. Their values are never kept.
	Variables []string `json:"variables,omitempty"`
	PID       uint32   `json:"pid,omitempty"`
	// StartedIn is the step that started the command which an input or an exit belongs to.
	StartedIn uint64 `json:"startedIn,omitempty"`

	Stdout string `json:"stdout"` // or a terminal's output
	Stderr string `json:"stderr"`
	// Results are a cell's, as text. One that has no text is named, as in "[png]".
	Results []string `json:"results,omitempty"`
	// Error is a cell's exception with its traceback, or why a call was refused or cut off.
	Error string `json:"error,omitempty"`
	// ExitCode is a command's. Any other call has 0, or 1 if it failed. It is absent if no end was seen.
	ExitCode *int32 `json:"exitCode,omitempty"`

	Files []StepFile `json:"files"`
	// FileCount also counts those that Files has no room for.
	FileCount uint32 `json:"fileCount"`
	// FilesError says why the changed files are not known.
	FilesError  string    `json:"filesError,omitempty"`
	Connections []Contact `json:"connections"`

	// Overlaps has the earlier steps that ended while this call ran. They may have some of its changes.
	Overlaps []uint64 `json:"overlaps,omitempty"`
	// Running has the start of the input of each other call or command that was running when this step ended.
	Running []string `json:"running,omitempty"`
	// Truncated names what was cut at a bound: input, stdout, stderr, results, error, files, connections or diff.
	Truncated []string `json:"truncated,omitempty"`

	// Checkpoint says that the sandbox can be rewound to this step, or forked from it.
	Checkpoint bool `json:"checkpoint"`
	// CheckpointNote says why it cannot.
	CheckpointNote string `json:"checkpointNote,omitempty"`
	// OnBranch says that the sandbox's present state comes from this step. A rewind leaves later steps off it.
	OnBranch bool `json:"onBranch"`
}

// A StepFile is a path that a step has changed.
type StepFile struct {
	Path   string `json:"path"`
	Change string `json:"change"`
	Type   string `json:"type"`           // file, directory, symlink or other
	From   string `json:"from,omitempty"` // the path before a rename
	// Size and Mode are as the step left them, or as they were before a removal. Mode is octal.
	Size int64  `json:"size"`
	Mode string `json:"mode"`
	// Omitted says why the step's diff lacks its contents.
	Omitted string `json:"omitted,omitempty"`
}
