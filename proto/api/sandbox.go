// Package api is the JSON of the public HTTP API: E2B's, and what Skerry adds.
package api

import (
	"encoding/json"
	"time"
)

// Headers.
const (
	HeaderAPIKey         = "X-API-Key"
	HeaderAccessToken    = "X-Access-Token"
	HeaderTrafficToken   = "E2B-Traffic-Access-Token"
	HeaderSandboxID      = "E2b-Sandbox-Id"
	HeaderSandboxPort    = "E2b-Sandbox-Port"
	HeaderNextToken      = "X-Next-Token"
	HeaderIdempotencyKey = "Idempotency-Key"

	HeaderLocation = "Skerry-Location"
	HeaderRegion   = "Skerry-Region"
	HeaderRuntime  = "Skerry-Runtime"
	// HeaderPool is PoolBypass in a create or a resume, and PoolHit or PoolMiss in its answer.
	HeaderPool = "Skerry-Pool"
	// HeaderExisted is "true" in the answer to a create whose name belonged to a sandbox already.
	HeaderExisted = "Skerry-Existed"
	// HeaderStoredBytes is what a pause or a snapshot added to the store.
	HeaderStoredBytes = "Skerry-Stored-Bytes"
	// HeaderOutputOffset asks for a command's output from there on, and says where it starts.
	HeaderOutputOffset = "Skerry-Output-Offset"
	// HeaderIgnore lists options that a request can do without, if this release lacks them.
	HeaderIgnore = "Skerry-Ignore"
	// HeaderMissingRegions lists the regions that an answer lacks, or that a change has yet to reach.
	HeaderMissingRegions = "Skerry-Missing-Regions"
)

// Values of HeaderPool.
const (
	PoolBypass = "bypass"
	PoolHit    = "hit"
	PoolMiss   = "miss"
)

// Metadata keys that carry options.
const (
	MetadataRegions = "skerry.regions" // the only regions where the sandbox may be
	MetadataDurable = "skerry.durable"
	MetadataRewind  = "skerry.rewind"
	MetadataImage   = "skerry.image" // an image's reference, to start from in place of a template
	MetadataName    = "skerry.name"  // stands for the sandbox's ID, within its tenant
	// These are for clients that cannot send the fields of the same names.
	MetadataCPUCount = "skerry.cpuCount"
	MetadataMemoryMB = "skerry.memoryMB"
)

// The templates that ship.
const (
	TemplateBase        = "base"
	TemplateInterpreter = "code-interpreter-v1"
)

// The states of a sandbox.
const (
	StateRunning = "running"
	StatePaused  = "paused"
)

// EnvdVersion is the version of E2B's daemon whose features ours has. SDKs
// choose what to send by it.
const EnvdVersion = "0.6.4"

// NewSandbox is the body of a create.
type NewSandbox struct {
	TemplateID string            `json:"templateID"`
	Timeout    *int64            `json:"timeout,omitempty"` // seconds
	Metadata   map[string]string `json:"metadata,omitempty"`
	EnvVars    map[string]string `json:"envVars,omitempty"`

	AutoPause       bool  `json:"autoPause,omitempty"`
	AutoPauseMemory *bool `json:"autoPauseMemory,omitempty"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume,omitzero"`
	Retention

	AllowInternetAccess *bool `json:"allow_internet_access,omitempty"` // true if nil
	// InternetAsInReplies is the same option, spelt as Sandbox has it. Either turns it off.
	InternetAsInReplies *bool   `json:"allowInternetAccess,omitempty"`
	Network             Network `json:"network,omitzero"`
	IAM                 IAM     `json:"iam,omitzero"`

	VolumeMounts []VolumeMount `json:"volumeMounts,omitempty"`

	// Secure is from older clients. Calls into a sandbox need its token, whatever it is.
	Secure *bool `json:"secure,omitempty"`
	// MCP is for the SDK that sends it to act on.
	MCP map[string]json.RawMessage `json:"mcp,omitempty"`

	// Zero leaves the template's.
	CPUCount uint32 `json:"cpuCount,omitempty"`
	MemoryMB uint32 `json:"memoryMB,omitempty"`
}

// Timeout is the body of a change of timeout.
type Timeout struct {
	Timeout *int64 `json:"timeout,omitempty"` // seconds from now
}

// Refresh is the body of POST /sandboxes/{id}/refreshes.
type Refresh struct {
	Duration *int64 `json:"duration,omitempty"` // seconds from now
}

// Sandbox answers create, connect, get and list. Lists leave out the tokens.
type Sandbox struct {
	SandboxID   string            `json:"sandboxID"`
	TemplateID  string            `json:"templateID"`
	Alias       string            `json:"alias"`
	ClientID    string            `json:"clientID"` // the region
	EnvdVersion string            `json:"envdVersion"`
	StartedAt   time.Time         `json:"startedAt"`
	EndAt       time.Time         `json:"endAt"`
	CPUCount    uint32            `json:"cpuCount"`
	MemoryMB    uint32            `json:"memoryMB"`
	DiskSizeMB  uint32            `json:"diskSizeMB"`
	State       string            `json:"state"`
	Metadata    map[string]string `json:"metadata,omitempty"`

	// When a paused sandbox is deleted. The Python SDK needs both, even as null.
	PausedRetentionSeconds *int64     `json:"pausedRetentionSeconds"`
	ExpiresAt              *time.Time `json:"expiresAt"`

	Lifecycle Lifecycle `json:"lifecycle"`
	// PauseMode is set while it is paused.
	PauseMode string `json:"pauseMode,omitempty"`

	VolumeMounts []VolumeMount `json:"volumeMounts,omitempty"`

	// Durability is set if it is durable.
	Durability *Durability `json:"durability,omitempty"`

	// Domain is DOMAIN in the names PORT-ID.DOMAIN. Without it, E2B's SDKs would use E2B's.
	Domain string `json:"domain,omitempty"`

	// Lists leave these out too.
	AllowInternetAccess *bool    `json:"allowInternetAccess,omitempty"`
	Network             *Network `json:"network,omitempty"`

	EnvdAccessToken    string `json:"envdAccessToken,omitempty"`
	TrafficAccessToken string `json:"trafficAccessToken,omitempty"`
}

// Region is one entry of GET /regions.
type Region struct {
	Name       string  `json:"name"`
	Healthy    bool    `json:"healthy"`
	DistanceKm float64 `json:"distanceKm"`
	Leader     string  `json:"leader"`
}
