package webhooks

import (
	"slices"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// retention is how long an event is kept, delivered or not.
	retention   = 7 * 24 * time.Hour
	expireEvery = time.Minute
)

// A Subscriber tells the record which webhooks there are, so that it can queue each event as it
// applies the entry. It is safe for concurrent use.
type Subscriber struct {
	term  *term.Term
	nodes *nodes.Client
}

// Run follows the directory until the term ends.
func (s *Subscriber) Run() {
	for {
		changed := s.term.Directory.SettingsChanged()
		wait := time.Hour
		if s.Sync() != nil || !s.term.Record.Events.IsOn() {
			wait = term.Tick
		}
		if !s.term.SleepUntil(changed, wait) {
			return
		}
	}
}

// Sync returns once the record has the webhooks of this scheduler's directory, or of a later one.
func (s *Subscriber) Sync() error {
	unlock, err := s.term.Locks.Subscriptions.Lock(s.term.Context())
	if err != nil {
		return err
	}
	defer unlock()
	directory := s.term.Directory.Current()
	known, version := s.term.Record.Events.Subscriptions()
	change := difference(known, directory)
	hasNews := len(change.Put)+len(change.Remove) > 0 && directory.Version >= version
	if hasNews || !s.term.Record.Events.IsOn() && s.hasUpgradedNode() {
		return commit(s.term, change)
	}
	return nil
}

// hasUpgradedNode shows, as a webhook does, that every scheduler can read events: nodes and gateways
// are upgraded after them.
func (s *Subscriber) hasUpgradedNode() bool {
	return slices.ContainsFunc(s.nodes.Fleet.Nodes(), func(node placement.Node) bool { return node.Report.GetDelivers() })
}

// difference returns the change that makes a record's subscriptions those of a directory.
func difference(known []*eventpb.Subscription, directory *directorypb.Directory) *eventpb.Change {
	change := &eventpb.Change{DirectoryVersion: directory.Version}
	byID := map[string]*eventpb.Subscription{}
	for _, s := range known {
		byID[s.WebhookId] = s
		if directory.Webhooks[s.WebhookId] == nil {
			change.Remove = append(change.Remove, s)
		}
	}
	for id, webhook := range directory.Webhooks {
		wanted := &eventpb.Subscription{WebhookId: id, Tenant: webhook.Tenant}
		if webhook.Enabled {
			wanted.Types = webhook.Types
		}
		if byID[id] == nil || !slices.Equal(byID[id].Types, wanted.Types) {
			change.Put = append(change.Put, wanted)
		}
	}
	return change
}

// Expire drops old events, and those of the tenants that have left the region, until the term ends. It
// waits first, so that a region which was off for long has a chance to deliver what it has.
func (s *Subscriber) Expire() {
	log := s.term.Record.Events
	for s.term.Sleep(expireEvery) {
		directory := s.term.Directory.Current()
		change := &eventpb.Change{ExpireBeforeUnixMs: time.Now().Add(-retention).UnixMilli()}
		if region := directory.Regions[s.term.Region]; region != nil {
			change.ForgetTenants = slices.DeleteFunc(log.Tenants(), region.MayHold)
		}
		if len(change.ForgetTenants) > 0 {
			change.DirectoryVersion = directory.Version
		}
		if len(change.ForgetTenants) > 0 || log.HasOlderThan(change.ExpireBeforeUnixMs) {
			_ = commit(s.term, change) // or the next round does
		}
	}
}
