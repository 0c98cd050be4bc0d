package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
)

// This file ends a hold. The nodes, the store and the titles are as they are now, so the
// record gives way to them wherever that saves something.

// soonDue is how near its end a sandbox has to be, by the old record, to get its timeout anew.
const soonDue = time.Minute

func (b *backups) Settle(ctx context.Context, req *backuppb.SettleRequest) (*backuppb.SettleResponse, error) {
	b.amending.Lock()
	defer b.amending.Unlock()
	l, err := b.fresh()
	if err != nil || !l.record.OperatorState().Quarantined { // a repeat
		return &backuppb.SettleResponse{}, err
	}
	v, err := l.survey(ctx)
	if err != nil {
		return nil, err
	}
	if err := l.checkClock(); err != nil {
		return nil, err
	}
	adopted, err := adoptionOf(l.record, v)
	if err != nil {
		return nil, err
	}
	a := settlementOf(adopted, l.cfg.Credentials.Region, v, req, time.Now())
	a.effects = append(adopted.effects, a.effects...)
	reply := &backuppb.SettleResponse{Effects: a.effects, Doubts: v.doubts}
	if req.DryRun {
		return reply, nil
	}
	for _, amends := range [][]*statepb.Amend{adopted.amends, a.amends} {
		if err := l.amend(amends); err != nil {
			return nil, err
		}
	}
	for _, e := range a.effects {
		l.cfg.Logger.Warn("finishing a restore", "action", e.Action, "kind", e.Kind, "name", e.Name, "why", e.Why)
	}
	_, err = l.setHeld(ctx, false)
	return reply, err
}

// checkClock fails if the record would still be behind a node once its hold has ended.
func (l *leader) checkClock() error {
	for _, node := range l.fleet.Nodes() {
		if seen := time.UnixMilli(node.Report.Watermark); seen.After(time.Now()) {
			return conflict("node %s has seen changes of %s, which is later than the clock of scheduler %s; set that, or wait",
				node.Report.Node, seen.UTC().Format(time.RFC3339), l.cfg.Credentials.Name)
		}
	}
	return nil
}

type settlement struct {
	amendment
	*survey
	region string
	now    time.Time
	kept   map[string]foundCopy // by sandbox
	needed map[string]bool      // in the store
	// isUnsure reports whether a sandbox's user may have given it a later timeout than the record has.
	isUnsure func(id string) bool
}

func settlementOf(adopted adoption, region string, v *survey, req *backuppb.SettleRequest, now time.Time) amendment {
	m := &settlement{survey: v, region: region, now: now, kept: map[string]foundCopy{}, needed: map[string]bool{}}
	record := adopted.record
	m.isUnsure = func(id string) bool { return adopted.sandboxes[id] || record.OperatorState().Behind != "" }
	for _, s := range record.All() {
		m.settleSandbox(s, req.Ownerships[s.Id])
	}
	for _, s := range record.AllSnapshots() {
		m.needed[s.Saved.GetId()] = true
		if !v.has(s.Saved) {
			m.effects.Add(backuppb.Effect_ACTION_GONE, "snapshot", s.Id, "the store no longer has it")
			m.add(&statepb.Amend{DropSnapshotIds: []string{s.Id}})
		}
	}
	for _, r := range record.Replicas() {
		m.needed[r.Checkpoint.Saved.GetId()] = true
		if !v.has(r.Checkpoint.Saved) {
			m.add(&statepb.Amend{DropReplicaIds: []string{r.Sandbox.Id}})
		}
	}
	// The region that an ID names must never deny a sandbox that lives elsewhere.
	for id, title := range req.Ownerships {
		if born, _ := ids.BirthRegion(id); born == region && title.Owner != region && record.Get(id) == nil && record.Tombstone(id) == nil {
			m.add(&statepb.Amend{PutTombstones: []*statepb.Tombstone{{Id: id, Tenant: req.Tenants[id], Serial: title.Serial, Left: true}}})
		}
	}

	// The rest is left to reconcile and collectGarbage.
	for id, copies := range v.copies {
		for _, c := range copies {
			if c != m.kept[id] {
				m.effects.Add(backuppb.Effect_ACTION_DESTROYED, "sandbox", id, fmt.Sprintf("node %s has a copy that is not on record", c.node))
			}
		}
	}
	for id, ref := range v.stored {
		if !m.needed[id] && !directorypb.IsImageID(id) {
			m.effects.Add(backuppb.Effect_ACTION_DESTROYED, "stored state", ref.Tenant+"/"+id, "it is a pause, snapshot or checkpoint that is not on record")
		}
	}
	m.settleVolumes(record, v.volumes)
	return m.amendment
}

