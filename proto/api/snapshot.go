package api

import "time"

// NewSnapshot is the body of POST /sandboxes/{id}/snapshots.
type NewSnapshot struct {
	Name string `json:"name,omitempty"`
}

// Snapshot is a saved sandbox. Its ID serves as a template.
type Snapshot struct {
	SnapshotID string    `json:"snapshotID"`
	Names      []string  `json:"names"`
	SandboxID  string    `json:"sandboxID"`
	CreatedAt  time.Time `json:"createdAt"`

	// It restores only where these are the same.
	Runtime        string `json:"runtime"`
	RuntimeVersion string `json:"runtimeVersion"`
	CPU            string `json:"cpu"`
}
