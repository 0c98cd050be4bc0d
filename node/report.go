package node

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/release"
	"skerry.dev/skerry/region/membership/gossip"
)

// minReportGap bounds how often changes are gossiped.
const minReportGap = 20 * time.Millisecond

// reports is what the agent keeps to tell its schedulers about itself.
type reports struct {
	platform *nodepb.Platform
	// incarnation tells this agent from earlier ones on the node.
	incarnation uint64
	intervalMs  atomic.Uint32
	changed     chan struct{} // asks for a report ahead of the next heartbeat

	// mu is held while a report is made, so that one with a higher sequence is never older.
	mu       sync.Mutex
	sequence uint64
}

func newReports(platform *nodepb.Platform) *reports {
	return &reports{platform: platform, incarnation: uint64(time.Now().UnixNano()), changed: make(chan struct{}, 1)}
}

func (a *agent) report() *nodepb.Report {
	a.reports.mu.Lock()
	defer a.reports.mu.Unlock()
	a.reports.sequence++
	// These are read before the table. So a report that says that the agent is stopping has every
	// copy that was admitted before, and its stock is at least as new as the catalogue that it claims.
	stopping := a.stopping.Load()
	shuttingDown := a.shutdown.hasBegun()
	catalogueVersion := a.catalogue.current().GetCatalogueVersion()
	table := a.table.Status()
	host := a.monitor.Last()
	versions, images := a.host.Kept().List()
	extraImages, unusedImages := a.host.Kept().Extras()
	storeID, storeProblem := a.membership.status()
	return &nodepb.Report{
		Node:         a.cfg.Credentials.Name,
		Address:      a.cfg.Address,
		Platform:     a.reports.platform,
		Architecture: runtime.GOARCH,
		Release:      release.Version(),
		Incarnation:  a.reports.incarnation,
		Sequence:     a.reports.sequence,
		IntervalMs:   a.reports.intervalMs.Load(),
		SealKey:      a.cfg.Credentials.Keys.NodeSealKey(),
		KeysVersion:  a.cfg.Credentials.Keys.Version(),
		Stopping:     stopping,
		ShuttingDown: shuttingDown,

		Sandboxes:    table.Copies,
		Isolates:     table.Isolates,
		Starting:     table.Starting,
		Frozen:       table.Frozen,
		Fingerprint:  table.Fingerprint,
		FreeMemoryMb: table.FreeMB,
		IdleMemoryMb: table.IdleMB,
		Pressure:     table.Pressure,
		ReserveMb:    a.cfg.ReserveMB,
		Gpus:         table.GPUs,

		MemoryMb:      host.MemoryMB,
		CpuMillis:     host.CPUMillis,
		FreeCpuMillis: host.FreeCPUMillis,
		DiskMb:        host.Disk.Size >> 20,
		FreeDiskMb:    host.Disk.Free >> 20,
		AgentPeakMb:   host.AgentPeakMB,
		ToPause:       host.ToSuspend,

		CatalogueVersion: catalogueVersion,
		Templates:        table.Stock,
		Problems:         a.pool.Problems(),
		Versions:         versions,
		Images:           images,
		ExtraImages:      extraImages,
		UnusedImages:     unusedImages,

		StoreId:      storeID,
		StoreProblem: storeProblem,
		Watermark:    a.watermark.value.Load(),
		HasLabels:    true,
		Delivers:     true,
	}
}

// reportSoon is for changes that no reply to a command carries. It does not block.
func (a *agent) reportSoon() {
	select {
	case a.reports.changed <- struct{}{}:
	default:
	}
}

// publishReports gossips them until the agent stops.
func (a *agent) publishReports(member *gossip.Member) {
	for sleep(a.ctx, minReportGap) {
		interval := nodepb.ReportIntervalAmong(member.Size())
		a.reports.intervalMs.Store(uint32(interval.Milliseconds()))
		member.Publish(a.report())
		select {
		case <-a.ctx.Done():
		case <-a.reports.changed:
		case <-time.After(interval - minReportGap):
		}
	}
}
