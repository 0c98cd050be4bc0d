package api

// Settled is the answer to GET /admin/settled: whether a process can be restarted now.
type Settled struct {
	Settled bool `json:"settled"`
	// WaitingFor says why not.
	WaitingFor []string `json:"waitingFor"`
}
