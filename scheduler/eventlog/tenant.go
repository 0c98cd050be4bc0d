package eventlog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/google/btree"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/eventpb"
)

type tree = btree.BTreeG[eventpb.Item]

// A tenantLog has one tenant's events. Only insert and remove change those, and their indexes.
type tenantLog struct {
	// An event is settled once no webhook is waiting for it.
	settled, waiting *tree
	sandboxes        map[string]*sandboxLog
	// queues has the webhooks that are waiting for anything, by their IDs.
	queues map[string]*queue
	bytes  int

	subscriptions []*eventpb.Subscription // in the order of their IDs
	// dropped only rises. The Log adds up its changes.
	dropped uint64
}

// A sandboxLog has one sandbox's events, oldest first.
type sandboxLog struct {
	subject          *eventpb.Subject
	settled, waiting []*eventpb.Event
}

// A queue counts the events that one webhook is waiting for.
type queue struct {
	total     int
	bySandbox map[string]int
}

func newTenantLog() *tenantLog {
	const degree = 16
	isBefore := func(a, b eventpb.Item) bool { return eventpb.Compare(a, b) < 0 }
	return &tenantLog{
		settled:   btree.NewG(degree, isBefore),
		waiting:   btree.NewG(degree, isBefore),
		sandboxes: map[string]*sandboxLog{},
		queues:    map[string]*queue{},
	}
}

// trees returns them in the order in which they make room.
func (t *tenantLog) trees() []*tree { return []*tree{t.settled, t.waiting} }

// The costs are near what things take of a voter's memory.

func costOfEvent(e *eventpb.Event) int { return 400 + len(e.Detail) + 16*len(e.Waiting) }

func costOfSubject(s *eventpb.Subject) int {
	cost := 300
	for key, value := range s.Metadata {
		cost += 50 + len(key) + len(value)
	}
	return cost
}

func search(events []*eventpb.Event, unixMs int64) (i int, found bool) {
	byTime := func(e *eventpb.Event, unixMs int64) int { return cmp.Compare(e.UnixMs, unixMs) }
	return slices.BinarySearchFunc(events, unixMs, byTime)
}

// These three take a nil sandboxLog too.

func (s *sandboxLog) find(unixMs int64) (_ eventpb.Item, ok bool) {
	if s == nil {
		return eventpb.Item{}, false
	}
	for _, events := range [][]*eventpb.Event{s.waiting, s.settled} {
		if i, found := search(events, unixMs); found {
			return eventpb.Item{Subject: s.subject, Event: events[i]}, true
		}
	}
	return eventpb.Item{}, false
}

func (s *sandboxLog) lastUnixMs() (last int64) {
	if s == nil {
		return 0
	}
	for _, events := range [][]*eventpb.Event{s.waiting, s.settled} {
		if len(events) > 0 {
			last = max(last, events[len(events)-1].UnixMs)
		}
	}
	return last
}

// items returns the settled events, and then the waiting ones.
func (s *sandboxLog) items() []eventpb.Item {
	if s == nil {
		return nil
	}
	return (&eventpb.SandboxEvents{Subject: s.subject, Events: slices.Concat(s.settled, s.waiting)}).Items()
}

// placeOf returns the tree and the list that an event belongs in.
func (t *tenantLog) placeOf(s *sandboxLog, e *eventpb.Event) (*tree, *[]*eventpb.Event) {
	if len(e.Waiting) > 0 {
		return t.waiting, &s.waiting
	}
	return t.settled, &s.settled
}

// insert replaces the sandbox's event of the same time, if it has one.
func (t *tenantLog) insert(item eventpb.Item) {
	id, e := item.Subject.SandboxId, item.Event
	if old, ok := t.sandboxes[id].find(e.UnixMs); ok {
		t.remove(old)
	}
	s := t.sandboxes[id]
	if s == nil {
		s = &sandboxLog{subject: item.Subject}
		t.sandboxes[id] = s
		t.bytes += costOfSubject(s.subject)
	}
	tree, list := t.placeOf(s, e)
	tree.ReplaceOrInsert(eventpb.Item{Subject: s.subject, Event: e})
	i, _ := search(*list, e.UnixMs)
	*list = slices.Insert(*list, i, e)
	t.bytes += costOfEvent(e)
	t.count(item, 1)
}

func (t *tenantLog) remove(item eventpb.Item) {
	id, e := item.Subject.SandboxId, item.Event
	s := t.sandboxes[id]
	tree, list := t.placeOf(s, e)
	tree.Delete(item)
	i, _ := search(*list, e.UnixMs)
	*list = slices.Delete(*list, i, i+1)
	t.bytes -= costOfEvent(e)
	t.count(item, -1)
	if len(s.settled)+len(s.waiting) == 0 {
		delete(t.sandboxes, id)
		t.bytes -= costOfSubject(s.subject)
	}
}

