package api

import (
	"encoding/hex"
	"regexp"
	"time"
)

// KeyPattern is the form of an API key. Some SDK versions insist on it.
var KeyPattern = regexp.MustCompile(`^e2b_[0-9a-f]{40}$`)

// FormatKey makes an API key of the first 20 of some random bytes.
func FormatKey(random []byte) string { return "e2b_" + hex.EncodeToString(random[:20]) }

// DefaultTenant owns keys that are made without naming a tenant.
const DefaultTenant = "default"

// NewKey is the body of POST /admin/keys.
type NewKey struct {
	Name   string `json:"name,omitempty"`
	Tenant string `json:"tenant,omitempty"`
	// Secret is made by the gateway unless it is given.
	Secret string `json:"key,omitempty"`
}

// Key is an API key. Secret is given once, when the key is made.
type Key struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Tenant    string    `json:"tenant"`
	Hint      string    `json:"hint"`
	CreatedAt time.Time `json:"createdAt"`
	Secret    string    `json:"key,omitempty"`
}

// Tenant owns keys and sandboxes.
type Tenant struct {
	ID           string `json:"id"`
	MaxSandboxes uint32 `json:"maxSandboxes"` // in each region; 0 means no limit
	MicroVMOnly  bool   `json:"microVMOnly"`
}

// Template is the size and pool of a kind of sandbox.
type Template struct {
	ID                 string `json:"id"`
	CPUCount           uint32 `json:"cpuCount"`
	MemoryMB           uint32 `json:"memoryMB"`
	DiskSizeMB         uint32 `json:"diskSizeMB"`
	PoolSize           uint32 `json:"poolSize"`
	PreloadInterpreter bool   `json:"preloadInterpreter"`
}

// RegionStatus is one entry of GET /admin/status.
type RegionStatus struct {
	Region
	Problem string       `json:"problem,omitempty"`
	Nodes   []NodeStatus `json:"nodes"`
}

// NodeStatus is what a region's leader last heard from a node.
type NodeStatus struct {
	Name         string  `json:"name"`
	Reachable    bool    `json:"reachable"`
	Runtime      string  `json:"runtime"`
	Sandboxes    uint32  `json:"sandboxes"`
	MemoryMB     int64   `json:"memoryMB"`
	FreeMemoryMB int64   `json:"freeMemoryMB"`
	CPUs         float64 `json:"cpus"`
	FreeCPUs     float64 `json:"freeCpus"`
	// Warm counts pooled sandboxes, for each template that the node can start.
	Warm map[string]uint32 `json:"warm"`
	// Problems says why the node could not prepare other templates.
	Problems map[string]string `json:"problems,omitempty"`
	// Refused says why the node has not been let in.
	Refused string `json:"refused,omitempty"`
	// Frozen counts the paused sandboxes that it could resume at once.
	Frozen uint32 `json:"frozen"`
	// AgentPeakMB is the most memory that the agent's own process has had.
	AgentPeakMB int64 `json:"agentPeakMB"`
}
