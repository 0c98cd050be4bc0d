package pool

import "skerry.dev/skerry/region/telemetry"

// tenantsLabel stands for all of tenants' own templates, whose number has no bound. No
// template can have that name.
const tenantsLabel = "_tenants"

// Measure gives the pool's metrics.
func (p *Pool) Measure(s telemetry.Scrape) {
	type counts struct{ warm, wanted, failing float64 }
	byLabel := map[string]counts{}
	p.mu.Lock()
	for label, entry := range p.entries {
		if entry.built != nil {
			label = tenantsLabel
		}
		c := byLabel[label]
		c.warm += float64(len(entry.warm))
		c.wanted += float64(entry.template.PoolSize)
		if entry.problem != "" {
			c.failing++
		}
		byLabel[label] = c
	}
	p.mu.Unlock()
	for label, c := range byLabel {
		s.Gauge("skerry_pool_warm", "Sandboxes that are ready to be taken.", c.warm, "template", label)
		s.Gauge("skerry_pool_size", "How many the pool should have.", c.wanted, "template", label)
		s.Gauge("skerry_templates_failing", "Templates that the node could not prepare.", c.failing, "template", label)
	}
}
