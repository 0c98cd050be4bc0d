package node

import (
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/region/telemetry"
)

const megabyte = 1 << 20

// A disk is the file system under a node's directory.
type disk struct{ sizeMB, freeMB int64 }

// measureDisk returns zeros if it cannot.
func measureDisk(dir string) disk {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil {
		return disk{}
	}
	return disk{int64(fs.Blocks) * fs.Bsize / megabyte, int64(fs.Bavail) * fs.Bsize / megabyte}
}

// giveMetrics is for a scrape.
func (a *agent) giveMetrics(s telemetry.Scrape) {
	a.mu.Lock()
	var fenced int
	for _, sandbox := range a.sandboxes {
		if sandbox.lease != nil && sandbox.instance != nil && !sandbox.lease.Valid() {
			fenced++
		}
	}
	states := map[string]int{"running": len(a.sandboxes) - int(a.starting) - fenced, "starting": int(a.starting), "fenced": fenced, "frozen": len(a.frozen)}
	a.mu.Unlock()
	for state, count := range states {
		s.Gauge("skerry_node_sandboxes", "Sandboxes that the node holds, apart from its pool.", float64(count), "state", state)
	}

	r := a.report()
	s.Gauge("skerry_node_info", "Always 1.", 1, "runtime", r.Platform.GetRuntime())
	s.Gauge("skerry_node_memory_bytes", "What sandboxes may use in all.", float64(r.MemoryMb*megabyte))
	s.Gauge("skerry_node_memory_free_bytes", "What is left of that. The pool and the frozen count as free.", float64(r.FreeMemoryMb*megabyte))
	s.Gauge("skerry_node_cpus", "The host's CPUs.", float64(r.CpuMillis)/1000)
	s.Gauge("skerry_node_cpus_free", "How many of them were idle in the last second.", float64(r.FreeCpuMillis)/1000)
	s.Flag("skerry_node_admitted", "Whether the node has joined its region's store, without which it gets no sandboxes.", r.StoreId != "")
	if d := measureDisk(a.cfg.Dir); d.sizeMB > 0 {
		s.Gauge("skerry_node_disk_bytes", "The size of the file system under the node's directory.", float64(d.sizeMB*megabyte))
		s.Gauge("skerry_node_disk_free_bytes", "What is free there.", float64(d.freeMB*megabyte))
	}
	a.pool.Measure(s)
	a.builder.Measure(s)
	a.host.Egress().Measure(s)
}
