package eventlog

import (
	"maps"
	"slices"

	"skerry.dev/skerry/proto/eventpb"
)

// This file is how a leader finds what there is to deliver.

// A Queue names the events that one webhook is waiting for.
type Queue struct{ Tenant, WebhookID string }

// AnyTenant is for Queued.
const AnyTenant = ""

// Queued returns a channel that is closed when a webhook of a tenant's gets another event to wait for.
func (l *Log) Queued(tenant string) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watchers[tenant] == nil {
		l.watchers[tenant] = make(chan struct{})
	}
	return l.watchers[tenant]
}

func (l *Log) wake(tenant string) {
	for _, key := range []string{tenant, AnyTenant} {
		if watcher := l.watchers[key]; watcher != nil {
			close(watcher)
			delete(l.watchers, key)
		}
	}
}

// Queues returns those that are not empty.
func (l *Log) Queues() (queues []Queue) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for tenant, t := range l.busy {
		for webhookID := range t.queues {
			queues = append(queues, Queue{tenant, webhookID})
		}
	}
	return queues
}

// Sandboxes returns the IDs of those that have events in a queue.
func (l *Log) Sandboxes(q Queue) []string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if t := l.tenants[q.Tenant]; t != nil && t.queues[q.WebhookID] != nil {
		return slices.Collect(maps.Keys(t.queues[q.WebhookID].bySandbox))
	}
	return nil
}

// Next returns a sandbox's oldest event in a queue, other than those to skip. skip must not call the log.
func (l *Log) Next(q Queue, sandboxID string, skip func(unixMs int64) bool) (_ eventpb.Item, ok bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	s := l.sandbox(q.Tenant, sandboxID)
	if s == nil {
		return eventpb.Item{}, false
	}
	for _, e := range s.waiting {
		if slices.Contains(e.Waiting, q.WebhookID) && !skip(e.UnixMs) {
			return eventpb.Item{Subject: s.subject, Event: e}, true
		}
	}
	return eventpb.Item{}, false
}

func (l *Log) sandbox(tenant, id string) *sandboxLog {
	if t := l.tenants[tenant]; t != nil {
		return t.sandboxes[id]
	}
	return nil
}

// HasWaiting reports whether a sandbox has events in any queue.
func (l *Log) HasWaiting(tenant, sandboxID string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	s := l.sandbox(tenant, sandboxID)
	return s != nil && len(s.waiting) > 0
}

// Handover returns what goes in a sandbox's replica, or nil if the log is off.
func (l *Log) Handover(tenant, sandboxID string) *eventpb.Handover {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if !l.on {
		return nil
	}
	s := l.sandbox(tenant, sandboxID)
	if s == nil {
		return &eventpb.Handover{}
	}
	return &eventpb.Handover{LastUnixMs: s.lastUnixMs(), Waiting: slices.Clone(s.waiting)}
}

// Statuses counts the events of each of a tenant's webhooks, by their IDs.
func (l *Log) Statuses(tenant string) map[string]*eventpb.Status {
	l.mu.RLock()
	defer l.mu.RUnlock()
	statuses := map[string]*eventpb.Status{}
	t := l.tenants[tenant]
	if t == nil {
		return statuses
	}
	for _, s := range t.subscriptions {
		status := &eventpb.Status{Delivered: s.Delivered, Dropped: s.Dropped}
		if q := t.queues[s.WebhookId]; q != nil {
			status.Waiting = uint64(q.total)
		}
		statuses[s.WebhookId] = status
	}
	return statuses
}

// Totals are for all tenants together. An event counts once for each webhook.
type Totals struct {
	Waiting int
	Dropped uint64
	Bytes   int
}

// Totals returns the log's.
func (l *Log) Totals() Totals {
	l.mu.RLock()
	defer l.mu.RUnlock()
	totals := Totals{Dropped: l.dropped, Bytes: l.bytes}
	for _, t := range l.busy {
		for _, q := range t.queues {
			totals.Waiting += q.total
		}
	}
	return totals
}
