package eventlog

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

const (
	updated = eventpb.Event_TYPE_UPDATED
	killed  = eventpb.Event_TYPE_KILLED
)

func subscription(tenant, id string, types ...eventpb.Event_Type) *eventpb.Subscription {
	return &eventpb.Subscription{Tenant: tenant, WebhookId: id, Types: types}
}

func newLog(subscriptions ...*eventpb.Subscription) *Log {
	l := New()
	l.Apply(&eventpb.Change{DirectoryVersion: 5, Put: subscriptions})
	return l
}

func add(l *Log, tenant, sandboxID string, kind eventpb.Event_Type, unixMs int64) {
	l.Add(&eventpb.Subject{Tenant: tenant, SandboxId: sandboxID}, &eventpb.Event{Type: kind, UnixMs: unixMs})
}

// status returns the webhook's waiting, delivered and dropped events.
func status(l *Log, tenant, id string) []uint64 {
	s := l.Statuses(tenant)[id]
	return []uint64{s.GetWaiting(), s.GetDelivered(), s.GetDropped()}
}

// listed returns each event as SANDBOX@TIME.
func listed(l *Log, req *eventpb.ListRequest) (texts []string) {
	var items []eventpb.Item
	for _, sandbox := range l.List(req).Sandboxes {
		items = append(items, sandbox.Items()...)
	}
	slices.SortFunc(items, eventpb.Compare)
	for _, item := range items {
		texts = append(texts, fmt.Sprint(item.Subject.SandboxId, "@", item.Event.UnixMs))
	}
	return texts
}

func next(l *Log, tenant, webhookID, sandboxID string) int64 {
	item, _ := l.Next(Queue{tenant, webhookID}, sandboxID, func(int64) bool { return false })
	return item.Event.GetUnixMs()
}

func receipt(tenant, webhookID, sandboxID string, unixMs int64) *eventpb.Change {
	r := &eventpb.Receipt{Tenant: tenant, WebhookId: webhookID, SandboxId: sandboxID, UnixMs: unixMs}
	return &eventpb.Change{Receipts: []*eventpb.Receipt{r}}
}

func TestEachWebhookHasItsOwnQueue(t *testing.T) {
	l := newLog(subscription("a", "all", updated, killed), subscription("a", "ends", killed),
		subscription("b", "b", killed))
	add(l, "a", "s", updated, 10)
	add(l, "a", "s", killed, 7) // a later leader's clock is behind
	storedtest.Equal(t, []int64{next(l, "a", "all", "s"), next(l, "a", "ends", "s"), next(l, "b", "b", "s")}, "[10 11 0]")

	for range 2 {
		l.Apply(receipt("a", "all", "s", 10))
		l.Apply(receipt("b", "ends", "s", 11))
	}
	storedtest.Equal(t, []any{status(l, "a", "all"), status(l, "a", "ends")}, "[[1 1 0] [1 0 0]]")

	remove := []*eventpb.Subscription{subscription("a", "ends")}
	l.Apply(&eventpb.Change{DirectoryVersion: 4, Remove: remove})
	storedtest.Equal(t, len(l.Queues()), "2")
	l.Apply(&eventpb.Change{DirectoryVersion: 6, Remove: remove})
	storedtest.Equal(t, l.Queues(), "[{a all}]")
	storedtest.Equal(t, l.Totals().Dropped, "0")
}

