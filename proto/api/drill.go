package api

import "time"

// DrillFormat is the version of Drill.
const DrillFormat = 1

// A Drill is the report of one, as a deployment keeps it. Its times are seconds since it began.
type Drill struct {
	Format int `json:"format"`
	// ID is given by the gateway.
	ID     string `json:"id,omitempty"`
	Name   string `json:"name"`
	Region string `json:"region"`
	// Fault is in words.
	Fault  string    `json:"fault"`
	Began  time.Time `json:"began"`
	Passed bool      `json:"passed"`

	// These two are of the durable canary that fared worst.
	TimeToRecoverSeconds float64 `json:"timeToRecoverSeconds"`
	WorkLostSeconds      float64 `json:"workLostSeconds"`
	// Requests are to the durable canaries.
	Requests       int     `json:"requests"`
	FailedRequests int     `json:"failedRequests"`
	Creates        int     `json:"creates"`
	FailedCreates  int     `json:"failedCreates"`
	FaultAt        float64 `json:"faultAt"`
	HealAt         float64 `json:"healAt"`

	// Lists leave these out.
	Checks   []DrillCheck  `json:"checks,omitempty"`
	Timeline []DrillMoment `json:"timeline,omitempty"`
	Canaries []DrillCanary `json:"canaries,omitempty"`
	Load     []DrillSpan   `json:"load,omitempty"`

	// Problem says why the gateway cannot read the report, of which it then has only the ID.
	Problem string `json:"problem,omitempty"`
}

// A DrillCheck is one condition for passing.
type DrillCheck struct {
	What   string `json:"what"`
	Passed bool   `json:"passed"`
}

// A DrillMoment is an entry of the timeline.
type DrillMoment struct {
	Seconds float64 `json:"seconds"`
	What    string  `json:"what"`
}

// A DrillCanary is what one sandbox went through.
type DrillCanary struct {
	Name      string `json:"name"`
	SandboxID string `json:"sandboxID"`
	// Region is where it was at the end.
	Region          string  `json:"region"`
	OutageSeconds   float64 `json:"outageSeconds"`
	WorkLostSeconds float64 `json:"workLostSeconds"`
	Requests        int     `json:"requests"`
	FailedRequests  int     `json:"failedRequests"`
}

// A DrillSpan is the calls that ended in the time since the span before, per second.
type DrillSpan struct {
	Seconds float64 `json:"seconds"`
	// Durable and Ordinary are those that one canary of the kind answered, on average.
	Durable  float64 `json:"durable"`
	Ordinary float64 `json:"ordinary"`
	Creates  float64 `json:"creates"`
	// Failed are of all three kinds.
	Failed float64 `json:"failed"`
}
