// Package webhooks delivers sandboxes' lifecycle events to their tenants' webhooks.
//
// The record has each event, and the webhooks that have yet to accept it (package eventlog). The leader
// signs an event and has a node post it, since only nodes have the egress guard. It sends a sandbox's
// next event once the last has been accepted, and commits receipts in batches. So a new leader repeats
// a few events, and skips none.
//
// A sandbox's waiting events travel in its replica. Only the region that owns a sandbox delivers them, so
// they stay in order when it changes regions.
//
//	subscriptions.go  keeping the record in step with the directory, and dropping old events
//	courier.go        what is sent to one webhook, and when
//	post.go           one attempt
//	receipts.go       putting on record what has been accepted
package webhooks

import (
	"time"

	"golang.org/x/sync/semaphore"

	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/eventlog"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// maxShared bounds the attempts under way beyond each webhook's first, which it can always make.
const maxShared = 1024

// Lease says which sandboxes the region may act for.
type Lease interface {
	CheckOwned(s *state.Sandbox) error
}

// Keys open webhooks' secrets.
type Keys interface {
	Unseal(use string, sealed []byte) (string, error)
}

// Deps are the parts of a leader that this package builds on.
type Deps struct {
	Term  *term.Term
	Nodes *nodes.Client
	Lease Lease
	Keys  Keys
	// Count is called after each attempt.
	Count func(accepted bool)
}

// A Service is one term's. It is safe for concurrent use.
type Service struct {
	Subscriber *Subscriber
	Receipts   *Receipts

	term   *term.Term
	lease  Lease
	poster *poster
	shared *semaphore.Weighted
	// failures has the latest of each webhook that is failing, by its ID.
	failures term.Map[failedAttempt]
}

type failedAttempt struct {
	why string
	at  time.Time
}

// New returns a Service.
func New(d Deps) *Service {
	return &Service{
		Subscriber: &Subscriber{term: d.Term, nodes: d.Nodes},
		Receipts:   &Receipts{term: d.Term, wake: term.NewSignal(), accepted: map[receipt]bool{}},
		term:       d.Term,
		lease:      d.Lease,
		poster:     &poster{term: d.Term, nodes: d.Nodes, keys: d.Keys, count: d.Count},
		shared:     semaphore.NewWeighted(maxShared),
	}
}

// Run gives each webhook that has events waiting a courier of its own, until the term ends.
func (s *Service) Run() {
	log := s.term.Record.Events
	couriers := s.term.NewWorkers(term.Unlimited)
	for {
		queued := log.Queued(eventlog.AnyTenant)
		queues := log.Queues()
		for _, q := range queues {
			if s.term.Directory.Current().Webhook(q.Tenant, q.WebhookID).GetEnabled() {
				couriers.Try(q.WebhookID, func() { newCourier(s, q).run() })
			}
		}
		if !s.term.Sleep(restAfter(len(queues))) || !s.term.SleepUntil(queued, term.Tick) {
			return
		}
	}
}

// restAfter keeps a loop that has looked at so many things to a small share of a core.
func restAfter(things int) time.Duration {
	return 2*time.Millisecond + time.Duration(things)*10*time.Microsecond
}

// owns reports whether no other region can be delivering a sandbox's events.
func (s *Service) owns(sandboxID string) bool {
	if sandbox := s.term.Record.Get(sandboxID); sandbox != nil {
		return s.lease.CheckOwned(sandbox) == nil
	}
	tombstone := s.term.Record.Tombstone(sandboxID)
	return tombstone == nil || tombstone.Certain
}

// Statuses describes each of a tenant's webhooks, by their IDs.
func (s *Service) Statuses(tenant string) map[string]*eventpb.Status {
	statuses := s.term.Record.Events.Statuses(tenant)
	for id, status := range statuses {
		if failed := s.failures.Get(id); failed.why != "" {
			status.Error, status.ErrorUnixMs = failed.why, failed.at.UnixMilli()
		}
	}
	return statuses
}

func commit(t *term.Term, change *eventpb.Change) error {
	_, err := t.Commit(&statepb.Entry{Kind: &statepb.Entry_ChangeEvents{ChangeEvents: change}})
	return err
}
