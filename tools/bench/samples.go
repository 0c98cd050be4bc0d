package bench

import (
	"math"
	"slices"
	"time"
)

// A Measure summarises samples, none of which is left out.
type Measure struct {
	Name    string  `json:"name"`
	Samples int     `json:"samples"`
	P50     float64 `json:"p50Ms"`
	P95     float64 `json:"p95Ms"`
	P99     float64 `json:"p99Ms"`
	Max     float64 `json:"maxMs"`
}

func summarise(name string, samples []time.Duration) Measure {
	sorted := slices.Sorted(slices.Values(samples))
	// By nearest rank, so that each figure is one that was measured.
	at := func(percent float64) float64 {
		rank := int(math.Ceil(percent / 100 * float64(len(sorted))))
		return float64(sorted[rank-1].Microseconds()) / 1000
	}
	return Measure{name, len(sorted), at(50), at(95), at(99), at(100)}
}
