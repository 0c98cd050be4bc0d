package sim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	webhookSecret = "the receiver's secret"
	// The receiver is down for the start of each period, so that events wait through moves and failovers.
	receiverPeriod = 20 * time.Second
	receiverOutage = 6 * time.Second
)

// A receiver is the model of the tenant's webhook. It is safe for concurrent use.
type receiver struct {
	mu sync.Mutex
	// accepted has each sandbox's events, without repeats, in the order of their arrival.
	accepted map[string][]api.LifecycleEvent
	// owed counts, for each sandbox, the acknowledged calls that must have an event.
	owed map[string]Counts
}

// eventOfCall has what kindOf says of the event that a client's call must have.
var eventOfCall = map[string]string{
	"timeout": api.LifecycleUpdated + api.ReasonTimeout,
	"policy":  api.LifecycleUpdated + api.ReasonNetwork,
}

func kindOf(e api.LifecycleEvent) string { return e.Type + e.Data.Reason }

func (r *receiver) noteAcknowledged(sandbox, call string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.owed[sandbox] == nil {
		r.owed[sandbox] = Counts{}
	}
	if kind := eventOfCall[call]; kind != "" {
		r.owed[sandbox][kind]++
	}
}

// subscribe gives the tenant a webhook for all events.
func (c *crowd) subscribe(d *dice) {
	settings := api.WebhookSettings{
		Name: new("all"), URL: new("https://receiver.invalid"), Events: api.LifecycleTypes(), Secret: new(webhookSecret),
	}
	req := request{
		method: http.MethodPost, path: "/events/webhooks", body: settings,
		header: map[string]string{api.HeaderAPIKey: c.apiKey},
	}
	if a := c.world.call(d, req); !a.ok() || a.header.Get(api.HeaderMissingRegions) != "" {
		c.world.history.broke(Converges, "", "the webhook is not made in every region: %s", a)
	}
}

// deliver is the model of package node/webhook.
func deliver(a *agent, d *nodepb.Deliver) *nodepb.Reply {
	w, reply := a.world, done()
	if d.OnlyCheck {
		return reply
	}
	a.work()
	if !a.lock() {
		return failed(errAgentEnded)
	}
	defer a.unlock()
	isDown := time.Since(w.history.began)%receiverPeriod < receiverOutage && !w.healed.Load()
	if !isDown {
		w.accept(d)
	}
	if isDown || w.net.dice.percent(3) { // or else its answer is lost
		reply.Undelivered = "it did not answer"
	}
	return reply
}

func (w *world) accept(d *nodepb.Deliver) {
	var e api.LifecycleEvent
	if json.Unmarshal(d.Body, &e) != nil || !api.IsWebhookSigned(webhookSecret, d.Body, d.Headers[api.HeaderSignature]) {
		w.history.broke(EventsArrive, "", "a request is not a signed event: %s", d.Body)
		return
	}
	r := &w.receiver
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.accepted[e.SandboxID], func(earlier api.LifecycleEvent) bool { return earlier.ID == e.ID }) {
		w.history.count("webhook: repeats")
		return
	}
	r.accepted[e.SandboxID] = append(r.accepted[e.SandboxID], e)
	w.history.count("webhook: " + e.Label)
	w.history.note(e.SandboxID, "the webhook accepts %s from %s, of %.3f s",
		kindOf(e), e.Data.Region, e.Timestamp.Sub(w.history.began).Seconds())
}

// checkEvents is for the end of a run, when every sandbox has been killed.
func (c *crowd) checkEvents(d *dice) {
	w := c.world
	w.await("the webhook has accepted all events", func() (problem string) {
		a := w.call(d, request{
			method: http.MethodGet, path: "/events/webhooks", header: map[string]string{api.HeaderAPIKey: c.apiKey},
		})
		if !a.ok() || a.header.Get(api.HeaderMissingRegions) != "" {
			return a.String()
		}
		var webhooks []api.Webhook
		a.decode(&webhooks)
		if status := webhooks[0].Status; status.Waiting+status.Dropped > 0 {
			return fmt.Sprintf("%+v", status)
		}
		return ""
	})
	if w.history.isBroken() {
		return
	}
	r := &w.receiver
	r.mu.Lock()
	defer r.mu.Unlock()
	for sandbox, owed := range r.owed {
		if len(r.accepted[sandbox]) == 0 && w.truth.of(sandbox).abandoned {
			continue
		}
		if problem := checkAccepted(r.accepted[sandbox], owed); problem != "" {
			w.history.broke(EventsArrive, sandbox, "%s", problem)
		}
	}
}

// checkAccepted returns what is wrong with all the events of a sandbox that has ended.
func checkAccepted(events []api.LifecycleEvent, owed Counts) (problem string) {
	if len(events) == 0 || events[0].Type != api.LifecycleCreated {
		return "has not had created as its first event"
	}
	last, got, lostRegions := events[0], Counts{}, map[string]bool{}
	for _, e := range events[1:] {
		switch isInOrder := e.Timestamp.After(last.Timestamp) && last.Type != api.LifecycleKilled; {
		case isInOrder:
			last = e
			got[kindOf(e)]++
			if e.Data.Reason == api.EventRegionLost {
				lostRegions[e.Data.From] = true
			}
		case lostRegions[e.Data.Region]: // it is of a change that the failover has undone, and pays no debt
		default:
			return fmt.Sprintf("has had %s after %s", kindOf(e), kindOf(last))
		}
	}
	for kind, count := range owed {
		if got[kind] < count {
			return fmt.Sprintf("has had %d of %s in order, for %d acknowledged calls", got[kind], kind, count)
		}
	}
	if last.Type != api.LifecycleKilled {
		return "has not had killed as its last event"
	}
	return ""
}
