package api

import "time"

// How long a join token lasts.
const (
	DefaultTokenSeconds = 15 * 60
	MaxTokenSeconds     = 24 * 60 * 60
)

// NewJoinToken asks for a token with which hosts join.
type NewJoinToken struct {
	Roles []string `json:"roles"`
	// Region is for a scheduler or a node.
	Region string `json:"region,omitempty"`
	// Position, as LAT,LON, and Tenants describe a new region.
	Position string   `json:"position,omitempty"`
	Tenants  []string `json:"tenants,omitempty"`
	// Uses is 1 if zero, and Seconds is DefaultTokenSeconds.
	Uses    uint32 `json:"uses,omitempty"`
	Seconds uint32 `json:"seconds,omitempty"`
}

// JoinToken describes one.
type JoinToken struct {
	ID        string    `json:"id"`
	Roles     []string  `json:"roles"`
	Region    string    `json:"region,omitempty"`
	UsesLeft  uint32    `json:"usesLeft"`
	ExpiresAt time.Time `json:"expiresAt"`
	// Token, and the Addresses of the schedulers that it leads to, are given only when it is made.
	Token     string   `json:"token,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
}

// The states of a Member.
const (
	// MemberJoined is a scheduler's until its first start.
	MemberJoined = "joined"
	MemberActive = "member"
	// MemberLeaving is a removed scheduler's while a Raft group still counts on it.
	MemberLeaving = "leaving"
	MemberRemoved = "removed"
)

// Member is a gateway, a scheduler or a node.
type Member struct {
	Name    string `json:"name"`
	Role    string `json:"role"`
	Region  string `json:"region,omitempty"`
	Address string `json:"address,omitempty"`
	State   string `json:"state,omitempty"`
	// Voter says that a scheduler is one of the federation's.
	Voter bool `json:"voter,omitempty"`
}

// NewRotation asks for the deployment's keys to be replaced.
type NewRotation struct {
	// RevokeTokens also ends every token that the old keys have made. A client then has to
	// connect to its sandbox or volume again.
	RevokeTokens bool `json:"revokeTokens,omitempty"`
}

// Rotation is one that has been made.
type Rotation struct {
	// Generation counts the rotations.
	Generation uint32 `json:"generation"`
	// Behind names the schedulers and nodes that have not confirmed the new keys. They get them once they are back.
	Behind []string `json:"behind"`
	// SecretsLeft have yet to be sealed for the new key. They work meanwhile.
	SecretsLeft int `json:"secretsLeft"`
}
