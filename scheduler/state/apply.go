package state

import (
	"errors"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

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
	// ErrMoving means that the change could be left behind by a move.
	ErrMoving = errors.New("the sandbox is being moved")

	errUnknownEntry = errors.New("unknown kind of entry")
)

// Apply implements raft.FSM. It returns an error, or the []*Sandbox that the entry touched: as
// they now are, or as they were if it removed them or took their rewind.
func (s *Store) Apply(log *raft.Log) any {
	entry := &statepb.Entry{}
	if err := stored.DecodeWhole(log.Data, entry, Format); err != nil {
		return raftlog.Unreadable{Err: err}
	}
	defer s.changed.send()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.history.advance(log.Term, entry.NowUnixMs)
	touched, err := s.apply(entry)
	if err != nil {
		return err
	}
	return touched
}

func (t *tables) apply(entry *statepb.Entry) ([]*Sandbox, error) {
	t.nowUnixMs = entry.NowUnixMs
	t.announce = announcer{log: t.events, hint: entry.Hint, now: t.history.Watermark}
	switch kind := entry.Kind.(type) {
	case *statepb.Entry_Create:
		return t.create(kind.Create)
	case *statepb.Entry_Confirm:
		return t.confirm(kind.Confirm), nil
	case *statepb.Entry_Postpone:
		return t.postpone(kind.Postpone), nil
	case *statepb.Entry_Remove:
		return t.remove(kind.Remove), nil
	case *statepb.Entry_Depart:
		return t.depart(kind.Depart), nil
	case *statepb.Entry_Adopt:
		return t.adopt(kind.Adopt)
	case *statepb.Entry_PutReplica:
		return nil, t.putReplica(kind.PutReplica)
	case *statepb.Entry_DropReplica:
		t.dropReplica(kind.DropReplica)
	case *statepb.Entry_AddSnapshot:
		announceSnapshot(t, kind.AddSnapshot)
		t.addSnapshot(kind.AddSnapshot)
	case *statepb.Entry_RemoveSnapshotId:
		t.removeSnapshot(kind.RemoveSnapshotId)
	case *statepb.Entry_SetStoreId:
		return nil, t.setStoreID(kind.SetStoreId)
	case *statepb.Entry_AddParts:
		return nil, t.addParts(kind.AddParts.GetParts())
	case *statepb.Entry_PutVolume:
		return nil, t.putVolume(kind.PutVolume)
	case *statepb.Entry_DropVolumeId:
		t.dropVolume(kind.DropVolumeId)
	case *statepb.Entry_Measured:
		applyMeasures(t, kind.Measured.GetMeasures())
	case *statepb.Entry_DropTimelines:
		t.timelines.dropEnded(kind.DropTimelines.GetIds()...)
	case *statepb.Entry_SetOperatorState:
		t.setOperatorState(kind.SetOperatorState)
	case *statepb.Entry_ChangeEvents:
		changeEvents(t, kind.ChangeEvents)
	case *statepb.Entry_Amend:
		return nil, t.amend(kind.Amend)
	default:
		return t.transition(entry)
	}
	return nil, nil
}

// transition stores what Transition makes of a sandbox, with what follows for other tables.
func (t *tables) transition(entry *statepb.Entry) ([]*Sandbox, error) {
	old := t.byID[subjectOf(entry)]
	s, err := Transition(old, entry)
	if err != nil {
		return nil, err
	}
	if run := entry.GetRun(); run != nil {
		quota := Share{Sandboxes: uint64(run.MaxSandboxes), CPUs: uint64(run.MaxCpus), MemoryMB: run.MaxMemoryMb}
		if err := t.checkQuota(s.Tenant, quota, usedBy(old), usedBy(s)); err != nil {
			return nil, err
		}
	}
	if entry.GetMarkForRestore() != nil || entry.GetRevert() != nil {
		t.addRewindIncident(s)
	}
	if s != old {
		followTimeline(s, entry)
		t.announce.changed(old, s, eventsOf(entry, old, s)...)
		t.replace(old, s)
	}
	if entry.GetTakeRewind() != nil {
		return []*Sandbox{old}, nil
	}
	return []*Sandbox{s}, nil
}

func (t *tables) create(c *statepb.Create) ([]*Sandbox, error) {
	s := c.Sandbox
	if t.byID[s.Id] != nil || t.tombstones[s.Id] != nil || t.byKey[keyOf(s)] != nil {
		return nil, ErrConflict
	}
	quota := Share{uint64(c.MaxSandboxes), uint64(c.MaxCpus), c.MaxMemoryMb, uint64(c.MaxGpus)}
	if err := t.checkQuota(s.Tenant, quota, Share{}, usedBy(s)); err != nil {
		return nil, err
	}
	t.add(s)
	return []*Sandbox{s}, nil
}

func (t *tables) confirm(c *statepb.Confirm) (confirmed []*Sandbox) {
	for _, id := range c.Ids {
		old := t.unconfirmed[id]
		if old == nil {
			continue
		}
		s := proto.CloneOf(old)
		s.Confirmed = true
		t.announce.changed(old, s)
		t.replace(old, s)
		confirmed = append(confirmed, s)
	}
	return confirmed
}

func (t *tables) remove(r *statepb.Remove) (removed []*Sandbox) {
	for i, id := range r.Ids {
		s := t.byID[id]
		if s == nil || isSpared(s, r, i) {
			continue
		}
		t.drop(s)
		t.timelines.keep(s, t.nowUnixMs)
		t.announce.removed(s, r)
		// A durable sandbox may have an ownership record that the region has not heard of.
		mayBeOwned := s.Ownership != nil || s.Durable()
		if mayBeOwned {
			t.tombstones[id] = tombstoneOf(s)
		}
		if r.Reason != "" || mayBeOwned {
			t.losses.add(&statepb.Loss{Id: id, Tenant: s.Tenant, Reason: r.Reason})
		}
		if r.Reason != "" && len(r.OnlyEpochs) > 0 { // its copy has ended by itself
			t.addLossIncident(s, r.Reason)
		}
		removed = append(removed, s)
	}
	return removed
}

// isSpared reports whether a removal's i-th sandbox has changed since the removal was decided.
func isSpared(s *Sandbox, r *statepb.Remove, i int) bool {
	switch {
	case r.OnlyEndedByUnixMs != 0 && due(s) > r.OnlyEndedByUnixMs:
		return true
	case r.SparePausing && s.Pausing != nil:
		return true
	default:
		return i < len(r.OnlyEpochs) && !hasCopy(s, r.OnlyEpochs[i])
	}
}
