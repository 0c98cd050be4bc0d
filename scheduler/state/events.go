package state

import (
	"cmp"
	"fmt"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/timelinepb"
	"skerry.dev/skerry/scheduler/eventlog"
)

// A sandbox's lifecycle events follow from the entries that change it. So an event is committed with
// its change, and costs no entry of its own.

// maxEventDetail keeps a sandbox's waiting events small enough for a replica.
const maxEventDetail = 200

// An announcer adds the events of the entry that is being applied. Its methods do nothing while the
// log is off. Those that take a sandbox's new state may edit it, so that must not be in a Store yet.
type announcer struct {
	log  *eventlog.Log
	hint *eventpb.Hint
	// now never goes back, whatever the leaders' clocks do.
	now int64
}

func subjectOfEvents(s *Sandbox) *eventpb.Subject {
	return &eventpb.Subject{SandboxId: s.Id, Tenant: s.Tenant, TemplateId: s.TemplateId, Metadata: s.Metadata}
}

// add completes events from the sandbox as it is after them. It reports whether a webhook waits for any.
func (a announcer) add(s *Sandbox, events ...*eventpb.Event) (queued bool) {
	subject := subjectOfEvents(s)
	for _, e := range events {
		e.UnixMs = cmp.Or(e.UnixMs, a.now)
		e.Region = s.Home()
		e.ExecutionUnixMs = cmp.Or(s.ExecutionUnixMs, s.StartedUnixMs)
		e.Cpus, e.MemoryMb, e.Image = s.Cpus, s.MemoryMb, s.Image
		e.Paused = s.Asleep()
		e.Detail = fmt.Sprintf("%.*s", maxEventDetail, e.Detail)
		queued = a.log.Add(subject, e) || queued
	}
	return queued
}

// isAnnounced is false of a sandbox that has yet to get its first event. That comes once a client is
// known to have the sandbox, since one that a gateway has given up on was never anybody's.
func isAnnounced(s *Sandbox) bool { return s.Confirmed || s.ExecutionUnixMs != 0 }

// introduce adds a sandbox's first event, unless it has had that.
func (a announcer) introduce(s *Sandbox) {
	if isAnnounced(s) {
		return
	}
	created := &eventpb.Event{Type: eventpb.Event_TYPE_CREATED, UnixMs: s.StartedUnixMs}
	if len(s.Ancestors) > 0 {
		created.From = s.Ancestors[len(s.Ancestors)-1]
	}
	a.add(s, created)
}

// changed is for an entry that has made s of old.
func (a announcer) changed(old, s *Sandbox, events ...*eventpb.Event) (queued bool) {
	if !a.log.IsOn() {
		return false
	}
	if a.hint.GetQuiet() {
		events = nil
	}
	if len(events) > 0 || s.Confirmed {
		a.introduce(old)
		s.ExecutionUnixMs = cmp.Or(s.ExecutionUnixMs, s.StartedUnixMs)
	}
	if old.Asleep() && !s.Asleep() {
		s.ExecutionUnixMs = a.now
	}
	return a.add(s, events...)
}

// eventsOf returns what a user is told of a Transition.
func eventsOf(entry *statepb.Entry, old, s *Sandbox) (events []*eventpb.Event) {
	if old.Asleep() && !s.Asleep() {
		events = append(events, &eventpb.Event{Type: eventpb.Event_TYPE_RESUMED})
	}
	events = append(events, ownEventsOf(entry, old, s)...)
	if !old.Asleep() && s.Asleep() {
		events = append(events, &eventpb.Event{Type: eventpb.Event_TYPE_PAUSED})
	}
	return events
}

// ownEventsOf returns those that depend on the kind of the entry.
func ownEventsOf(entry *statepb.Entry, old, s *Sandbox) []*eventpb.Event {
	const updated = eventpb.Event_TYPE_UPDATED
	switch {
	case entry.GetSetEnd() != nil:
		return []*eventpb.Event{{Type: updated, Reason: api.ReasonTimeout, EndUnixMs: s.EndUnixMs}}
	case entry.GetSetRetention() != nil:
		return []*eventpb.Event{{Type: updated, Reason: api.ReasonRetention}}
	case entry.GetSetEgress() != nil:
		return []*eventpb.Event{{Type: updated, Reason: api.ReasonNetwork}}
	case entry.GetBeginPause().GetOnlyEndedByUnixMs() != 0, entry.GetPauseSuspended().GetOnlyEndedByUnixMs() != 0:
		return []*eventpb.Event{{Type: eventpb.Event_TYPE_TIMED_OUT, Reason: api.ReasonTimeout}}
	case entry.GetCheckpointed() != nil && entry.Hint.GetAsked():
		return []*eventpb.Event{{Type: eventpb.Event_TYPE_CHECKPOINTED, CheckpointId: s.Durability.Last.GetId()}}
	case entry.GetRun() != nil && isRollback(old, entry.GetRun()):
		return []*eventpb.Event{rollback(entry.GetRun())}
	case entry.GetMarkForRestore() != nil && LastEvent(s).Kind == schedulerpb.Event_KIND_NODE_LOST:
		return []*eventpb.Event{recovery(eventpb.Event_TYPE_FAILED_OVER, s), rewind(s)}
	case entry.GetMarkForRestore() != nil, entry.GetRevert() != nil:
		return []*eventpb.Event{rewind(s)}
	default:
		return nil
	}
}

