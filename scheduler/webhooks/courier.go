package webhooks

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/scheduler/eventlog"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// maxInFlight bounds the attempts at one webhook, each for another sandbox.
	maxInFlight = 16
	// After a failure a sandbox's events wait for firstRetry, and then twice as long each time.
	firstRetry = time.Second
	maxRetry   = time.Minute
	// maxRound is how many sandboxes get a turn before the courier looks for new events again.
	maxRound = 64
	// maxTurn is how many of its events a sandbox sends in one turn.
	maxTurn = 16
)

// A courier empties one webhook's queue. Its fields belong to the goroutine of run.
type courier struct {
	service *Service
	queue   eventlog.Queue
	// inFlight has the sandboxes whose turn it is, and retries those whose last turn has failed.
	inFlight map[string]bool
	retries  map[string]retry
	turns    chan turn
	// node has made the last attempt that succeeded, and so may have a connection open.
	node string
	// updated is the webhook's time of change, as of the last round.
	updated int64
}

type retry struct {
	failures int
	at       time.Time
}

// A turn is how the attempts for one sandbox have gone.
type turn struct {
	sandboxID string
	node      string
	accepted  int
	// failed is when the last attempt did, or zero.
	failed time.Time
}

func newCourier(s *Service, q eventlog.Queue) *courier {
	return &courier{
		service: s, queue: q,
		inFlight: map[string]bool{}, retries: map[string]retry{}, turns: make(chan turn, maxInFlight),
	}
}

// webhook returns nil once it has been disabled or deleted.
func (c *courier) webhook() *directorypb.Webhook {
	if w := c.service.term.Directory.Current().Webhook(c.queue.Tenant, c.queue.WebhookID); w.GetEnabled() {
		return w
	}
	return nil
}

// run returns once there is nothing to send, and no attempt is under way.
func (c *courier) run() {
	t := c.service.term
	for !t.IsOver() {
		queued := t.Record.Events.Queued(c.queue.Tenant)
		waiting := t.Record.Events.Sandboxes(c.queue)
		webhook := c.webhook()
		if len(waiting) == 0 || webhook == nil {
			break
		}
		c.reviewRetries(webhook, waiting)
		for _, id := range c.due(waiting) {
			for !c.tryStart(id) {
				c.finish(<-c.turns)
			}
		}
		t.Sleep(restAfter(len(waiting)))
		c.awaitNews(queued)
	}
	for len(c.inFlight) > 0 {
		c.finish(<-c.turns)
	}
	c.service.failures.Delete(c.queue.WebhookID)
}

func (c *courier) awaitNews(queued <-chan struct{}) {
	select {
	case <-c.service.term.Context().Done():
	case <-queued:
	case <-time.After(term.Tick):
	case done := <-c.turns:
		c.finish(done)
	}
	for len(c.turns) > 0 {
		c.finish(<-c.turns)
	}
}

// reviewRetries forgets those that have nothing left to send, and all if the tenant has changed the webhook.
func (c *courier) reviewRetries(webhook *directorypb.Webhook, waiting []string) {
	kept := map[string]retry{}
	if webhook.UpdatedUnixMs == c.updated {
		for _, id := range waiting {
			if r, ok := c.retries[id]; ok {
				kept[id] = r
			}
		}
	}
	c.retries, c.updated = kept, webhook.UpdatedUnixMs
	if len(c.retries)+len(c.inFlight) == 0 {
		c.service.failures.Delete(c.queue.WebhookID)
	}
}

// due returns the sandboxes of the next round. Those that have failed least go first, so that events
// which the receiver keeps refusing do not hold up the others. Among equals, the oldest event does.
func (c *courier) due(waiting []string) []string {
	now := time.Now()
	oldest := map[string]int64{}
	for _, id := range waiting {
		if c.inFlight[id] || now.Before(c.retries[id].at) {
			continue
		}
		if item, ok := c.next(id); ok {
			oldest[id] = item.Event.UnixMs
		}
	}
	due := slices.SortedFunc(maps.Keys(oldest), func(a, b string) int {
		return cmp.Or(cmp.Compare(c.retries[a].failures, c.retries[b].failures), cmp.Compare(oldest[a], oldest[b]))
	})
	// A long queue takes long to sort, so its rounds are longer too.
	return due[:min(len(due), maxRound+len(due)/16)]
}

// next returns the event that a sandbox has to send now. It may be called from any goroutine.
func (c *courier) next(sandboxID string) (_ eventpb.Item, ok bool) {
	isAccepted := func(unixMs int64) bool { return c.service.Receipts.has(receipt{c.queue, sandboxID, unixMs}) }
	item, ok := c.service.term.Record.Events.Next(c.queue, sandboxID, isAccepted)
	return item, ok && c.service.owns(sandboxID) // in this order, so that a change of owner is not missed
}

// tryStart gives a sandbox a turn. It fails only while another has one.
func (c *courier) tryStart(sandboxID string) bool {
	isShared := len(c.inFlight) > 0
	if len(c.inFlight) == maxInFlight || isShared && !c.service.shared.TryAcquire(1) {
		return false
	}
	c.inFlight[sandboxID] = true
	begun := turn{sandboxID: sandboxID, node: c.node}
	c.service.term.Go(func() {
		done := c.take(begun)
		if !done.failed.IsZero() { // this bounds the rate of attempts at a receiver that fails at once
			c.service.term.Sleep(firstRetry)
		}
		if isShared {
			c.service.shared.Release(1)
		}
		c.turns <- done
	})
	return true
}

// take sends a sandbox's events one after another. It runs beside run.
func (c *courier) take(t turn) turn {
	for t.accepted < maxTurn && !c.service.term.IsOver() {
		item, ok := c.next(t.sandboxID)
		webhook := c.webhook()
		if !ok || webhook == nil {
			break
		}
		var err error
		t.node, err = c.service.poster.post(webhook, item, t.node)
		if err != nil {
			t.failed = time.Now()
			c.service.failures.Set(webhook.Id, failedAttempt{why: err.Error(), at: t.failed})
			break
		}
		c.service.Receipts.add(receipt{c.queue, t.sandboxID, item.Event.UnixMs})
		t.accepted++
	}
	return t
}

func (c *courier) finish(t turn) {
	delete(c.inFlight, t.sandboxID)
	if t.accepted > 0 {
		delete(c.retries, t.sandboxID)
	}
	if t.failed.IsZero() {
		c.node = t.node
		return
	}
	c.node = "" // another may fare better
	failures := c.retries[t.sandboxID].failures
	wait := min(firstRetry<<min(failures, 16), maxRetry)
	c.retries[t.sandboxID] = retry{failures: failures + 1, at: t.failed.Add(wait)}
}
