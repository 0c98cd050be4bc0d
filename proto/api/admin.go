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

// The scopes of a key. Neither reaches beyond its tenant.
const (
	ScopeUser = "user"
	// ScopeAdmin also manages the tenant's keys, and reads its usage and audit log.
	ScopeAdmin = "admin"
	// ScopeOperator is the deployment's own admin key, in the audit log.
	ScopeOperator = "operator"
)

// NewKey is the body of POST /admin/keys.
type NewKey struct {
	Name   string `json:"name,omitempty"`
	Tenant string `json:"tenant,omitempty"`
	Scope  string `json:"scope,omitempty"` // ScopeUser if empty
	// Secret is made by the gateway unless it is given.
	Secret string `json:"key,omitempty"`
}

// Key is an API key. Secret is given once, when the key is made.
type Key struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Tenant    string    `json:"tenant"`
	Scope     string    `json:"scope"`
	Hint      string    `json:"hint"`
	CreatedAt time.Time `json:"createdAt"`
	Secret    string    `json:"key,omitempty"`
}

// Tenant owns keys, secrets and sandboxes. A limit of 0 means none.
type Tenant struct {
	ID          string `json:"id"`
	MicroVMOnly bool   `json:"microVMOnly"`
	// NoGPUs keeps its sandboxes from having any.
	NoGPUs bool `json:"noGpus,omitempty"`
	// Regions, if not empty, are the only ones where its sandboxes and their checkpoints may be.
	Regions []string `json:"regions,omitempty"`

	// In each region.
	MaxSandboxes   uint32 `json:"maxSandboxes"`
	MaxCPUs        uint32 `json:"maxCpus"`
	MaxMemoryMB    uint64 `json:"maxMemoryMB"`
	MaxStoredBytes uint64 `json:"maxStoredBytes"`
	MaxGPUs        uint32 `json:"maxGpus,omitempty"`
	// At each gateway.
	RequestsPerSecond uint32 `json:"requestsPerSecond"`

	// The ceiling on what its sandboxes may reach.
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`
}

// Usage is one tenant's in one region, and an entry of GET /admin/usage.
type Usage struct {
	Tenant string `json:"tenant"`
	Region string `json:"region"`

	// The sizes of its sandboxes, times how long they have run. These only grow.
	CPUSeconds float64 `json:"cpuSeconds"`
	GiBSeconds float64 `json:"gibSeconds"`
	GPUSeconds float64 `json:"gpuSeconds,omitempty"`

	// What counts against its quotas now.
	Sandboxes   uint32 `json:"sandboxes"`
	CPUs        uint64 `json:"cpus"`
	MemoryMB    uint64 `json:"memoryMB"`
	StoredBytes uint64 `json:"storedBytes"`
	GPUs        uint64 `json:"gpus,omitempty"`
}

// AuditFormat is the version of AuditEvent.
const AuditFormat = 1

// An AuditEvent is a line of a gateway's audit log.
type AuditEvent struct {
	Format int       `json:"format"`
	Time   time.Time `json:"time"`
	// RequestID is as in the processes' logs. A client may have chosen it.
	RequestID string `json:"requestID,omitempty"`
	// Tenant is the key's, or the one that the operator acted on.
	Tenant string `json:"tenant,omitempty"`
	KeyID  string `json:"keyID,omitempty"`
	Scope  string `json:"scope,omitempty"` // empty if the key was refused
	Client string `json:"client"`
	// Action is the method and the route, such as "DELETE /sandboxes/:id".
	Action  string   `json:"action"`
	Target  string   `json:"target,omitempty"`
	Created []string `json:"created,omitempty"`
	Status  int      `json:"status"`
}

// Template is the size and pool of a kind of sandbox.
type Template struct {
	ID                 string `json:"id"`
	CPUCount           uint32 `json:"cpuCount"`
	MemoryMB           uint32 `json:"memoryMB"`
	DiskSizeMB         uint32 `json:"diskSizeMB"`
	PoolSize           uint32 `json:"poolSize"`
	PreloadInterpreter bool   `json:"preloadInterpreter"`
	ExtraImage         string `json:"extraImage,omitempty"`
	// Isolate is "javascript" or "python" for an isolate with that default language, and empty for a machine.
	Isolate string `json:"isolate,omitempty"`
}

// RegionStatus is one entry of GET /admin/status.
type RegionStatus struct {
	Region
	// Position is as in the Skerry-Location header.
	Position string       `json:"position"`
	Problem  string       `json:"problem,omitempty"`
	Nodes    []NodeStatus `json:"nodes"`
	// Schedulers are as this gateway finds them, also while the region has no leader.
	Schedulers []SchedulerStatus `json:"schedulers"`

	// ReservedFor, if not empty, has the only tenants that it serves.
	ReservedFor []string `json:"reservedFor,omitempty"`

	// Leased says that its durable sandboxes may run.
	Leased   bool `json:"leased"`
	Draining bool `json:"draining"`
	// Forced names the regions that it takes to be down on an operator's word.
	Forced []string `json:"forced,omitempty"`
	// Sandboxes counts its own, also the paused, and Replicas those that it is the standby for.
	Sandboxes uint32 `json:"sandboxes"`
	Durable   uint32 `json:"durable"`
	Replicas  uint32 `json:"replicas"`
	// ImagesLeft counts the images of templates that its drain has yet to hand to other regions.
	ImagesLeft uint32 `json:"imagesLeft,omitempty"`
	// Stuck says, for some sandboxes, why they have not been moved or restored.
	Stuck map[string]string `json:"stuck,omitempty"`
	Losses
	// Problems are what else its leader wants an operator to look into.
	Problems []string `json:"problems,omitempty"`
}

// MaxStuck bounds RegionStatus.Stuck.
const MaxStuck = 20

// What a scheduler is in its region, and in the federation.
const (
	StateLeader      = "leader"
	StateFollower    = "follower"
	StateUnreachable = "unreachable"
)

// SchedulerStatus is what a gateway last heard from a scheduler.
type SchedulerStatus struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	State   string `json:"state"`
	// Federation is its state among the federation's voters, or empty if it is not one.
	Federation string `json:"federation,omitempty"`
	Release    string `json:"release,omitempty"`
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
	Refused  string `json:"refused,omitempty"`
	Draining bool   `json:"draining"`
	// Pressure says why it takes no sandboxes now, for lack of memory or disk.
	Pressure string `json:"pressure,omitempty"`
	// Assigned counts the sandboxes that a drain has yet to move.
	Assigned uint32 `json:"assigned"`
	// Frozen counts the paused sandboxes that it could resume at once.
	Frozen uint32 `json:"frozen"`
	// AgentPeakMB is the most memory that the agent's own process has had.
	AgentPeakMB int64 `json:"agentPeakMB"`
	// These are empty for a node of a release that does not say.
	Release    string `json:"release,omitempty"`
	DiskMB     int64  `json:"diskMB,omitempty"`
	FreeDiskMB int64  `json:"freeDiskMB,omitempty"`
	// GPUs is nil unless the operator has given it some.
	GPUs *NodeGPUs `json:"gpus,omitempty"`
}
