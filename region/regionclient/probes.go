package regionclient

import (
	"time"

	"skerry.dev/skerry/proto/schedulerpb"
)

// A Probe is what one scheduler has lately said of itself.
type Probe struct {
	Name, Address string
	// Status is nil if it has not answered.
	Status *schedulerpb.StatusResponse
}

// Probes returns one for each scheduler, and calls none of them.
func (r *Region) Probes() []Probe {
	r.mu.Lock()
	defer r.mu.Unlock()
	answers := heardSince(time.Now().Add(-LongTimeouts.Silence))
	probes := make([]Probe, len(r.schedulers))
	for i, s := range r.schedulers {
		probes[i] = Probe{Name: s.name, Address: s.address}
		if answers(s) {
			probes[i].Status = s.status
		}
	}
	return probes
}
