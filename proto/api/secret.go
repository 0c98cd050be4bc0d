package api

import "time"

// NewSecret is the body that makes a secret, and without Name the one that updates it.
type NewSecret struct {
	Name     string            `json:"name,omitempty"`
	Value    string            `json:"value"`
	Metadata map[string]string `json:"metadata,omitzero"` // an update without it keeps the old

	// RandomizedPlaceholder is recognised only so that asking for it is an error.
	RandomizedPlaceholder bool `json:"randomizedPlaceholder,omitempty"`
}

// Secret describes one. Its value is never given out.
type Secret struct {
	SecretID       string            `json:"secretID"`
	Name           string            `json:"name"`
	CurrentVersion uint64            `json:"currentVersion"`
	Metadata       map[string]string `json:"metadata"`
	CreatedAt      time.Time         `json:"createdAt"`
	UpdatedAt      time.Time         `json:"updatedAt"`
	// Placeholder stands for it in a rule's header.
	Placeholder           string `json:"placeholder,omitempty"`
	RandomizedPlaceholder bool   `json:"randomizedPlaceholder"`
}
