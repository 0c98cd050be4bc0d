package api

import "time"

// Values of Incident.Kind.
const (
	IncidentLost    = "lost"
	IncidentRewound = "rewound"
)

const (
	// IncidentsShownFor is how long a region lists an incident.
	IncidentsShownFor = 7 * 24 * time.Hour
	// IncidentsAreProblemsFor is how long one counts as a problem.
	IncidentsAreProblemsFor = 24 * time.Hour
)

// An Incident is a sandbox that was lost, or went back to an earlier state.
type Incident struct {
	Kind      string    `json:"kind"`
	Time      time.Time `json:"time"`
	SandboxID string    `json:"sandboxID"`
	Tenant    string    `json:"tenant"`
	Cause     string    `json:"cause"`
	// StateAt is the time of the state that it went back to.
	StateAt *time.Time `json:"stateAt,omitempty"`
}

// Losses are what a region's sandboxes have lost, and could lose.
type Losses struct {
	// Incidents are the latest, newest first.
	Incidents []Incident `json:"incidents,omitempty"`
	// Unprotected counts the durable sandboxes that may have a standby, and have none.
	Unprotected uint32 `json:"unprotected,omitempty"`
	// UnprotectedWhy has the reason for some of them, by their IDs.
	UnprotectedWhy map[string]string `json:"unprotectedWhy,omitempty"`
}
