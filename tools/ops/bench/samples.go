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

// Summarise needs at least one sample.
func Summarise(name string, samples []time.Duration) Measure {
	sorted := slices.Sorted(slices.Values(samples))
	// By nearest rank, so that each figure is one that was measured.
	at := func(percent float64) float64 {
		rank := int(math.Ceil(percent / 100 * float64(len(sorted))))
		return float64(sorted[rank-1].Microseconds()) / 1000
	}
	return Measure{Name: name, Samples: len(sorted), P50: at(50), P95: at(95), P99: at(99), Max: at(100)}
}

// samples are times, by their measure.
type samples map[string][]time.Duration

func (s samples) add(name string, took time.Duration) { s[name] = append(s[name], took) }

// time adds how long fn takes.
func (s samples) time(name string, fn func() error) error {
	began := time.Now()
	err := fn()
	s.add(name, time.Since(began))
	return err
}

// median returns zero for no values.
func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
