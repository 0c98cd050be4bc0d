package api

import "time"

// NewSnapshot is the body of POST /sandboxes/{id}/snapshots.
type NewSnapshot struct {
	Name   string `json:"name,omitempty"`
	Memory *bool  `json:"memory,omitempty"` // false keeps only the files
}

// Snapshot is a saved sandbox. Its ID, or its name, serves as a template.
type Snapshot struct {
	SnapshotID string    `json:"snapshotID"`
	Names      []string  `json:"names"`
	SandboxID  string    `json:"sandboxID"`
	CreatedAt  time.Time `json:"createdAt"`
	Mode       string    `json:"mode"`

	// It restores only on a node that has these. Empty means any.
	Runtime        string `json:"runtime"`
	RuntimeVersion string `json:"runtimeVersion"`
	CPU            string `json:"cpu"`
}
