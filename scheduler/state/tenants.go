package state

import (
	"fmt"
	"maps"
	"slices"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
)

// A Share is an amount of what running sandboxes take. As a quota, zero means no limit.
type Share struct {
	Sandboxes, CPUs, MemoryMB, GPUs uint64
}

// ShareOf is that of one sandbox of a size.
func ShareOf(cpus, memoryMB, gpus uint32) Share {
	return Share{1, uint64(cpus), uint64(memoryMB), uint64(gpus)}
}

// usedBy is what a sandbox takes now. It may be nil.
func usedBy(s *Sandbox) Share {
	if s == nil || s.Paused() {
		return Share{}
	}
	return ShareOf(s.Cpus, s.MemoryMb, s.Gpus)
}

// A QuotaError names a limit, such as "8 CPUs". It is an ErrQuota.
type QuotaError string

func (e QuotaError) Error() string { return "its limit of " + string(e) }
func (QuotaError) Unwrap() error   { return ErrQuota }

// An account is one tenant's. It stays when the tenant has nothing left.
type account struct {
	running Share
	// stored counts each pause and snapshot once, however many records share it.
	storedBytes int64
	storedUses  map[string]int

	cpuSeconds, gibSeconds, gpuSeconds float64
	asOfUnixMs                         int64
}

func (t *tables) account(tenant string) *account {
	a := t.accounts[tenant]
	if a == nil {
		a = &account{storedUses: map[string]int{}}
		t.accounts[tenant] = a
	}
	return a
}

// meter returns the account's totals at a time. One that is earlier than the last
// adds nothing, so they never fall.
func (a *account) meter(tenant string, nowUnixMs int64) *schedulerpb.Meter {
	m := &schedulerpb.Meter{
		Tenant:     tenant,
		CpuSeconds: a.cpuSeconds,
		GibSeconds: a.gibSeconds,
		GpuSeconds: a.gpuSeconds,
		AsOfUnixMs: max(a.asOfUnixMs, nowUnixMs),
	}
	if a.asOfUnixMs != 0 {
		// The conversions forbid fused operations, which would make voters differ by their CPUs.
		seconds := float64(m.AsOfUnixMs-a.asOfUnixMs) / 1000
		m.CpuSeconds += float64(float64(a.running.CPUs) * seconds)
		m.GibSeconds += float64(float64(a.running.MemoryMB) / 1024 * seconds)
		m.GpuSeconds += float64(float64(a.running.GPUs) * seconds)
	}
	return m
}

func (a *account) setMeter(m *schedulerpb.Meter) {
	a.cpuSeconds, a.gibSeconds, a.gpuSeconds, a.asOfUnixMs = m.CpuSeconds, m.GibSeconds, m.GpuSeconds, m.AsOfUnixMs
}

// book adds a sandbox to its tenant's account, or with a delta of -1 takes it out.
func (t *tables) book(s *Sandbox, delta int) {
	a := t.account(s.Tenant)
	if s.Paused() {
		a.store(s.Saved, delta)
		return
	}
	a.setMeter(a.meter(s.Tenant, t.nowUnixMs))
	share := usedBy(s)
	times := uint64(delta) // wraps around for -1
	a.running.Sandboxes += times
	a.running.CPUs += times * share.CPUs
	a.running.MemoryMB += times * share.MemoryMB
	a.running.GPUs += times * share.GPUs
}

func (a *account) store(saved *nodepb.Saved, delta int) {
	id := saved.GetId()
	before := a.storedUses[id]
	a.storedUses[id] += delta
	if before == 0 || a.storedUses[id] == 0 {
		a.storedBytes += int64(delta) * saved.GetOwnBytes()
	}
	if a.storedUses[id] == 0 {
		delete(a.storedUses, id)
	}
}

// checkQuota refuses only growth, so that a tenant above a new quota can still roll back.
func (t *tables) checkQuota(tenant string, quota, old, wanted Share) error {
	var used Share
	if a := t.accounts[tenant]; a != nil {
		used = a.running
	}
	over := func(limit, used, old, wanted uint64) bool {
		return limit > 0 && wanted > old && used-old+wanted > limit
	}
	switch {
	case over(quota.Sandboxes, used.Sandboxes, old.Sandboxes, wanted.Sandboxes):
		return QuotaError(fmt.Sprintf("%d running sandboxes", quota.Sandboxes))
	case over(quota.CPUs, used.CPUs, old.CPUs, wanted.CPUs):
		return QuotaError(fmt.Sprintf("%d CPUs (%d are in use, and the sandbox has %d)",
			quota.CPUs, used.CPUs, wanted.CPUs))
	case over(quota.MemoryMB, used.MemoryMB, old.MemoryMB, wanted.MemoryMB):
		return QuotaError(fmt.Sprintf("%d MB of memory (%d are in use, and the sandbox has %d)",
			quota.MemoryMB, used.MemoryMB, wanted.MemoryMB))
	case over(quota.GPUs, used.GPUs, old.GPUs, wanted.GPUs):
		return QuotaError(fmt.Sprintf("%d GPUs (%d are in use, and the sandbox has %d)",
			quota.GPUs, used.GPUs, wanted.GPUs))
	}
	return nil
}

// CheckQuota returns a QuotaError unless a tenant has room for a sandbox of a size,
// which takes the place of the one with that ID, if there is one.
func (s *Store) CheckQuota(tenant string, quota Share, id string, wanted Share) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.checkQuota(tenant, quota, usedBy(s.byID[id]), wanted)
}

// StoredBytes returns the size of a tenant's snapshots, paused sandboxes and timelines.
func (s *Store) StoredBytes(tenant string) uint64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if a := s.accounts[tenant]; a != nil {
		return uint64(a.storedBytes + s.timelines.bytes[tenant])
	}
	return 0
}

// Usage returns a tenant's, if it has had anything, or for "" every tenant's.
func (s *Store) Usage(only string, nowUnixMs int64) (all []*schedulerpb.Usage) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, tenant := range slices.Sorted(maps.Keys(s.accounts)) {
		if only == "" || only == tenant {
			a := s.accounts[tenant]
			all = append(all, &schedulerpb.Usage{
				Meter: a.meter(tenant, nowUnixMs), Sandboxes: uint32(a.running.Sandboxes),
				Cpus: a.running.CPUs, MemoryMb: a.running.MemoryMB, Gpus: a.running.GPUs,
				StoredBytes: uint64(a.storedBytes + s.timelines.bytes[tenant]),
			})
		}
	}
	return all
}

// OfTenant returns a tenant's sandboxes, running and paused.
func (s *Store) OfTenant(tenant string) (found []*Sandbox) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.byStart.AscendGreaterOrEqual(&Sandbox{Tenant: tenant}, func(sandbox *Sandbox) bool {
		if sandbox.Tenant == tenant {
			found = append(found, sandbox)
		}
		return sandbox.Tenant == tenant
	})
	return found
}

// MadeBy returns the IDs of the sandboxes that some API keys have made.
func (s *Store) MadeBy(keyIDs []string) (ids []string) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !slices.ContainsFunc(keyIDs, func(id string) bool { return s.perAPIKey[id] > 0 }) {
		return nil
	}
	wanted := map[string]bool{}
	for _, id := range keyIDs {
		wanted[id] = true
	}
	for id, sandbox := range s.byID {
		if wanted[sandbox.KeyId] {
			ids = append(ids, id)
		}
	}
	return ids
}
