package api

import "time"

// What the console's page reads. It may change with the page, in any release.

// An Overview is the deployment as one key may see it.
type Overview struct {
	Scope string `json:"scope"`
	// Tenant is empty for the operator.
	Tenant string `json:"tenant,omitempty"`
	// Now is by the gateway's clock, which may differ from a browser's.
	Now     time.Time        `json:"now"`
	Regions []RegionOverview `json:"regions"`
}

// A RegionOverview counts only what the key may see.
type RegionOverview struct {
	Name      string  `json:"name"`
	Latitude  float64 `json:"latitude"`
	Longitude float64 `json:"longitude"`
	Healthy   bool    `json:"healthy"`
	Problem   string  `json:"problem,omitempty"`
	// Barred says that the tenant has sandboxes there, and may make no more.
	Barred bool `json:"barred,omitempty"`

	// Answered says that the rest is known.
	Answered    bool    `json:"answered"`
	RoundTripMs float64 `json:"roundTripMs"`
	// A sandbox counts as one of these three.
	Running     uint32 `json:"running"`
	Unreachable uint32 `json:"unreachable"`
	Paused      uint32 `json:"paused"`
	Durable     uint32 `json:"durable"`
	// Standbys counts the durable sandboxes that each other region has a replica of.
	Standbys map[string]uint32 `json:"standbys,omitempty"`
	// For the operator, memory is what reachable nodes have and use. For a tenant it is
	// its quota, if it has one and the key may know it, and its running sandboxes' sizes.
	MemoryMB     int64 `json:"memoryMB"`
	UsedMemoryMB int64 `json:"usedMemoryMB"`
	Losses

	// Only for the operator.
	Problems []string       `json:"problems,omitempty"`
	Leader   string         `json:"leader,omitempty"`
	Nodes    []NodeOverview `json:"nodes,omitempty"`
}

// A NodeOverview is the gist of a NodeStatus.
type NodeOverview struct {
	Name    string `json:"name"`
	Runtime string `json:"runtime"`
	Problem string `json:"problem,omitempty"`
	// Status is NodeReachable, NodeUnreachable or NodeUnknown. Only the first comes with the rest.
	Status       string `json:"status"`
	Sandboxes    uint32 `json:"sandboxes"`
	Warm         uint32 `json:"warm"`
	MemoryMB     int64  `json:"memoryMB"`
	UsedMemoryMB int64  `json:"usedMemoryMB"`
}

// The statuses of a NodeOverview.
const (
	NodeReachable   = "reachable"
	NodeUnreachable = "unreachable"
	// NodeUnknown is for one that was seen earlier, and of which its region says nothing now.
	NodeUnknown = "unknown"
)

// Trends are what one gateway has seen lately.
type Trends struct {
	StepSeconds int `json:"stepSeconds"`
	// Regions has the points of each, oldest first.
	Regions map[string][]TrendPoint `json:"regions"`
}

// A TrendPoint covers the step that ends at its time.
type TrendPoint struct {
	Unix int64 `json:"unix"`
	// Answered says that the next three are known. They are as in RegionOverview.
	Answered     bool    `json:"answered"`
	Running      uint32  `json:"running"`
	UsedMemoryMB int64   `json:"usedMemoryMB"`
	RoundTripMs  float64 `json:"roundTripMs"`

	// Creates counts those that succeeded. Their times are within 3%.
	Creates     uint32  `json:"creates"`
	CreateP50Ms float64 `json:"createP50Ms"`
	CreateP95Ms float64 `json:"createP95Ms"`
}

// A ShownSandbox never has tokens.
type ShownSandbox struct {
	Sandbox
	Tenant  string `json:"tenant"`
	Runtime string `json:"runtime"`
	// Condition says why one whose state is running does not run now. It is empty if it does.
	Condition string `json:"condition,omitempty"`
	// HasPause says that it has a saved state to go back to, if its node is lost.
	HasPause bool `json:"hasPause,omitempty"`
	// Node is only for the operator.
	Node string `json:"node,omitempty"`
	// Ancestors are the sandboxes that it descends from by forks, its parent last.
	Ancestors []string `json:"ancestors,omitempty"`
}

// The conditions of a ShownSandbox.
const (
	ConditionUnreachable = "unreachable"
	ConditionSuspended   = "suspended"
	ConditionInTransit   = "in-transit"
)

// A SandboxPage has the newest first.
type SandboxPage struct {
	Sandboxes []ShownSandbox `json:"sandboxes"`
	NextToken string         `json:"nextToken,omitempty"`
	// MissingRegions may have more.
	MissingRegions []string `json:"missingRegions,omitempty"`
}

// A StepFork asks for one copy of a sandbox, as it was just after a step.
type StepFork struct {
	Step *int64 `json:"step"`
	// Timeout is in seconds.
	Timeout *int64 `json:"timeout"`
}

// A ForkedSandbox is the answer to a StepFork, and to the start of an isolate.
type ForkedSandbox struct {
	SandboxID string `json:"sandboxID"`
}

// The WebSocket subprotocols that open a terminal. A page cannot set other headers,
// so the second is followed by the key.
const (
	TerminalProtocol  = "skerry.terminal.v1"
	TerminalKeyPrefix = "skerry.key."
)

// A TerminalControl is a text message to a terminal. Binary ones are its input.
type TerminalControl struct {
	// If not zero, these are its new size.
	Columns uint16 `json:"columns,omitempty"`
	Rows    uint16 `json:"rows,omitempty"`
	// Drawn counts more bytes of output that the page is done with. Output waits for that.
	Drawn uint32 `json:"drawn,omitempty"`
}

// A TerminalEnd is the one text message from a terminal. Binary ones are its output.
type TerminalEnd struct {
	Reason string `json:"reason"`
}
