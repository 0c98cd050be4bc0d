package state

import (
	"errors"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/consensus/raftlog"
)

// Errors that an entry can result in. The record is then unchanged.
var (
	ErrNotFound = errors.New("no such sandbox")
	ErrQuota    = errors.New("the tenant is at its quota")
	ErrPaused   = errors.New("the sandbox is paused")
	// ErrConflict means that another entry got there first.
	ErrConflict = errors.New("the sandbox was changed meanwhile")
	// ErrMoving means that the change could be left behind.
	ErrMoving = errors.New("the sandbox is being moved")
)

// Apply implements raft.FSM. It returns an error, or the []*Sandbox that the
// entry touched: as they now are, or as they were if it removed them.
func (s *Store) Apply(log *raft.Log) any {
	entry := &statepb.Entry{}
	if err := stored.DecodeWhole(log.Data, entry, Format); err != nil {
		return raftlog.Unreadable{Err: err}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advance(log.Term, entry.NowUnixMs)
	touched, err := s.apply(entry)
	if err != nil {
		return err
	}
	return touched
}

func (t *tables) apply(entry *statepb.Entry) ([]*Sandbox, error) {
	t.nowUnixMs = entry.NowUnixMs
	switch kind := entry.Kind.(type) {
	case *statepb.Entry_Create:
		return t.create(kind.Create)
	case *statepb.Entry_Reassign:
		return t.reassign(kind.Reassign)
	case *statepb.Entry_Confirm:
		return t.confirm(kind.Confirm), nil
	case *statepb.Entry_SetEnd:
		return t.setEnd(kind.SetEnd)
	case *statepb.Entry_Remove:
		return t.remove(kind.Remove), nil
	case *statepb.Entry_AddSnapshot:
		t.addSnapshot(kind.AddSnapshot)
		return nil, nil
	case *statepb.Entry_RemoveSnapshotId:
		t.removeSnapshot(kind.RemoveSnapshotId)
		return nil, nil
	case *statepb.Entry_BeginPause:
		return t.beginPause(kind.BeginPause)
	case *statepb.Entry_EndPause:
		return t.endPause(kind.EndPause)
	case *statepb.Entry_Run:
		return t.run(kind.Run)
	case *statepb.Entry_SetRetention:
		return t.setRetention(kind.SetRetention)
	case *statepb.Entry_SetEgress:
		return t.setEgress(kind.SetEgress)
	case *statepb.Entry_SetStoreId:
		return nil, t.setStoreID(kind.SetStoreId)
	case *statepb.Entry_SetOwnership:
		return t.setCustody(kind.SetOwnership)
	case *statepb.Entry_Checkpointed:
		return t.checkpointed(kind.Checkpointed)
	case *statepb.Entry_MarkForRestore:
		return t.strand(kind.MarkForRestore)
	case *statepb.Entry_Depart:
		return t.depart(kind.Depart), nil
	case *statepb.Entry_PutReplica:
		return nil, t.putReplica(kind.PutReplica)
	case *statepb.Entry_DropReplica:
		t.dropReplica(kind.DropReplica)
		return nil, nil
	case *statepb.Entry_Adopt:
		return t.adopt(kind.Adopt)
	case *statepb.Entry_SetOperatorState:
		t.setOrders(kind.SetOperatorState)
		return nil, nil
	case *statepb.Entry_PutVolume:
		return nil, t.putVolume(kind.PutVolume)
	case *statepb.Entry_DropVolumeId:
		t.dropVolume(kind.DropVolumeId)
		return nil, nil
	case *statepb.Entry_Suspend:
		return t.suspend(kind.Suspend)
	case *statepb.Entry_Revert:
		return t.revert(kind.Revert)
	case *statepb.Entry_PauseSuspended:
		return t.pauseSuspended(kind.PauseSuspended)
	case *statepb.Entry_TakeRewind:
		return t.takeRewind(kind.TakeRewind)
	case *statepb.Entry_Postpone:
		return t.postpone(kind.Postpone), nil
	case *statepb.Entry_AddParts:
		return nil, t.addParts(kind.AddParts.GetParts())
	case *statepb.Entry_Amend:
		return nil, t.amend(kind.Amend)
	default:
		return nil, errors.New("unknown kind of entry")
	}
}

func (t *tables) create(c *statepb.Create) ([]*Sandbox, error) {
	s := c.Sandbox
	if t.byID[s.Id] != nil || t.traces[s.Id] != nil || t.byKey[tenantKey{s.Tenant, s.Idempotency.GetKey()}] != nil {
		return nil, ErrConflict
	}
	if err := t.checkQuota(s.Tenant, Share{uint64(c.MaxSandboxes), uint64(c.MaxCpus), c.MaxMemoryMb}, Share{}, held(s)); err != nil {
		return nil, err
	}
	t.add(s)
	return []*Sandbox{s}, nil
}

func (t *tables) reassign(r *statepb.Reassign) ([]*Sandbox, error) {
	old := t.byID[r.Id]
	// A confirmed sandbox has a user's state, which another node would not have.
	if old == nil || old.Confirmed || r.Epoch <= old.Epoch {
		return nil, ErrConflict
	}
	return []*Sandbox{t.update(old, func(s *Sandbox) { s.Epoch, s.Node, s.Runtime = r.Epoch, r.Node, r.Runtime })}, nil
}

func (t *tables) confirm(c *statepb.Confirm) (confirmed []*Sandbox) {
	for _, id := range c.Ids {
		if old := t.unconfirmed[id]; old != nil {
			confirmed = append(confirmed, t.annotate(old, func(s *Sandbox) { s.Confirmed = true }))
		}
	}
	return confirmed
}

func (t *tables) setEnd(e *statepb.SetEnd) ([]*Sandbox, error) {
	old, err := t.staying(e.Id)
	if err != nil {
		return nil, err
	}
	if !old.Running() && !old.Suspended {
		return nil, ErrPaused
	}
	if e.OnlyExtend && e.EndUnixMs <= old.EndUnixMs {
		return []*Sandbox{old}, nil
	}
	return []*Sandbox{t.update(old, func(s *Sandbox) { s.EndUnixMs = e.EndUnixMs })}, nil
}

func (t *tables) setEgress(e *statepb.SetEgress) ([]*Sandbox, error) {
	old, err := t.staying(e.Id)
	if err != nil {
		return nil, err
	}
	return []*Sandbox{t.update(old, func(s *Sandbox) {
		if s.Network == nil {
			s.Network = &networkpb.Network{}
		}
		s.Network.Version, s.Network.Egress = s.Network.Version+1, e.Egress
	})}, nil
}

func (t *tables) remove(r *statepb.Remove) (removed []*Sandbox) {
	for i, id := range r.Ids {
		s := t.byID[id]
		switch {
		case s == nil, r.OnlyEndedByUnixMs != 0 && due(s) > r.OnlyEndedByUnixMs, r.SparePausing && s.Pausing != nil:
			continue
		case i < len(r.OnlyEpochs) && (s.Epoch != r.OnlyEpochs[i] || s.Paused()):
			continue
		}
		t.drop(s)
		// A durable sandbox may have a title that the record has not heard of.
		titled := s.Ownership != nil || s.Durable()
		if titled {
			t.traces[id] = &statepb.Tombstone{
				Id: id, Tenant: s.Tenant, Serial: s.Ownership.GetSerial(), Standby: s.Ownership.GetStandby(),
				Certain: !s.Ownership.GetLeaving() && !s.Ownership.GetUnsettled() && s.Ownership.GetStandby() == "",
			}
		}
		if r.Reason != "" || titled {
			t.addLoss(&statepb.Loss{Id: id, Tenant: s.Tenant, Reason: r.Reason})
		}
		if r.Reason != "" && len(r.OnlyEpochs) > 0 { // its copy has ended by itself
			t.addIncident(&Incident{Kind: schedulerpb.Incident_KIND_LOST, SandboxId: id, Tenant: s.Tenant, Cause: r.Reason})
		}
		removed = append(removed, s)
	}
	return removed
}

// staying returns a sandbox that a user may change.
func (t *tables) staying(id string) (*Sandbox, error) {
	switch s := t.byID[id]; {
	case s == nil:
		return nil, ErrNotFound
	case s.InTransit, s.Ownership.GetLeaving():
		return nil, ErrMoving
	default:
		return s, nil
	}
}

// update is annotate, for a change that a standby has to hear of.
func (t *tables) update(old *Sandbox, edit func(*Sandbox)) *Sandbox {
	return t.annotate(old, func(s *Sandbox) {
		edit(s)
		if s.Durable() {
			s.Revision++
		}
	})
}

// annotate replaces a sandbox with an edited copy, since readers may hold the old one.
func (t *tables) annotate(old *Sandbox, edit func(*Sandbox)) *Sandbox {
	updated := proto.CloneOf(old)
	edit(updated)
	t.replace(old, updated)
	return updated
}