func TestPages(t *testing.T) {
	l := newLog(subscription("a", "ends", killed))
	add(l, "a", "x", updated, 1)
	add(l, "a", "y", updated, 1)
	add(l, "a", "x", killed, 2)
	add(l, "a", "y", updated, 3)
	add(l, "b", "z", updated, 4)
	for text, want := range map[string]string{
		`limit: 9`:                 "[x@1 y@1 x@2 y@3]",
		`limit: 2`:                 "[x@2 y@3]",
		`limit: 2 ascending: true`: "[x@1 y@1]",
		`limit: 2 ascending: true after {unix_ms: 1 sandbox_id: "x"}`: "[y@1 x@2]",
		`limit: 1 after {unix_ms: 2 sandbox_id: "x"}`:                 "[y@1]",
		`limit: 9 types: TYPE_KILLED`:                                 "[x@2]",
		`limit: 1 sandbox_id: "x"`:                                    "[x@2]",
		`limit: 9 sandbox_id: "z"`:                                    "[]",
	} {
		if got := fmt.Sprint(listed(l, storedtest.Parse[eventpb.ListRequest](t, `tenant: "a" `+text))); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestBoundsDropTheOldestAndCountThem(t *testing.T) {
	l := newLog(subscription("a", "dead", updated))
	for range maxPerSandbox + 3 {
		add(l, "a", "busy", updated, 1)
	}
	storedtest.Equal(t, []any{next(l, "a", "dead", "busy"), status(l, "a", "dead")}, "[4 [1000 0 3]]")

	// Events that nobody waits for take no room from those that are waiting.
	for i := range maxSettledPerTenant + 5 {
		add(l, "a", fmt.Sprint("ended", i), killed, 2000)
	}
	storedtest.Equal(t, []any{l.tenants["a"].settled.Len(), status(l, "a", "dead")}, "[10000 [1000 0 3]]")
	for i := range maxWaitingPerTenant {
		add(l, "a", fmt.Sprint("later", i%100), updated, 3000)
	}
	storedtest.Equal(t, []any{next(l, "a", "dead", "busy"), status(l, "a", "dead")}, "[0 [50000 0 1003]]")

	l.Apply(&eventpb.Change{ExpireBeforeUnixMs: 1 << 40})
	storedtest.Equal(t, []any{status(l, "a", "dead"), l.Totals()}, "[[0 0 51003] {0 51003 0}]")
}

func TestLargeTenantsCannotCrowdOutASmallOne(t *testing.T) {
	l := newLog(subscription("small", "w", updated))
	add(l, "small", "s", updated, 1)
	metadata := map[string]string{"large": strings.Repeat("x", 16<<10)}
	for i := range 15_000 {
		subject := &eventpb.Subject{Tenant: fmt.Sprint("large", i/3000), SandboxId: fmt.Sprint(i), Metadata: metadata}
		l.Add(subject, &eventpb.Event{UnixMs: int64(2 + i)})
		if l.bytes > maxBytes || l.tenants[subject.Tenant].bytes > maxTenantBytes {
			t.Fatalf("the log has %d bytes, and the tenant %d", l.bytes, l.tenants[subject.Tenant].bytes)
		}
	}
	storedtest.Equal(t, status(l, "small", "w"), "[1 0 0]")
}

func TestWaitingEventsGoWithTheirSandbox(t *testing.T) {
	old, now := newLog(subscription("a", "w", updated, killed)), New()
	add(old, "a", "s", updated, 1)
	add(old, "a", "s", updated, 2)
	old.Apply(receipt("a", "w", "s", 1))
	now.TakeOver(&eventpb.Subject{Tenant: "a", SandboxId: "s"}, old.Handover("a", "s"))
	add(old, "a", "s", killed, 3) // which came too late
	old.LetGo("a", "s")

	all := &eventpb.ListRequest{Tenant: "a", Limit: 9}
	storedtest.Equal(t, []any{listed(old, all), status(old, "a", "w")}, "[[s@1 s@2] [0 1 0]]")
	storedtest.Equal(t, []any{now.IsOn(), next(now, "a", "w", "s")}, "[true 2]")
}

func copyOf(l *Log) *Log {
	snapshot := l.Snapshot()
	opened := Open(proto.CloneOf(snapshot.Header))
	for sandbox := range snapshot.Sandboxes() {
		opened.Load(proto.CloneOf(sandbox))
	}
	return opened
}

func dump(l *Log) string {
	snapshot := l.Snapshot()
	return fmt.Sprint(snapshot.Header, slices.Collect(snapshot.Sandboxes()), l.Totals(), len(l.Queues()), len(l.tenants))
}

// A voter that starts from a snapshot has to end in the same state as one that has applied every entry.
func TestASnapshotIsAsGoodAsItsEntries(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	whole, restored := newLog(), newLog()
	for step := range int64(3000) {
		tenant, sandboxID := fmt.Sprint("t", dice.IntN(2)), fmt.Sprint("s", dice.IntN(5))
		webhookID, roll := fmt.Sprint(tenant, "w", dice.IntN(3)), dice.IntN(100)
		for _, l := range []*Log{whole, restored} {
			one := []*eventpb.Subscription{subscription(tenant, webhookID, updated)}
			switch {
			case roll < 45:
				add(l, tenant, sandboxID, updated, step)
			case roll < 85:
				l.Apply(receipt(tenant, webhookID, sandboxID, next(l, tenant, webhookID, sandboxID)))
			case roll < 92:
				l.Apply(&eventpb.Change{DirectoryVersion: 5, Put: one})
			case roll < 95:
				l.Apply(&eventpb.Change{DirectoryVersion: 5, Remove: one})
			case roll < 97:
				l.LetGo(tenant, sandboxID)
			case roll < 99:
				l.Apply(&eventpb.Change{ExpireBeforeUnixMs: max(1, step-100)})
			default:
				l.Apply(&eventpb.Change{DirectoryVersion: 5, ForgetTenants: []string{tenant}})
			}
		}
		if step%50 == 0 {
			if dump(whole) != dump(restored) {
				t.Fatalf("after step %d:\n%s\n%s", step, dump(whole), dump(restored))
			}
			restored = copyOf(restored)
		}
	}
}
