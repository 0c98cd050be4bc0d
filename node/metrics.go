package node

import (
	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/telemetry"
)

const megabyte = 1 << 20

// measure gives the metrics of a scrape.
func (a *agent) measure(s telemetry.Scrape) {
	r := a.report()
	s.Gauge("skerry_node_info", "Always 1.", 1, "runtime", r.Platform.GetRuntime())
	s.Gauge("skerry_node_memory_bytes", "What sandboxes may use in all.", float64(r.MemoryMb*megabyte))
	s.Gauge("skerry_node_memory_free_bytes", "What is left of that. The pool and the frozen count as free.",
		float64(r.FreeMemoryMb*megabyte))
	s.Gauge("skerry_node_cpus", "The host's CPUs, or its cgroup's quota.", float64(r.CpuMillis)/1000)
	s.Gauge("skerry_node_cpus_free", "How many of them were idle in the last second.", float64(r.FreeCpuMillis)/1000)
	s.Flag("skerry_node_admitted", "Whether the node has joined its region's store, without which it gets no sandboxes.",
		r.StoreId != "")
	if d, err := diskspace.Measure(a.cfg.Dir); err == nil {
		s.Gauge("skerry_node_disk_bytes", "The size of the file system under the node's directory.", float64(d.Size))
		s.Gauge("skerry_node_disk_free_bytes", "What is free there.", float64(d.Free))
		s.Gauge("skerry_node_disk_reserve_bytes", "How much of that guests cannot take.", float64(d.Reserve()))
	}
	var stalled int
	for _, in := range a.host.Working() {
		if in.Stalled() {
			stalled++
		}
	}
	s.Gauge("skerry_node_stalled_machines", "Sandboxes and builds that stand still until there is memory or disk.",
		float64(stalled))
	s.Flag("skerry_node_pressure", "Whether the node takes no new sandboxes, for lack of memory or disk.",
		r.Pressure != "")
	measureGPUs(s, r.Gpus)
	a.table.Measure(s)
	a.pool.Measure(s)
	a.workers.Measure(s)
	a.builder.Measure(s)
	a.host.Egress().Measure(s)
}

// measureGPUs takes nil for a node that has been given none.
func measureGPUs(s telemetry.Scrape, gpus *nodepb.GPUs) {
	for state, count := range map[string]uint32{
		"free":           gpus.GetFree(),
		"taken":          gpus.GetUsable() - gpus.GetFree(),
		"out_of_service": gpus.GetTotal() - gpus.GetUsable(),
	} {
		s.Gauge("skerry_node_gpus", "The GPUs that the node has been given.", float64(count), "state", state)
	}
	s.Flag("skerry_node_gpu_problem", "Whether some of them are out of service, or none was found.",
		gpus.GetProblem() != "")
}