// rollback describes a rewind that a user has asked for, to a snapshot or to a step.
func rollback(run *statepb.Run) *eventpb.Event {
	e := &eventpb.Event{Type: eventpb.Event_TYPE_REWOUND, Reason: api.ReasonRollback}
	if _, step, ok := timelinepb.ParseCheckpointID(run.From.GetId()); ok {
		e.Reason, e.Step = api.ReasonTimeline, &step
	}
	return e
}

var recoveryReasons = map[schedulerpb.Event_Kind]string{
	schedulerpb.Event_KIND_REGION_LOST: api.EventRegionLost,
	schedulerpb.Event_KIND_NODE_LOST:   api.EventNodeLost,
	schedulerpb.Event_KIND_CRASHED:     api.EventCrashed,
}

// recovery and rewind describe a sandbox's latest recovery.
func recovery(kind eventpb.Event_Type, s *Sandbox) *eventpb.Event {
	last := LastEvent(s)
	return &eventpb.Event{Type: kind, Reason: recoveryReasons[last.Kind], Detail: last.Cause(), From: last.From}
}

func rewind(s *Sandbox) *eventpb.Event {
	checkpoint := LastEvent(s).Checkpoint
	e := recovery(eventpb.Event_TYPE_REWOUND, s)
	e.CheckpointId, e.StateUnixMs = checkpoint.GetId(), checkpoint.GetTakenUnixMs()
	return e
}

// adopted is for a sandbox that has been made of a replica.
func (a announcer) adopted(r *Replica, s *Sandbox, planned, rewound bool) {
	a.log.LetGo(s.Tenant, s.Id) // of what is left from an earlier stay
	if r.Events != nil {
		a.log.TakeOver(subjectOfEvents(s), r.Events)
	}
	if !a.log.IsOn() {
		return
	}
	if r.Events.GetLastUnixMs() == 0 { // the replica may be from before the create was confirmed
		a.introduce(r.Sandbox)
	}
	a.now = max(a.now, r.Events.GetLastUnixMs()+1)
	if planned {
		a.add(s, &eventpb.Event{Type: eventpb.Event_TYPE_MOVED, From: r.Owner})
	} else {
		a.add(s, recovery(eventpb.Event_TYPE_FAILED_OVER, s))
	}
	if rewound {
		a.add(s, rewind(s))
	}
}

// removed is for one of the sandboxes that an entry has ended.
func (a announcer) removed(s *Sandbox, r *statepb.Remove) {
	switch {
	case a.hint.GetQuiet() && !isAnnounced(s):
	case a.hint.GetQuiet():
		a.ended(s, api.ReasonAbandoned, "")
	case len(r.OnlyEpochs) > 0:
		a.lost(s, r.Reason)
	case r.OnlyEndedByUnixMs != 0 && s.Asleep():
		a.ended(s, api.ReasonTimeout, r.Reason, &eventpb.Event{
			Type: eventpb.Event_TYPE_TIMED_OUT, Reason: api.ReasonRetention,
		})
	case r.OnlyEndedByUnixMs != 0:
		a.ended(s, api.ReasonTimeout, "", &eventpb.Event{Type: eventpb.Event_TYPE_TIMED_OUT, Reason: api.ReasonTimeout})
	case r.Reason != "":
		a.ended(s, api.ReasonRevoked, r.Reason)
	default:
		a.ended(s, api.ReasonRequest, "")
	}
}

func (a announcer) lost(s *Sandbox, detail string) {
	a.ended(s, api.ReasonLost, detail, &eventpb.Event{Type: eventpb.Event_TYPE_LOST, Detail: detail, From: s.Node})
}

// ended makes killed the last event, however the sandbox has ended, since E2B's receivers know no other end.
func (a announcer) ended(s *Sandbox, reason, detail string, causes ...*eventpb.Event) {
	if a.log.IsOn() {
		a.introduce(s)
		a.add(s, causes...)
		a.add(s, &eventpb.Event{Type: eventpb.Event_TYPE_KILLED, Reason: reason, Detail: detail})
	}
}

// announceSnapshot is called before a snapshot is put on record.
func announceSnapshot(t *tables, snapshot *Snapshot) {
	old := t.byID[snapshot.SandboxId]
	if old == nil || t.snapshots[snapshot.Id] != nil || !t.events.IsOn() {
		return
	}
	s := revise(old)
	if !t.announce.changed(old, s, &eventpb.Event{Type: eventpb.Event_TYPE_CHECKPOINTED, SnapshotId: snapshot.Id}) {
		s.Revision = old.Revision // its standby has nothing to hear of
	}
	t.replace(old, s)
}

// changeEvents also has standbys told when a sandbox's events have all been delivered. Otherwise a
// failover would repeat them, however much later it came.
func changeEvents(t *tables, c *eventpb.Change) {
	t.events.Apply(c)
	seen := map[string]bool{}
	for _, r := range c.Receipts {
		s := t.byID[r.SandboxId]
		hasStandby := s.Durable() && s.Ownership.GetStandby() != ""
		if hasStandby && !seen[s.Id] && checkChangeable(s) == nil && !t.events.HasWaiting(s.Tenant, s.Id) {
			seen[s.Id] = true
			t.replace(s, revise(s))
		}
	}
}
