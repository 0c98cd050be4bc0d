package state

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/timelinepb"
)

// A timelineTable indexes the timelines of sandboxes and replicas, and keeps those of sandboxes that have ended.
type timelineTable struct {
	// ended has what a fork needs of each such sandbox. Its EndUnixMs is when it ended.
	ended map[string]*Sandbox
	// unsettled has the sandboxes, ended or not, whose timelines may have changed since they were measured.
	unsettled map[string]*Sandbox
	logs      map[string]*logUse // by key
	// bytes is by tenant. A log counts once, however many forks share it.
	bytes map[string]int64
}

// A logUse says which timelines have a log.
type logUse struct {
	tenant  string
	holders map[holder]*timelinepb.Timeline
	counted int64
}

// A holder is a sandbox, or a replica of one. Replicas count against no quota.
type holder struct {
	id        string
	isReplica bool
}

func newTimelineTable() timelineTable {
	return timelineTable{
		ended: map[string]*Sandbox{}, unsettled: map[string]*Sandbox{},
		logs: map[string]*logUse{}, bytes: map[string]int64{},
	}
}

func (tt *timelineTable) add(s *Sandbox, isReplica bool) {
	if s.Timeline != nil && !isReplica && !s.Timeline.Settled {
		tt.unsettled[s.Id] = s
	}
	for _, log := range s.Timeline.GetLogs() {
		if tt.logs[log.Key] == nil {
			tt.logs[log.Key] = &logUse{tenant: s.Tenant, holders: map[holder]*timelinepb.Timeline{}}
		}
		tt.logs[log.Key].holders[holder{s.Id, isReplica}] = s.Timeline
		tt.recount(log.Key)
	}
}

func (tt *timelineTable) drop(s *Sandbox, isReplica bool) {
	if !isReplica {
		delete(tt.unsettled, s.Id)
	}
	for _, log := range s.Timeline.GetLogs() {
		if use := tt.logs[log.Key]; use != nil {
			delete(use.holders, holder{s.Id, isReplica})
			tt.recount(log.Key)
		}
	}
}

// recount takes the largest part of a log that any sandbox has.
func (tt *timelineTable) recount(key string) {
	use := tt.logs[key]
	var bytes int64
	for h, timeline := range use.holders {
		if !h.isReplica {
			bytes = max(bytes, logIn(timeline, key).Bytes)
		}
	}
	tt.bytes[use.tenant] += bytes - use.counted
	use.counted = bytes
	if len(use.holders) == 0 {
		delete(tt.logs, key)
	}
}

func logIn(t *timelinepb.Timeline, key string) *timelinepb.Log {
	return t.Logs[slices.IndexFunc(t.Logs, func(log *timelinepb.Log) bool { return log.Key == key })]
}

// lastOf returns the last step of a log that any timeline has, or false if none has the log.
func (tt *timelineTable) lastOf(key string) (last uint64, ok bool) {
	use := tt.logs[key]
	if use == nil {
		return 0, false
	}
	for _, timeline := range use.holders {
		last = max(last, timeline.LastOf(logIn(timeline, key)))
	}
	return last, true
}

// uses reports whether an ID in the store is that of a log or a checkpoint which some timeline keeps.
func (tt *timelineTable) uses(id string) bool {
	use := tt.logs[timelinepb.KeyIn(id)]
	key, step, isCheckpoint := timelinepb.ParseCheckpointID(id)
	if use == nil || !isCheckpoint {
		return use != nil
	}
	for _, timeline := range use.holders {
		if timeline.KeyOf(step) == key && timeline.Thinning.Keeps(step) {
			return true
		}
	}
	return false
}

// keep is for a sandbox that has just been taken off the record, since it has ended.
func (tt *timelineTable) keep(s *Sandbox, nowUnixMs int64) {
	if s.Timeline == nil {
		return
	}
	ended := proto.CloneOf(s)
	clearPhase(ended)
	ended.EndUnixMs = nowUnixMs
	ended.Saved, ended.Ownership, ended.Idempotency, ended.Events, ended.Rewind = nil, nil, nil, nil, nil
	if s.Durable() {
		ended.Durability = &schedulerpb.Durability{IntervalMs: s.Durability.IntervalMs}
	}
	tt.putEnded(ended)
}

func (tt *timelineTable) putEnded(s *Sandbox) {
	tt.dropEnded(s.Id)
	tt.ended[s.Id] = s
	tt.add(s, false)
}

