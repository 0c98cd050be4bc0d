// Package trends keeps the last hour of what a gateway has seen of each region, for the
// console's charts. It reads no clock.
package trends

import (
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/api"
)

const (
	// Step is the time between samples, and Span how long they are kept.
	Step = 5 * time.Second
	Span = time.Hour

	maxPoints = 180
	// growth is from one bucket of a histogram to the next.
	growth = 1.05
)

// A History is safe for concurrent use, and its zero value is empty.
type History struct {
	mu      sync.Mutex
	samples map[string][]sample  // by region, oldest first
	pending map[string]histogram // the creates since each region's last sample
}

type sample struct {
	api.TrendPoint
	creates histogram
}

// A histogram counts times by their logarithms, so that any two can be added up.
type histogram map[int16]uint32

// quantile returns milliseconds. The histogram has count times.
func (h histogram) quantile(q float64, count uint32) float64 {
	var seen uint32
	for _, bucket := range slices.Sorted(maps.Keys(h)) {
		seen += h[bucket]
		if float64(seen) >= q*float64(count) {
			return math.Round(math.Pow(growth, float64(bucket))/10) / 100
		}
	}
	return 0
}

// Created notes a create, which becomes part of the region's next sample.
func (h *History) Created(region string, took time.Duration) {
	bucket := int16(math.Round(math.Log(float64(max(took.Microseconds(), 1))) / math.Log(growth)))
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.pending == nil {
		h.pending = map[string]histogram{}
	}
	if h.pending[region] == nil {
		h.pending[region] = histogram{}
	}
	h.pending[region][bucket]++
}

// Sample adds how the regions are now, and forgets any other region.
func (h *History) Sample(now time.Time, regions []api.RegionOverview) {
	h.mu.Lock()
	defer h.mu.Unlock()
	samples := map[string][]sample{}
	for _, r := range regions {
		kept := h.samples[r.Name]
		point := api.TrendPoint{
			Unix:         now.Unix(),
			Answered:     r.Answered,
			Running:      r.Running,
			UsedMemoryMB: r.UsedMemoryMB,
			RoundTripMs:  r.RoundTripMs,
		}
		samples[r.Name] = append(kept[max(0, len(kept)+1-int(Span/Step)):], sample{point, h.pending[r.Name]})
	}
	h.samples = samples
	h.pending = nil
}

// Read returns the window that ends now, in steps that keep it short.
func (h *History) Read(now time.Time, window time.Duration) api.Trends {
	step := int64(Step.Seconds() * max(1, math.Ceil(float64(window)/float64(maxPoints*Step))))
	trends := api.Trends{StepSeconds: int(step), Regions: map[string][]api.TrendPoint{}}
	h.mu.Lock()
	defer h.mu.Unlock()
	for region, samples := range h.samples {
		points := []api.TrendPoint{}
		for len(samples) > 0 {
			n := 1
			for n < len(samples) && samples[n].Unix/step == samples[0].Unix/step {
				n++
			}
			if point := merge(samples[:n]); point.Unix >= now.Add(-window).Unix() {
				points = append(points, point)
			}
			samples = samples[n:]
		}
		trends.Regions[region] = points
	}
	return trends
}

// merge keeps the peaks, and shows an outage however short it was.
func merge(samples []sample) api.TrendPoint {
	point := api.TrendPoint{Answered: true}
	creates := histogram{}
	for _, s := range samples {
		point.Unix = s.Unix
		point.Answered = point.Answered && s.Answered
		point.Running = max(point.Running, s.Running)
		point.UsedMemoryMB = max(point.UsedMemoryMB, s.UsedMemoryMB)
		point.RoundTripMs = max(point.RoundTripMs, s.RoundTripMs)
		for bucket, count := range s.creates {
			creates[bucket] += count
			point.Creates += count
		}
	}
	point.CreateP50Ms = creates.quantile(0.5, point.Creates)
	point.CreateP95Ms = creates.quantile(0.95, point.Creates)
	return point
}
