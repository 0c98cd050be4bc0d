package webhooks

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// A world is one leader with one node. It stands in for the directory, the lease, the keys and
// the receivers. A webhook's ID is also its URL and its secret, and starts with its tenant's letter.
type world struct {
	term.Directory
	t       *testing.T
	term    *term.Term
	service *Service

	mu        sync.Mutex
	directory *directorypb.Directory
	// answer returns why a receiver does not accept an event. It may take its time.
	answer   func(webhookID string, e api.LifecycleEvent) string
	attempts map[string][]time.Time // by webhook
	accepted map[string][]string    // by webhook, each as SANDBOX:LABEL
	frozen   bool
}

func newWorld(t *testing.T, webhookIDs ...string) *world {
	w := &world{
		t: t, attempts: map[string][]time.Time{}, accepted: map[string][]string{},
		answer: func(string, api.LifecycleEvent) string { return "" },
		directory: &directorypb.Directory{
			Tenants: map[string]*directorypb.Tenant{}, Webhooks: map[string]*directorypb.Webhook{},
		},
	}
	for _, id := range webhookIDs {
		w.directory.Tenants[id[:1]] = &directorypb.Tenant{}
		w.directory.Webhooks[id] = &directorypb.Webhook{
			Id: id, Tenant: id[:1], Url: id, Sealed: []byte(id), Enabled: true,
			Types: []eventpb.Event_Type{eventpb.Event_TYPE_CREATED, eventpb.Event_TYPE_UPDATED, eventpb.Event_TYPE_KILLED},
		}
	}
	record := state.New()
	w.term = term.Begin(t.Context(), 1, term.Config{Record: record, Log: recordLog{record: record}, Directory: w})
	t.Cleanup(w.term.Wait)
	began := time.Now()
	fleet := placement.NewFleet(func() time.Time { return began })
	fleet.Observe(&nodepb.Report{Node: "n1", Delivers: true})
	client := nodes.NewClient(w.term, fleet, w, nil)
	w.service = New(Deps{Term: w.term, Nodes: client, Lease: w, Keys: w, Count: func(bool) {}})
	storedtest.Check(t, w.service.Subscriber.Sync())
	w.term.Go(w.service.Run)
	w.term.Go(w.service.Receipts.Commit)
	return w
}

func (w *world) do(fn func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fn()
}

// A recordLog applies entries at once.
type recordLog struct {
	term.Log
	record *state.Store
}

func (l recordLog) Apply(entry proto.Message) (any, error) {
	data, err := proto.Marshal(entry)
	return l.record.Apply(&raft.Log{Data: data}), err
}

func (w *world) Current() (d *directorypb.Directory) {
	w.do(func() { d = w.directory })
	return d
}

func (w *world) Unseal(_ string, sealed []byte) (string, error) { return string(sealed), nil }

func (w *world) CheckOwned(*state.Sandbox) (err error) {
	w.do(func() {
		if w.frozen {
			err = state.ErrMoving
		}
	})
	return err
}

func (w *world) Send(_ context.Context, _ string, command *nodepb.Command) (*nodepb.Reply, error) {
	d := command.GetDeliver()
	var e api.LifecycleEvent
	if json.Unmarshal(d.Body, &e) != nil || !api.IsWebhookSigned(d.Url, d.Body, d.Headers[api.HeaderSignature]) {
		w.t.Errorf("this is not a signed event: %v", d)
	}
	var answer func(string, api.LifecycleEvent) string
	w.do(func() {
		w.attempts[d.Url] = append(w.attempts[d.Url], time.Now())
		answer = w.answer
	})
	why := answer(d.Url, e)
	if why == "" {
		w.do(func() { w.accepted[d.Url] = append(w.accepted[d.Url], e.SandboxID+":"+e.Label) })
	}
	return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, Undelivered: why}, nil
}

func (w *world) commit(format string, args ...any) {
	_, err := w.term.Commit(storedtest.Parse[statepb.Entry](w.t, fmt.Sprintf(format, args...)))
	storedtest.Check(w.t, err)
}

func (w *world) create(tenant, id, more string) {
	w.commit(`create {sandbox {id: %q tenant: %q started_unix_ms: %d %s}}`, id, tenant, time.Now().UnixMilli(), more)
	w.commit(`confirm {ids: %q}`, id)
}

func (w *world) setAnswer(answer func(webhookID string, e api.LifecycleEvent) string) {
	w.do(func() { w.answer = answer })
}

func (w *world) editWebhook(id string, edit func(*directorypb.Webhook)) {
	w.do(func() {
		w.directory = proto.CloneOf(w.directory)
		w.directory.Webhooks[id].UpdatedUnixMs++
		edit(w.directory.Webhooks[id])
	})
	storedtest.Check(w.t, w.service.Subscriber.Sync())
}

// after returns what a webhook has accepted once some more time has passed.
func (w *world) after(d time.Duration, webhookID string) (accepted []string) {
	time.Sleep(d)
	w.do(func() { accepted = slices.Clone(w.accepted[webhookID]) })
	return accepted
}

