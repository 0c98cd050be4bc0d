package state

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
)

// amend fails unless the record is held, since it checks nothing that other entries do.
func (t *tables) amend(a *statepb.Amend) error {
	if !t.orders.Quarantined {
		return ErrConflict
	}
	t.storeID = cmp.Or(a.StoreId, t.storeID)
	for _, loss := range a.DropSandboxes {
		if s := t.byID[loss.Id]; s != nil {
			t.drop(s)
			if loss.Reason != "" {
				t.addLoss(loss)
				t.addIncident(&Incident{Kind: schedulerpb.Incident_KIND_LOST, SandboxId: s.Id, Tenant: s.Tenant, Cause: loss.Reason})
			}
		}
	}
	for _, s := range a.PutSandboxes {
		if old := t.byID[s.Id]; old != nil {
			t.drop(old)
		}
		if t.byKey[tenantKey{s.Tenant, s.Idempotency.GetKey()}] != nil {
			s.Idempotency = nil
		}
		t.add(s)
		t.forgetLoss(s.Id)
	}
	for _, id := range a.DropSnapshotIds {
		t.removeSnapshot(id)
	}
	for _, s := range a.PutSnapshots {
		if t.byName[tenantKey{s.Tenant, s.Name}] != nil {
			s.Name = "" // a later one has taken it
		}
		t.addSnapshot(s)
	}
	for _, id := range a.DropReplicaIds {
		t.removeReplica(id)
	}
	for _, r := range a.PutReplicas {
		t.removeReplica(r.Sandbox.Id)
		t.addReplica(r)
	}
	for _, trace := range a.PutTombstones {
		t.traces[trace.Id] = trace
		if trace.Left {
			t.forgetLoss(trace.Id)
		}
	}
	for _, v := range a.PutVolumes {
		_ = t.putVolume(v) // a later one keeps the name
	}
	for _, incident := range a.AddIncidents {
		t.addIncident(incident)
	}
	for _, m := range a.AddMeters {
		account := t.account(m.Tenant)
		account.cpuSeconds, account.gibSeconds = account.cpuSeconds+m.CpuSeconds, account.gibSeconds+m.GibSeconds
	}
	return nil
}

// setOrders also ends a hold. The record has then taken up all that it lacked.
func (t *tables) setOrders(orders *schedulerpb.OperatorState) {
	if t.orders.Quarantined && !orders.Quarantined {
		t.history.Gaps = nil
	}
	t.orders = orders
}

// With returns a copy of a record that is held, as it would be after some amendments.
func (s *Store) With(amends []*statepb.Amend) (*Store, error) {
	var data bytes.Buffer
	if err := s.takeSnapshot().write(&data); err != nil {
		return nil, err
	}
	amended := New()
	if err := amended.Restore(io.NopCloser(&data)); err != nil {
		return nil, err
	}
	for _, a := range amends {
		if err := amended.amend(proto.CloneOf(a)); err != nil {
			return nil, err
		}
	}
	return amended, nil
}

// AllSnapshots returns every tenant's, in no order.
func (s *Store) AllSnapshots() []*Snapshot {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.snapshots))
}

// Counts returns how many things of each kind the record has.
func (s *Store) Counts() map[string]uint64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return map[string]uint64{
		"sandboxes": uint64(len(s.byID)), "snapshots": uint64(len(s.snapshots)),
		"replicas": uint64(len(s.replicas)), "volumes": uint64(len(s.volumeNames)),
	}
}

// NextTermBase is above every term that the region has had, known or not, since it has had
// less than one a second. It leaves a term within the 32 bits that an epoch has for it.
func NextTermBase(orders *schedulerpb.OperatorState, now time.Time) uint64 {
	seconds := now.Sub(time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)) / time.Second
	return max(orders.TermBase+1, uint64(max(0, seconds)))
}

// Rewind makes a record that has gone back in time harmless, and holds it. It is for
// one that no Raft is using.
func (s *Store) Rewind(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// What was forced then may have been undone since.
	s.orders = &schedulerpb.OperatorState{Quarantined: true, TermBase: NextTermBase(s.orders, now), DrainingNodes: s.orders.DrainingNodes}
	if s.history.Term != unknownTerm {
		s.history.Term = 0 // so that its next entry leaves a gap, whatever its new log's term
	}
	for id, v := range s.volumes {
		if !v.Live { // it would be erased, and may only have been new
			delete(s.volumes, id)
		}
	}
	for _, a := range s.accounts {
		a.asOfUnixMs = 0 // or its running sandboxes would be charged for all the time since
	}
}
