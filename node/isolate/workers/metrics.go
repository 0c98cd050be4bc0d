package workers

import (
	"sync"
	"sync/atomic"

	"skerry.dev/skerry/region/telemetry"
)

type counts struct {
	turns, loads, retries atomic.Int64

	mu   sync.Mutex
	ends map[cause]int
}

func (c *counts) noteEnd(why cause) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ends == nil {
		c.ends = map[cause]int{}
	}
	c.ends[why]++
}

// Measure gives the metrics of a scrape.
func (p *Pool) Measure(s telemetry.Scrape) {
	p.measureNow(s)
	c := &p.counts
	s.Counter("skerry_node_turns_total", "Turns that workers have been given.", float64(c.turns.Load()))
	s.Counter("skerry_node_turn_loads_total", "Those for which the worker had to be sent the context's state.",
		float64(c.loads.Load()))
	s.Counter("skerry_node_turn_retries_total", "Those that were run again, since their worker had ended.",
		float64(c.retries.Load()))
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, why := range []cause{causeIdle, causeNoStart, causeStuck, causeSilent, causeLost, causeInvalid} {
		s.Counter("skerry_node_workers_ended_total", "Workers for isolates that have ended.",
			float64(c.ends[why]), "cause", string(why))
	}
}

func (p *Pool) measureNow(s telemetry.Scrape) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var running, waiting int
	for _, at := range p.places {
		running += at.turns
	}
	for _, q := range p.queues {
		waiting += q.count
	}
	s.Gauge("skerry_node_workers", "Machines that run isolates, with the spare.", float64(len(p.places)))
	s.Gauge("skerry_node_turns_running", "Turns of isolates that are in a worker now.", float64(running))
	s.Gauge("skerry_node_turns_waiting", "Turns of isolates that wait for a worker to have room.", float64(waiting))
}