func refuse(string, api.LifecycleEvent) string { return "it answered 500" }
func accept(string, api.LifecycleEvent) string { return "" }

func TestRetriesBackOffAndKeepTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, "a1")
		w.setAnswer(refuse)
		w.create("a", "s", "")
		w.commit(`set_end {id: "s" end_unix_ms: 1}`)
		w.commit(`remove {ids: "s"}`)
		time.Sleep(200 * time.Second)
		var gaps []time.Duration
		w.do(func() {
			for i, at := range w.attempts["a1"][1:] {
				gaps = append(gaps, at.Sub(w.attempts["a1"][i]).Truncate(time.Second))
			}
		})
		storedtest.Equal(t, gaps, "[1s 2s 4s 8s 16s 32s 1m0s 1m0s]")
		status := w.service.Statuses("a")["a1"]
		storedtest.Equal(t, []any{status.Waiting, status.Error}, "[3 it answered 500]")

		w.setAnswer(accept)
		w.editWebhook("a1", func(*directorypb.Webhook) {}) // which ends the wait
		storedtest.Equal(t, w.after(time.Second, "a1"), "[s:create s:update s:kill]")
		storedtest.Holds(t, w.service.Statuses("a")["a1"], "delivered: 3")
	})
}

func TestSilentReceiversHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ids := []string{"a-good", "b-good"}
		for i := range 2 * maxShared / maxInFlight { // they take all that is shared
			ids = append(ids, fmt.Sprint("a-silent", i))
		}
		w := newWorld(t, ids...)
		w.setAnswer(func(webhookID string, _ api.LifecycleEvent) string {
			if strings.Contains(webhookID, "silent") && w.term.Sleep(nodepb.DeliverWait) {
				return "it did not answer"
			}
			return ""
		})
		for i := range 2 * maxInFlight {
			w.create("a", fmt.Sprint("s", i), "")
		}
		time.Sleep(time.Second)
		w.create("a", "late", "")
		w.create("b", "other", "")
		storedtest.Equal(t, len(w.after(100*time.Millisecond, "a-good")), fmt.Sprint(2*maxInFlight+1))
		storedtest.Equal(t, w.after(0, "b-good"), "[other:create]")
	})
}

func TestRefusedEventsHoldUpOnlyTheirOwnSandboxes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, "a1")
		w.setAnswer(func(_ string, e api.LifecycleEvent) string { return strings.TrimPrefix(e.SandboxID, "good") })
		for i := range 200 {
			w.create("a", fmt.Sprint("bad", i), "")
		}
		time.Sleep(20 * time.Second)
		w.do(func() {
			if attempts := len(w.attempts["a1"]); attempts > 21*maxInFlight {
				t.Errorf("the receiver has had %d attempts", attempts)
			}
		})
		w.create("a", "good", "")
		storedtest.Equal(t, w.after(10*time.Second, "a1"), "[good:create]")
	})
}

func TestADisabledWebhookGetsNoNewEventsAndKeepsItsOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, "a1")
		w.setAnswer(refuse)
		w.create("a", "before", "")
		time.Sleep(time.Second / 2)
		w.editWebhook("a1", func(webhook *directorypb.Webhook) { webhook.Enabled = false })
		w.setAnswer(accept)
		w.create("a", "meanwhile", "")
		storedtest.Equal(t, w.after(2*maxRetry, "a1"), "[]")
		w.editWebhook("a1", func(webhook *directorypb.Webhook) { webhook.Enabled = true })
		storedtest.Equal(t, w.after(time.Second, "a1"), "[before:create]")
	})
}

func TestEventsWaitWhileAnotherRegionMayOwnTheirSandbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, "a1")
		w.do(func() { w.frozen = true })
		for _, id := range []string{"ended", "taken"} {
			w.create("a", id, `durability {} ownership {serial: 1 standby: "fra"}`)
			w.commit(`remove {ids: %q}`, id)
		}
		storedtest.Equal(t, w.after(time.Minute, "a1"), "[]")
		w.commit(`depart {id: "ended" known_serial: 1}`)
		w.commit(`depart {id: "taken" serial: 2}`)
		storedtest.Equal(t, w.after(time.Second, "a1"), "[ended:create ended:kill]")
		storedtest.Holds(t, w.service.Statuses("a")["a1"], "delivered: 2")
	})
}

func TestOldEventsAreDroppedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, "a1")
		w.setAnswer(refuse)
		w.term.Go(w.service.Subscriber.Expire)
		w.commit(`create {sandbox {id: "old" tenant: "a" started_unix_ms: %d}}`, time.Now().Add(-retention).UnixMilli())
		w.commit(`remove {ids: "old"}`)
		time.Sleep(expireEvery + time.Second)
		status := w.service.Statuses("a")["a1"]
		storedtest.Equal(t, []uint64{status.Waiting, status.Dropped}, "[1 1]")
	})
}
