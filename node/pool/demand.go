package pool

import "time"

const (
	// demandWindow is how long a pool keeps what it has grown by and not needed.
	demandWindow = time.Minute
	// maxDefaultGrowthMB keeps a large node from restoring thousands after one burst.
	maxDefaultGrowthMB = 4096
)

// DefaultGrowthMB is the Config.GrowthMB of a node that has memoryMB for sandboxes.
func DefaultGrowthMB(memoryMB int64) int64 { return min(memoryMB/10, maxDefaultGrowthMB) }

// SetGrowth replaces Config.GrowthMB. Pools that have grown by more shrink as they go unused.
func (p *Pool) SetGrowth(mb int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cfg.GrowthMB = mb
}

// A demand is how far an entry has grown beyond its template's pool size.
type demand struct {
	extra int
	// fewest is the least that has been warm since the window began.
	fewest int
	since  time.Time
}

// size is how many the entry should have warm.
func (e *entry) size() int {
	if e.template.PoolSize == 0 {
		return 0
	}
	return int(e.template.PoolSize) + e.demand.extra
}

// noteMiss makes room for the sandbox that an entry has lacked, if Config.GrowthMB allows.
// The caller holds mu.
func (p *Pool) noteMiss(missed *entry, now time.Time) {
	if missed.size() == 0 || missed.snapshot == nil {
		return
	}
	grownMB := p.costMB(missed)
	for _, e := range p.entries {
		if e.snapshot != nil {
			grownMB += int64(e.demand.extra) * p.costMB(e)
		}
	}
	missed.demand.fewest = 0
	missed.demand.since = now
	if grownMB <= p.cfg.GrowthMB {
		missed.demand.extra++
	}
}

// age gives up half of what has stayed unused for a whole window.
func (d *demand) age(warm int, now time.Time) {
	d.fewest = min(d.fewest, warm)
	if now.Sub(d.since) >= demandWindow {
		*d = demand{extra: max(0, d.extra-(d.fewest+1)/2), fewest: warm, since: now}
	}
}