func (m *settlement) settleSandbox(old *state.Sandbox, title *directorypb.Ownership) {
	switch {
	case title != nil && title.Owner != m.region:
		m.effects.Add(backuppb.Effect_ACTION_NOTED, "sandbox", old.Id, "it is region "+title.Owner+"'s now")
		m.add(&statepb.Amend{
			DropSandboxes: []*statepb.Loss{{Id: old.Id}},
			PutTombstones: []*statepb.Tombstone{{Id: old.Id, Tenant: old.Tenant, Serial: title.Serial, Left: true}},
		})
		return
	case title == nil && old.Ownership.GetSerial() != 0:
		m.drop(old, nil, "it has ended since")
		return
	}

	s := proto.CloneOf(old)
	found, runs := m.copyOf(s)
	if runs && found.epoch > s.Epoch { // it has been resumed or moved since
		s.Epoch, s.Node, s.Pausing, s.PausedUnixMs, s.ExpiresUnixMs, s.InTransit = found.epoch, found.node, nil, 0, 0, false
		s.Suspended = false
	}
	if network := m.networks[s.Id]; runs && network.GetVersion() > s.Network.GetVersion() {
		s.Network = network
	}
	if !m.has(s.Saved) {
		s.Saved = nil
	}
	if d := s.Durability; d != nil {
		// The standby is sent all of it again.
		d.Safe, d.ReplicatedRevision = nil, 0
		if !m.has(d.Last.GetSaved()) {
			d.Last = nil
		}
	}
	switch {
	case s.Paused() && s.Saved == nil:
		m.drop(s, title, "the store no longer has its pause")
		return
	case s.Asleep() && s.ExpiresUnixMs != 0 && s.ExpiresUnixMs < m.now.UnixMilli():
		m.drop(s, title, "it has been paused for longer than its retention")
		return
	case runs:
		m.kept[s.Id], s.Confirmed = found, true
	case s.Paused(), s.Pausing != nil && m.stored[s.Pausing.Id] != nil:
	case m.hasShutdownSave(s):
		m.needed[nodepb.ShutdownID(s.Id, s.Epoch)] = true
	case s.LastSaved() != nil:
		taken := time.UnixMilli(s.LastSaved().TakenUnixMs).UTC().Format(time.RFC3339)
		m.effects.Add(backuppb.Effect_ACTION_REVERTS, "sandbox", s.Id, "it goes back to its pause or checkpoint of "+taken)
	case m.answered[s.Node]:
		m.drop(s, title, "it was running, and is no longer on node "+s.Node)
		return
	default:
		m.effects.Add(backuppb.Effect_ACTION_GONE, "sandbox", s.Id, fmt.Sprintf("it was running on node %s, and is lost unless that returns with it", s.Node))
	}

	if !s.Asleep() && s.EndUnixMs < m.now.Add(soonDue).UnixMilli() { // its user may have extended it since
		s.EndUnixMs = m.now.UnixMilli() + ownTimeoutMs(s)
	}
	if !s.Asleep() && m.isUnsure(s.Id) { // so that a timeout which is too early loses nothing
		s.Lifecycle = cmp.Or(s.Lifecycle, &schedulerpb.Lifecycle{})
		s.Lifecycle.PauseOnTimeout = true
	}
	if title != nil {
		// It is claimed again, which also outdates whatever its standby holds.
		s.Ownership = custodyOf(title)
		s.Ownership.Unsettled, s.Ownership.Leaving = s.Durable(), old.Ownership.GetLeaving()
	}
	m.needed[s.Saved.GetId()], m.needed[s.Pausing.GetId()], m.needed[s.Durability.GetLast().GetSaved().GetId()] = true, true, true
	if !proto.Equal(s, old) {
		m.add(&statepb.Amend{PutSandboxes: []*state.Sandbox{s}})
	}
}

// drop leaves a trace if there is a title, so that the leader ends that.
func (m *settlement) drop(s *state.Sandbox, title *directorypb.Ownership, why string) {
	m.effects.Add(backuppb.Effect_ACTION_GONE, "sandbox", s.Id, why)
	amend := &statepb.Amend{DropSandboxes: []*statepb.Loss{{Id: s.Id, Tenant: s.Tenant, Reason: "it was lost when its region was restored: " + why}}}
	if title != nil {
		amend.PutTombstones = []*statepb.Tombstone{{Id: s.Id, Tenant: s.Tenant, Serial: title.Serial, Standby: title.Standby}}
	}
	m.add(amend)
}
