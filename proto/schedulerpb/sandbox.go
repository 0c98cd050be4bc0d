// Package schedulerpb is what gateways ask of a region.
package schedulerpb

import (
	"cmp"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
)

// CompareStart is the order of lists: by start, and then by ID. It is the same
// in every region, so that a gateway can merge their pages.
func CompareStart(a, b *Sandbox) int {
	return cmp.Or(cmp.Compare(a.StartedUnixMs, b.StartedUnixMs), cmp.Compare(a.Id, b.Id))
}

// Name returns the sandbox's skerry.name, or "".
func (s *Sandbox) Name() string { return s.GetMetadata()[api.MetadataName] }

// Paused reports whether the sandbox is safe in the store, and runs nowhere.
func (s *Sandbox) Paused() bool { return s.GetPausedUnixMs() != 0 }

// Running reports whether the sandbox is neither paused nor being paused.
func (s *Sandbox) Running() bool { return s != nil && !s.Paused() && s.Pausing == nil }

// WakesOnTraffic reports whether a call may resume the paused sandbox. One
// without its memory would come back without what the call was meant for.
func (s *Sandbox) WakesOnTraffic() bool {
	if s.GetSuspended() {
		return true
	}
	return s.GetLifecycle().GetWakeOnTraffic() && !s.Saved.GetDiskOnly()
}

// Asleep reports whether the sandbox is paused as its user sees it.
func (s *Sandbox) Asleep() bool { return s.Paused() && !s.InTransit && !s.Suspended }

// Durable reports whether the sandbox is checkpointed, and acts only under a lease.
func (s *Sandbox) Durable() bool { return s.GetDurability() != nil }

// Home returns the region that the sandbox is in.
func (s *Sandbox) Home() string {
	born, _ := ids.BirthRegion(s.GetId())
	return cmp.Or(s.GetRegion(), born)
}

// Bare returns a copy without Saved, which means nothing outside its own region's store.
func (c *Checkpoint) Bare() *Checkpoint {
	return &Checkpoint{Id: c.GetId(), TakenUnixMs: c.GetTakenUnixMs(), Epoch: c.GetEpoch()}
}
