package api

import (
	"encoding/json"
	"time"
)

// The interpreter's routes for tools: functions of the client's that a cell calls.
const (
	// ToolCellPath is /execute for a cell with tools. It is a route of its own because a daemon
	// that knows nothing of tools would ignore the field, and run the cell without them.
	ToolCellPath = "/tools/execute"
	// ToolResultPath takes a ToolResult, while the cell waits.
	ToolResultPath = "/tools/results"
)

// The bounds on tools. sdk/python and the kernels repeat some.
const (
	MaxTools = 512
	// MaxToolValueBytes bounds a call's arguments, and its result, as JSON.
	MaxToolValueBytes = 8 << 20

	DefaultToolConcurrency = 32
	MaxToolConcurrency     = 128

	DefaultToolTimeout = 10 * time.Minute
	MaxToolTimeout     = 24 * time.Hour
)

// IsCell reports whether a route runs a cell.
func IsCell(path string) bool { return path == "/execute" || path == ToolCellPath }

// CellTools is what ToolCellPath takes, beside the fields of /execute.
type CellTools struct {
	Tools []Tool `json:"tools,omitempty"`
	// Concurrency is how many calls the client may have unanswered. Zero is the default.
	Concurrency int `json:"tool_concurrency,omitempty"`
}

// A Tool declares a function to a cell.
type Tool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// InputSchema is the JSON Schema of an object. Its properties are the parameters, in order.
	InputSchema json.RawMessage `json:"input_schema,omitempty"`
	// TimeoutSeconds is how long a call waits for its result. Zero is the default.
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty"`
}

// ToolCallType is the type of the line that is a ToolCall.
const ToolCallType = "tool_call"

// A ToolCall is a line of a cell's output that asks the client to run a tool.
type ToolCall struct {
	Type string `json:"type"`
	ID   string `json:"id"`
	Name string `json:"name"`
	// Arguments is an object, by the names of the parameters.
	Arguments json.RawMessage `json:"arguments"`
}

// A ToolResult answers a ToolCall, with a result or an error.
type ToolResult struct {
	ID     string          `json:"id,omitempty"`
	Result json.RawMessage `json:"result,omitempty"`
	Error  *ToolError      `json:"error,omitempty"`
}

// A ToolError becomes an exception in the cell.
type ToolError struct {
	Name    string `json:"name"`
	Message string `json:"message"`
}

func (e *ToolError) Error() string { return e.Name + ": " + e.Message }
