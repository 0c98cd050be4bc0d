package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"time"
)

// The types of lifecycle events. E2B has the first six.
const (
	LifecycleCreated      = "sandbox.lifecycle.created"
	LifecycleUpdated      = "sandbox.lifecycle.updated"
	LifecyclePaused       = "sandbox.lifecycle.paused"
	LifecycleResumed      = "sandbox.lifecycle.resumed"
	LifecycleCheckpointed = "sandbox.lifecycle.checkpointed"
	LifecycleKilled       = "sandbox.lifecycle.killed"
	LifecycleTimedOut     = "sandbox.lifecycle.timed_out"
	LifecycleLost         = "sandbox.lifecycle.lost"
	LifecycleRewound      = "sandbox.lifecycle.rewound"
	LifecycleMoved        = "sandbox.lifecycle.moved"
	LifecycleFailedOver   = "sandbox.lifecycle.failed_over"

	// LifecyclePrefix is what they all start with.
	LifecyclePrefix = "sandbox.lifecycle."
)

// LifecycleTypes returns all the types.
func LifecycleTypes() []string {
	return []string{
		LifecycleCreated, LifecycleUpdated, LifecyclePaused, LifecycleResumed, LifecycleCheckpointed, LifecycleKilled,
		LifecycleTimedOut, LifecycleLost, LifecycleRewound, LifecycleMoved, LifecycleFailedOver,
	}
}

// The bounds of a request for a list of events.
const (
	MaxEventsPage   = 100
	MaxEventsOffset = 10_000
)

// A LifecycleEvent is one thing that has happened to a sandbox.
type LifecycleEvent struct {
	Version string `json:"version"`
	// ID is the same wherever, and however often, the event is given.
	ID   string `json:"id"`
	Type string `json:"type"`
	// Timestamp is later than that of the sandbox's event before.
	Timestamp   time.Time `json:"timestamp"`
	Category    string    `json:"eventCategory"`
	Label       string    `json:"eventLabel"`
	Data        EventData `json:"eventData"`
	SandboxID   string    `json:"sandboxId"`
	ExecutionID string    `json:"sandboxExecutionId"`
	TemplateID  string    `json:"sandboxTemplateId"`
	BuildID     string    `json:"sandboxBuildId"`
	Tenant      string    `json:"sandboxTeamId"`
}

// EventData has the details of a LifecycleEvent. Which of the optional ones it has depends on the type.
type EventData struct {
	Metadata map[string]string `json:"sandbox_metadata"`
	Region   string            `json:"region"`
	// State is the sandbox's after the event. It is empty once the sandbox has ended.
	State string `json:"state,omitempty"`
	// Execution is the one that a pause or a kill has ended.
	Execution  *Execution `json:"execution,omitempty"`
	SetTimeout *time.Time `json:"set_timeout,omitempty"`
	KillReason string     `json:"kill_reason,omitempty"`
	Reason     string     `json:"reason,omitempty"`
	Detail     string     `json:"detail,omitempty"`
	// From is the region or node that the sandbox has left, or the parent of a fork's child.
	From         string     `json:"from,omitempty"`
	RewoundTo    *time.Time `json:"rewound_to,omitempty"`
	SnapshotID   string     `json:"snapshot_id,omitempty"`
	CheckpointID string     `json:"checkpoint_id,omitempty"`
	Step         *uint64    `json:"step,omitempty"`
}

// An Execution is the time from a create or a resume to a pause or a kill.
type Execution struct {
	StartedAt    time.Time `json:"started_at"`
	CPUs         uint32    `json:"vcpu_count"`
	MemoryMB     uint32    `json:"memory_mb"`
	Milliseconds int64     `json:"execution_time"`
}

// Values of EventData.Reason and KillReason, beside EventRegionLost, EventNodeLost and EventCrashed.
const (
	ReasonRequest   = "request"
	ReasonTimeout   = "timeout"
	ReasonRetention = "retention"
	ReasonNetwork   = "network"
	ReasonRollback  = "rollback"
	ReasonTimeline  = "timeline"
	ReasonLost      = "lost"
	ReasonRevoked   = "revoked"
	ReasonAbandoned = "abandoned"
)

// WebhookSettings is the body that makes a webhook, or changes one. A change leaves alone what it leaves out.
type WebhookSettings struct {
	Name    *string  `json:"name,omitempty"`
	URL     *string  `json:"url,omitempty"`
	Enabled *bool    `json:"enabled,omitempty"`
	Events  []string `json:"events,omitempty"`
	Secret  *string  `json:"signatureSecret,omitempty"`
}

// A Webhook is a URL to which a tenant's events are posted.
type Webhook struct {
	ID        string    `json:"id"`
	Tenant    string    `json:"teamId"`
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"createdAt"`
	URL       string    `json:"url"`
	Enabled   bool      `json:"enabled"`
	Events    []string  `json:"events"`
	// Status is given by a get and a list, if any region answers.
	Status *WebhookStatus `json:"status,omitempty"`
}

// WebhookStatus counts a webhook's events.
type WebhookStatus struct {
	Waiting   uint64 `json:"waiting"`
	Delivered uint64 `json:"delivered"`
	// Dropped are those that a bound has removed before they were delivered.
	Dropped uint64 `json:"dropped"`
	// LastError says why the latest attempt that failed did, while any event waits for another.
	LastError   string     `json:"lastError,omitempty"`
	LastErrorAt *time.Time `json:"lastErrorAt,omitempty"`
}

// The headers of a request to a webhook.
const (
	HeaderWebhookID        = "E2b-Webhook-Id"
	HeaderDeliveryID       = "E2b-Delivery-Id"
	HeaderSignatureVersion = "E2b-Signature-Version"
	HeaderSignature        = "E2b-Signature"
)

// SignWebhook returns the value of HeaderSignature for a body.
func SignWebhook(secret string, body []byte) string {
	sum := sha256.Sum256(append([]byte(secret), body...))
	return base64.RawStdEncoding.EncodeToString(sum[:])
}

// IsWebhookSigned reports whether a request to a webhook was made with its secret.
func IsWebhookSigned(secret string, body []byte, signature string) bool {
	return subtle.ConstantTimeCompare([]byte(SignWebhook(secret, body)), []byte(signature)) == 1
}
