package webhooks

import (
	"maps"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/scheduler/eventlog"
	"skerry.dev/skerry/scheduler/term"
)

// receiptDelay gathers receipts into one entry. A new leader repeats the events of that long.
const receiptDelay = 100 * time.Millisecond

// A receipt says that a webhook has accepted an event.
type receipt struct {
	queue     eventlog.Queue
	sandboxID string
	unixMs    int64
}

// Receipts puts on record which events have been accepted. It is safe for concurrent use.
type Receipts struct {
	term *term.Term
	wake term.Signal

	mu sync.Mutex
	// accepted has those that the record may still have as waiting.
	accepted map[receipt]bool
}

func (r *Receipts) add(accepted receipt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.accepted[accepted] = true
	r.wake.Send()
}

// has does not call the record.
func (r *Receipts) has(accepted receipt) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.accepted[accepted]
}

// Commit runs until the term ends.
func (r *Receipts) Commit() {
	for r.term.SleepUntil(r.wake, time.Minute) && r.term.Sleep(receiptDelay) {
		r.mu.Lock()
		due := slices.Collect(maps.Keys(r.accepted))
		r.mu.Unlock()
		for batch := range slices.Chunk(due, term.MaxBatch) {
			r.commit(batch)
		}
	}
}

func (r *Receipts) commit(batch []receipt) {
	change := &eventpb.Change{}
	for _, accepted := range batch {
		change.Receipts = append(change.Receipts, &eventpb.Receipt{
			Tenant:    accepted.queue.Tenant,
			WebhookId: accepted.queue.WebhookID,
			SandboxId: accepted.sandboxID,
			UnixMs:    accepted.unixMs,
		})
	}
	if err := commit(r.term, change); err != nil {
		r.wake.Send()
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, accepted := range batch {
		delete(r.accepted, accepted)
	}
}