func (t *tenantLog) count(item eventpb.Item, delta int) {
	for _, webhookID := range item.Event.Waiting {
		q := t.queues[webhookID]
		if q == nil {
			q = &queue{bySandbox: map[string]int{}}
			t.queues[webhookID] = q
		}
		q.total += delta
		q.bySandbox[item.Subject.SandboxId] += delta
		if q.bySandbox[item.Subject.SandboxId] == 0 {
			delete(q.bySandbox, item.Subject.SandboxId)
		}
		if q.total == 0 {
			delete(t.queues, webhookID)
		}
	}
}

// drop is remove, for an event that a bound leaves no room for.
func (t *tenantLog) drop(item eventpb.Item) {
	t.remove(item)
	for _, webhookID := range item.Event.Waiting {
		if i, found := t.findSubscription(webhookID); found {
			t.subscriptions[i].Dropped++
			t.dropped++
		}
	}
}

func (t *tenantLog) dropOldest(from *tree) {
	oldest, _ := from.Min()
	t.drop(oldest)
}

// trim applies the bounds, after a sandbox's events have changed.
func (t *tenantLog) trim(sandboxID string) {
	if s := t.sandboxes[sandboxID]; s != nil {
		for _, list := range []*[]*eventpb.Event{&s.settled, &s.waiting} {
			for len(*list) > maxPerSandbox {
				t.drop(eventpb.Item{Subject: s.subject, Event: (*list)[0]})
			}
		}
	}
	for t.settled.Len() > maxSettledPerTenant {
		t.dropOldest(t.settled)
	}
	for t.waiting.Len() > maxWaitingPerTenant {
		t.dropOldest(t.waiting)
	}
	t.shrinkTo(maxTenantBytes)
}

func (t *tenantLog) shrinkTo(bytes int) {
	for _, tree := range t.trees() {
		for t.bytes > bytes && tree.Len() > 0 {
			t.dropOldest(tree)
		}
	}
}

func (t *tenantLog) expire(beforeUnixMs int64) {
	for _, tree := range t.trees() {
		for oldest, ok := tree.Min(); ok && oldest.Event.UnixMs < beforeUnixMs; oldest, ok = tree.Min() {
			t.drop(oldest)
		}
	}
}

// stopWaiting takes an event out of some webhooks' queues.
func (t *tenantLog) stopWaiting(item eventpb.Item, webhookIDs ...string) {
	e := proto.CloneOf(item.Event)
	e.Waiting = slices.DeleteFunc(e.Waiting, func(id string) bool { return slices.Contains(webhookIDs, id) })
	t.insert(eventpb.Item{Subject: item.Subject, Event: e})
	t.trim(item.Subject.SandboxId)
}

// accept ignores a receipt that is a repeat, or whose event has been dropped.
func (t *tenantLog) accept(r *eventpb.Receipt) {
	item, ok := t.sandboxes[r.SandboxId].find(r.UnixMs)
	if !ok || !slices.Contains(item.Event.Waiting, r.WebhookId) {
		return
	}
	t.stopWaiting(item, r.WebhookId)
	if i, found := t.findSubscription(r.WebhookId); found {
		t.subscriptions[i].Delivered++
	}
}

func (t *tenantLog) findSubscription(webhookID string) (i int, found bool) {
	byID := func(s *eventpb.Subscription, id string) int { return strings.Compare(s.WebhookId, id) }
	return slices.BinarySearchFunc(t.subscriptions, webhookID, byID)
}

// subscribe keeps s. Of a webhook that is known it takes only the types.
func (t *tenantLog) subscribe(s *eventpb.Subscription) {
	if i, found := t.findSubscription(s.WebhookId); found {
		t.subscriptions[i].Types = s.Types
	} else {
		t.subscriptions = slices.Insert(t.subscriptions, i, s)
	}
}

func (t *tenantLog) unsubscribe(webhookID string) {
	if i, found := t.findSubscription(webhookID); found {
		t.subscriptions = slices.Delete(t.subscriptions, i, i+1)
	}
	for _, item := range itemsOf(t.waiting) {
		if slices.Contains(item.Event.Waiting, webhookID) {
			t.stopWaiting(item, webhookID)
		}
	}
}

func itemsOf(trees ...*tree) (items []eventpb.Item) {
	for _, tree := range trees {
		tree.Ascend(func(item eventpb.Item) bool {
			items = append(items, item)
			return true
		})
	}
	return items
}
