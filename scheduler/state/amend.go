package state

import (
	"bytes"
	"cmp"
	"io"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/statepb"
)

// amend fails unless the record is quarantined, since it checks nothing that other entries do.
func (t *tables) amend(a *statepb.Amend) error {
	if !t.operator.Quarantined {
		return ErrConflict
	}
	t.storeID = cmp.Or(a.StoreId, t.storeID)
	t.amendSandboxes(a)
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
	for _, tombstone := range a.PutTombstones {
		t.tombstones[tombstone.Id] = tombstone
		if tombstone.Left {
			t.losses.forget(tombstone.Id)
			t.events.LetGo(tombstone.Tenant, tombstone.Id)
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
		account.cpuSeconds += m.CpuSeconds
		account.gibSeconds += m.GibSeconds
		account.gpuSeconds += m.GpuSeconds
	}
	return nil
}

func (t *tables) amendSandboxes(a *statepb.Amend) {
	for _, loss := range a.DropSandboxes {
		s := t.byID[loss.Id]
		if s == nil {
			continue
		}
		t.drop(s)
		if loss.Reason != "" {
			t.losses.add(loss)
			t.addLossIncident(s, loss.Reason)
			t.timelines.keep(unsettled(s), t.nowUnixMs)
			t.announce.lost(s, loss.Reason)
		}
	}
	for _, s := range a.PutSandboxes {
		if old := t.byID[s.Id]; old != nil {
			t.drop(old)
		}
		if t.byKey[keyOf(s)] != nil {
			s.Idempotency = nil
		}
		t.add(unsettled(s))
		t.losses.forget(s.Id)
	}
}

// Amended returns a copy of a quarantined record, as it would be after some amendments.
func Amended(record *Store, amends []*statepb.Amend) (*Store, error) {
	snapshot, err := record.Snapshot()
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	if err := snapshot.(*raftSnapshot).write(&data); err != nil {
		return nil, err
	}
	amended := New()
	if err := amended.Restore(io.NopCloser(&data)); err != nil {
		return nil, err
	}
	for _, a := range amends {
		entry := &statepb.Entry{Kind: &statepb.Entry_Amend{Amend: proto.CloneOf(a)}}
		if _, err := amended.apply(entry); err != nil {
			return nil, err
		}
	}
	return amended, nil
}
