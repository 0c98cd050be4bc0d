// Package eventlog is the part of a region's record that has sandboxes' lifecycle events. An event
// names the webhooks that have yet to accept it, so the log is both their queue and the history
// that users read.
//
// Like the rest of the record it reads no clock, and every voter makes the same of the same entries.
// Only package state may call the methods that change a Log. Events and subjects are never modified.
package eventlog

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/eventpb"
)

// The bounds apply twice: to the events that are waiting for a webhook, and to those that are not.
// The oldest are dropped. docs/events.md lists them.
const (
	maxPerSandbox       = 1000
	maxSettledPerTenant = 10_000
	maxWaitingPerTenant = 50_000
)

// These bound a voter's memory, and its snapshots. Settled events are dropped first.
const (
	maxTenantBytes = 32 << 20
	maxBytes       = 128 << 20
)

// A Log is safe for concurrent use.
type Log struct {
	mu sync.RWMutex
	contents
	// watchers has what Queued has returned, by its argument.
	watchers map[string]chan struct{}
}

type contents struct {
	on               bool
	directoryVersion uint64
	tenants          map[string]*tenantLog
	// busy has the tenants that have waiting events.
	busy    map[string]*tenantLog
	bytes   int
	dropped uint64
}

// New returns a Log that is off.
func New() *Log {
	return &Log{
		contents: contents{tenants: map[string]*tenantLog{}, busy: map[string]*tenantLog{}},
		watchers: map[string]chan struct{}{},
	}
}

// IsOn reports whether the log takes events. It does from its first Change on, so that a voter of
// release 33eca20 is sent nothing that it cannot read until then.
func (l *Log) IsOn() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.on
}

// edit changes one tenant's events, and keeps the log's totals in step.
func (l *Log) edit(tenant string, edit func(*tenantLog)) {
	t := l.tenants[tenant]
	if t == nil {
		t = newTenantLog()
		l.tenants[tenant] = t
	}
	bytes, dropped := t.bytes, t.dropped
	edit(t)
	l.bytes += t.bytes - bytes
	l.dropped += t.dropped - dropped
	if t.waiting.Len() > 0 {
		l.busy[tenant] = t
	} else {
		delete(l.busy, tenant)
	}
	if len(t.sandboxes)+len(t.subscriptions) == 0 {
		delete(l.tenants, tenant)
	}
}

// Add appends an event, which it keeps, and reports whether any webhook is waiting for it. It moves
// the event's time past that of the sandbox's last.
func (l *Log) Add(subject *eventpb.Subject, e *eventpb.Event) (queued bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.edit(subject.Tenant, func(t *tenantLog) {
		e.UnixMs = max(e.UnixMs, t.sandboxes[subject.SandboxId].lastUnixMs()+1)
		for _, s := range t.subscriptions {
			if slices.Contains(s.Types, e.Type) {
				e.Waiting = append(e.Waiting, s.WebhookId)
			}
		}
		t.insert(eventpb.Item{Subject: subject, Event: e})
		t.trim(subject.SandboxId)
	})
	l.trim()
	if len(e.Waiting) > 0 {
		l.wake(subject.Tenant)
	}
	return len(e.Waiting) > 0
}

// trim takes from whichever tenant has the most, so that no tenant can crowd out a smaller one.
func (l *Log) trim() {
	for l.bytes > maxBytes {
		var largest string
		most := 0
		for name, t := range l.tenants {
			if t.bytes > most || t.bytes == most && name < largest {
				largest, most = name, t.bytes
			}
		}
		// It takes more than is needed, so that the search is rare.
		l.edit(largest, func(t *tenantLog) { t.shrinkTo(most - most/16 - 1) })
	}
}

// TakeOver is for a sandbox that has come from another region, which keeps events. Its waiting events
// go ahead of all that this region adds.
func (l *Log) TakeOver(subject *eventpb.Subject, from *eventpb.Handover) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.on = true
	l.edit(subject.Tenant, func(t *tenantLog) {
		for _, e := range from.Waiting {
			t.insert(eventpb.Item{Subject: subject, Event: e})
		}
		t.trim(subject.SandboxId)
	})
	l.trim()
	l.wake(subject.Tenant)
}

// LetGo is for a sandbox that another region has taken. That region delivers its waiting events. If
// it had been ended here meanwhile, it has not ended after all.
func (l *Log) LetGo(tenant, sandboxID string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.edit(tenant, func(t *tenantLog) {
		for _, item := range t.sandboxes[sandboxID].items() {
			switch e := item.Event; {
			case e.Type == eventpb.Event_TYPE_KILLED, e.Type == eventpb.Event_TYPE_LOST:
				t.remove(item)
			case len(e.Waiting) > 0:
				t.stopWaiting(item, e.Waiting...)
			}
		}
	})
}

// Apply makes a change, and switches the log on.
func (l *Log) Apply(c *eventpb.Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.on = true
	// A new leader's directory may be behind the last one's, and so lack a webhook that has events waiting.
	if c.DirectoryVersion >= l.directoryVersion {
		l.directoryVersion = c.DirectoryVersion
		l.followDirectory(c)
	}
	for _, r := range c.Receipts {
		l.edit(r.Tenant, func(t *tenantLog) { t.accept(r) })
	}
	if c.ExpireBeforeUnixMs != 0 {
		for tenant := range l.tenants {
			l.edit(tenant, func(t *tenantLog) { t.expire(c.ExpireBeforeUnixMs) })
		}
	}
}

func (l *Log) followDirectory(c *eventpb.Change) {
	for _, s := range c.Put {
		l.edit(s.Tenant, func(t *tenantLog) { t.subscribe(s) })
	}
	for _, s := range c.Remove {
		l.edit(s.Tenant, func(t *tenantLog) { t.unsubscribe(s.WebhookId) })
	}
	for _, tenant := range c.ForgetTenants {
		l.edit(tenant, func(t *tenantLog) {
			t.shrinkTo(0)
			t.subscriptions = nil
		})
	}
}

// Subscriptions returns all of them, and the version of the directory that they last changed by.
func (l *Log) Subscriptions() (_ []*eventpb.Subscription, directoryVersion uint64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.subscriptions(), l.directoryVersion
}

func (l *Log) subscriptions() (all []*eventpb.Subscription) {
	for _, t := range l.tenants {
		for _, s := range t.subscriptions {
			all = append(all, proto.CloneOf(s))
		}
	}
	slices.SortFunc(all, func(a, b *eventpb.Subscription) int { return strings.Compare(a.WebhookId, b.WebhookId) })
	return all
}

// Tenants returns those that have any event or subscription.
func (l *Log) Tenants() []string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Collect(maps.Keys(l.tenants))
}

// HasOlderThan reports whether any event is from before a time.
func (l *Log) HasOlderThan(unixMs int64) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, t := range l.tenants {
		for _, tree := range t.trees() {
			if oldest, ok := tree.Min(); ok && oldest.Event.UnixMs < unixMs {
				return true
			}
		}
	}
	return false
}