func (tt *timelineTable) dropEnded(ids ...string) {
	for _, id := range ids {
		if s := tt.ended[id]; s != nil {
			delete(tt.ended, id)
			tt.drop(s, false)
		}
	}
}

// followTimeline moves the timeline of a sandbox that an entry has just given another saved state.
func followTimeline(s *Sandbox, entry *statepb.Entry) {
	if s.Timeline == nil {
		return
	}
	switch {
	case entry.GetRun() != nil:
		s.Timeline = s.Timeline.At(s.Saved.GetPosition())
	case entry.GetEndPause().GetSaved() != nil, entry.GetSuspend() != nil:
		s.Timeline = s.Timeline.At(s.Saved.GetPosition())
		s.Timeline.Lost = false
	case entry.GetMarkForRestore() != nil, entry.GetRevert() != nil:
		s.Timeline = s.Timeline.At(s.Saved.GetPosition())
		s.Timeline.Lost = true
	}
}

// localizeTimeline has a new replica's timeline name the log that has come with its checkpoint. The owner's
// logs are in the owner's store.
func localizeTimeline(r *Replica) {
	timeline, saved := r.Sandbox.Timeline, r.Checkpoint.Saved
	if timeline == nil {
		return
	}
	here := &timelinepb.Log{Key: cmp.Or(saved.GetTimelineKey(), saved.GetId())}
	for _, log := range timeline.Logs {
		here.Bytes += log.Bytes
	}
	timeline.Logs = []*timelinepb.Log{here}
}

// unsettled is for a record that has gone back in time. It has a sandbox's timeline measured again.
func unsettled(s *Sandbox) *Sandbox {
	if !s.Timeline.GetSettled() {
		return s
	}
	s = proto.CloneOf(s)
	s.Timeline.Settled = false
	return s
}

// applyMeasures touches no sandbox, as far as the leader's observers are concerned.
func applyMeasures(t *tables, measures []*nodepb.Measure) {
	for _, m := range measures {
		if old := t.byID[m.SandboxId]; old.GetTimeline() != nil && fits(m, old, !old.Paused()) {
			t.replace(old, withMeasure(old, m))
		}
		if old := t.timelines.ended[m.SandboxId]; old != nil && fits(m, old, false) {
			t.timelines.putEnded(withMeasure(old, m))
		}
	}
}

// fits reports whether a measure is of a sandbox as it is now.
func fits(m *nodepb.Measure, s *Sandbox, runs bool) bool {
	return m.Epoch == s.Epoch && m.Running == runs
}

func withMeasure(old *Sandbox, m *nodepb.Measure) *Sandbox {
	s := proto.CloneOf(old)
	s.Timeline = s.Timeline.At(m.Position)
	s.Timeline.Lost = s.Timeline.Lost && !m.Running // a copy that is measured has skipped its numbers
	if m.Thinning != nil {
		s.Timeline.Thinning = m.Thinning
		for _, log := range s.Timeline.Logs {
			log.Bytes = m.BytesOf(s.Timeline, log)
		}
		s.Timeline.Settled = !m.Running
		s.TimelineKinds = m.Kinds
	}
	return s
}

// Timelines is a Store's view of the timelines on record.
type Timelines struct{ store *Store }

// TimelinesOf returns a record's.
func TimelinesOf(s *Store) Timelines { return Timelines{s} }

// Ended returns nil unless the sandbox has ended, and its timeline is kept.
func (v Timelines) Ended(id string) *Sandbox {
	v.store.mu.RLock()
	defer v.store.mu.RUnlock()
	return v.store.timelines.ended[id]
}

// AllEnded returns the sandboxes that have ended, and whose timelines are kept.
func (v Timelines) AllEnded() []*Sandbox {
	v.store.mu.RLock()
	defer v.store.mu.RUnlock()
	return slices.Collect(maps.Values(v.store.timelines.ended))
}

// Unsettled returns the sandboxes, ended or not, whose timelines may have changed since they were measured.
func (v Timelines) Unsettled() []*Sandbox {
	v.store.mu.RLock()
	defer v.store.mu.RUnlock()
	return slices.Collect(maps.Values(v.store.timelines.unsettled))
}

// LastOf returns the last step of a log that any timeline has, or false if none has the log.
func (v Timelines) LastOf(key string) (last uint64, ok bool) {
	v.store.mu.RLock()
	defer v.store.mu.RUnlock()
	return v.store.timelines.lastOf(key)
}
