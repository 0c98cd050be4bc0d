// Package listing answers users' questions about sandboxes. It changes none.
package listing

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// maxFound bounds the answer to Search.
	maxFound = 1000
	// maxIDs bounds the answer to IDs.
	maxIDs = 50_000
)

// Confirmations knows which sandboxes a client has been given. No other is listed.
type Confirmations interface {
	// IsConfirmed must not call the record.
	IsConfirmed(s *state.Sandbox) bool
	ConfirmSoon(ids ...string)
}

// Presenter adds what only the leader knows of a sandbox.
type Presenter interface {
	Present(s *state.Sandbox) *state.Sandbox
}

// A Lister is one term's. Its callers see to it that the record is up to date. It is safe for
// concurrent use.
type Lister struct {
	Term          *term.Term
	Nodes         *nodes.Client
	Lease         *leases.Region
	Confirmations Confirmations
	Presenter     Presenter
}

// Get returns a tenant's sandbox, also one that is in transit.
func (l *Lister) Get(ref *schedulerpb.Ref) (*state.Sandbox, error) {
	s, err := l.Term.Find(ref)
	if err != nil {
		return nil, err
	}
	if err := l.Lease.CheckOwned(s); err != nil {
		return nil, err
	}
	return l.present(s), nil
}

// present adds what the record does not say of a sandbox.
func (l *Lister) present(s *state.Sandbox) *state.Sandbox {
	shown := l.Presenter.Present(s)
	if l.isUnreachable(s) {
		shown = proto.CloneOf(shown)
		shown.Unreachable = true
	}
	return shown
}

// isUnreachable counts a node that is restarting too, since no call gets through meanwhile.
func (l *Lister) isUnreachable(s *state.Sandbox) bool {
	if s.Paused() {
		return false
	}
	node := l.Nodes.Fleet.Node(s.Node)
	return !node.Reachable || node.Report.Stopping
}

// List returns one page of a tenant's sandboxes.
func (l *Lister) List(req *schedulerpb.ListRequest) *schedulerpb.ListResponse {
	l.Confirmations.ConfirmSoon(req.Confirming...)
	reply := &schedulerpb.ListResponse{}
	page := l.Term.Record.List(req, func(s *state.Sandbox) bool {
		if !l.Confirmations.IsConfirmed(s) {
			return false
		}
		if !l.Lease.Covers(s) {
			reply.Partial = true
			return false
		}
		return true
	})
	for _, s := range page {
		reply.Sandboxes = append(reply.Sandboxes, l.Presenter.Present(s))
	}
	return reply
}

// IDs returns those of all the region's sandboxes, unless there are more than limit.
func (l *Lister) IDs(limit uint32) *schedulerpb.ListIDsResponse {
	if l.Term.Record.Counts().Sandboxes > int(min(limit, maxIDs)) {
		return &schedulerpb.ListIDsResponse{TooMany: true}
	}
	reply := &schedulerpb.ListIDsResponse{}
	for _, s := range l.Term.Record.All() {
		reply.Ids = append(reply.Ids, s.Id)
	}
	return reply
}

// confirmedOf takes "" for all tenants. It copies the list, so that no commit waits for its reader.
func (l *Lister) confirmedOf(tenant string) []*state.Sandbox {
	var all []*state.Sandbox
	if tenant == "" {
		all = l.Term.Record.All()
	} else {
		all = l.Term.Record.OfTenant(tenant)
	}
	return slices.DeleteFunc(all, func(s *state.Sandbox) bool { return !l.Confirmations.IsConfirmed(s) })
}

// Search is List for people: newest first, by any text, and of any number of tenants.
func (l *Lister) Search(req *schedulerpb.SearchRequest) *schedulerpb.ListResponse {
	words := strings.Fields(strings.ToLower(req.Text))
	found := slices.DeleteFunc(l.confirmedOf(req.Tenant), func(s *state.Sandbox) bool {
		return !isSought(s, req) || !mentionsAll(s, words)
	})
	slices.SortFunc(found, func(a, b *state.Sandbox) int { return schedulerpb.CompareStart(b, a) })
	reply := &schedulerpb.ListResponse{}
	for _, s := range found {
		if len(reply.Sandboxes) == int(min(req.Limit, maxFound)) {
			break
		}
		if l.Lease.Covers(s) {
			reply.Sandboxes = append(reply.Sandboxes, l.present(s))
		} else {
			reply.Partial = true
		}
	}
	return reply
}

func isSought(s *state.Sandbox, req *schedulerpb.SearchRequest) bool {
	switch {
	case s.Asleep() && req.SkipPaused, !s.Asleep() && req.SkipRunning, req.OnlyDurable && !s.Durable():
		return false
	case req.Founder != "" && req.Founder != s.Id && !slices.Contains(s.Ancestors, req.Founder):
		return false
	case req.After == nil:
		return true
	default:
		return schedulerpb.CompareStart(s, &state.Sandbox{StartedUnixMs: req.After.StartedUnixMs, Id: req.After.Id}) < 0
	}
}

// mentionsAll takes words in lower case.
func mentionsAll(s *state.Sandbox, words []string) bool {
	if len(words) == 0 {
		return true
	}
	fields := []string{s.Id, s.Tenant, s.TemplateId}
	for key, value := range s.Metadata {
		fields = append(fields, key+"="+value)
	}
	text := strings.ToLower(strings.Join(fields, " "))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

// Count sums up a tenant's sandboxes, or for "" everybody's.
func (l *Lister) Count(tenant string) *schedulerpb.CensusResponse {
	census := &schedulerpb.CensusResponse{Standbys: map[string]uint32{}}
	for _, s := range l.confirmedOf(tenant) {
		if s.Asleep() {
			census.Paused++
		} else {
			census.Running++
			census.Cpus += uint64(s.Cpus)
			census.MemoryMb += uint64(s.MemoryMb)
		}
		if l.isUnreachable(s) {
			census.Unreachable++
		}
		if s.Durable() {
			census.Durable++
		}
		if standby := s.Ownership.GetStandby(); standby != "" && s.Durability.GetSafe() != nil {
			census.Standbys[standby]++
		}
	}
	return census
}
