package eventlog

import (
	"iter"
	"maps"
	"slices"

	"skerry.dev/skerry/proto/eventpb"
)

// A Snapshot is a whole Log at one moment.
type Snapshot struct {
	// Header is nil if the log is off.
	Header  *eventpb.Header
	tenants map[string][]*tree
}

// Snapshot clones the trees lazily, so it is quick however many events there are.
func (l *Log) Snapshot() Snapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.on {
		return Snapshot{}
	}
	s := Snapshot{
		Header:  &eventpb.Header{DirectoryVersion: l.directoryVersion, Subscriptions: l.subscriptions(), Dropped: l.dropped},
		tenants: map[string][]*tree{},
	}
	for tenant, t := range l.tenants {
		s.Header.Sandboxes += uint64(len(t.sandboxes))
		s.tenants[tenant] = []*tree{t.settled.Clone(), t.waiting.Clone()}
	}
	return s
}

// Sandboxes gives as many as the header says, in the same order on every voter.
func (s Snapshot) Sandboxes() iter.Seq[*eventpb.SandboxEvents] {
	return func(yield func(*eventpb.SandboxEvents) bool) {
		for _, tenant := range slices.Sorted(maps.Keys(s.tenants)) {
			for _, group := range eventpb.Group(itemsOf(s.tenants[tenant]...)) {
				if !yield(group) {
					return
				}
			}
		}
	}
}

// Open returns the Log of a snapshot, whose header may be nil. Call Load with each of its sandboxes next.
func Open(header *eventpb.Header) *Log {
	l := New()
	if header != nil {
		l.Apply(&eventpb.Change{DirectoryVersion: header.DirectoryVersion, Put: header.Subscriptions})
		l.dropped = header.Dropped
	}
	return l
}

// Load puts back a sandbox of a snapshot.
func (l *Log) Load(s *eventpb.SandboxEvents) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.Subject == nil { // an earlier read has failed
		return
	}
	l.edit(s.Subject.Tenant, func(t *tenantLog) {
		for _, item := range s.Items() {
			t.insert(item)
		}
	})
}

// Replace takes over the contents of another Log, which must not be used again.
func (l *Log) Replace(other *Log) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.contents = other.contents
}
