package regionclient

import "time"

const (
	probeInterval = 500 * time.Millisecond

	// Probes in a row that change a region's health.
	probesToFall    = 3
	probesToElect   = 8 // in place of probesToFall, while a majority answers
	minProbesToRise = 4
	maxProbesToRise = 16

	// A region that falls within flapWindow of rising is flapping.
	flapWindow = time.Minute
)

// health is quick to fall and slow to rise, and slower still for a region that
// keeps falling, so that traffic does not swing between regions.
type health struct {
	healthy bool
	streak  int // probes in a row that disagree with healthy
	toRise  int // zero until the first fall, so that a new region is used at once
	rose    time.Time
}

func (h *health) probeSucceeded(now time.Time) {
	if h.healthy {
		h.streak = 0
		return
	}
	h.streak++
	if h.streak >= h.toRise {
		h.healthy = true
		h.streak = 0
		h.rose = now
	}
}

func (h *health) probeFailed(now time.Time, toFall int) {
	if !h.healthy {
		h.streak = 0
		return
	}
	h.streak++
	if h.streak >= toFall {
		h.fall(now)
	}
}

// fall takes effect at once: a failed request has already cost a user time.
func (h *health) fall(now time.Time) {
	if h.healthy {
		if now.Sub(h.rose) > flapWindow {
			h.toRise = 0
		}
		h.toRise = min(max(2*h.toRise, minProbesToRise), maxProbesToRise)
	}
	h.healthy = false
	h.streak = 0
}
