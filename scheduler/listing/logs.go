package listing

import (
	"context"

	lru "github.com/hashicorp/golang-lru/v2"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/egress"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// maxRemoved is how many removed sandboxes a leader can still find the logs and metrics of.
const maxRemoved = 16384

// Logs finds the node that has a sandbox's logs and metrics, also for a while after the sandbox
// has been removed. It is safe for concurrent use.
type Logs struct {
	term    *term.Term
	nodes   *nodes.Client
	lease   *leases.Region
	egress  *egress.Applier
	removed *lru.Cache[string, removal]
}

// A removal is where a sandbox was when it was taken off the record.
type removal struct {
	tenant, node string
	epoch        uint64
}

// NewLogs returns Logs that follow the term's commits.
func NewLogs(t *term.Term, client *nodes.Client, regionLease *leases.Region, network *egress.Applier) *Logs {
	l := &Logs{term: t, nodes: client, lease: regionLease, egress: network}
	l.removed, _ = lru.New[string, removal](maxRemoved) // it fails only for a size below one
	t.Observe(func(entry *statepb.Entry, touched []*state.Sandbox) {
		if entry.GetRemove() == nil {
			return
		}
		for _, s := range touched {
			l.removed.Add(s.Id, removal{s.Tenant, s.Node, s.Epoch})
		}
	})
	return l
}

// findRemoved is for a sandbox that could not be found, with that error.
func (l *Logs) findRemoved(ref *schedulerpb.Ref, missing error) (_ removal, ok bool) {
	if failure.ReasonOf(missing) == failure.Elsewhere || l.term.Record.Tombstone(ref.GetId()).GetLeft() {
		return removal{}, false
	}
	was, ok := l.removed.Get(ref.GetId())
	return was, ok && was.tenant == ref.GetTenant()
}

// LastRoute names the node where a sandbox runs, or last ran. Only one that runs has an epoch.
func (l *Logs) LastRoute(ref *schedulerpb.Ref) (*schedulerpb.RouteResponse, error) {
	route := &schedulerpb.RouteResponse{Region: l.term.Region}
	s, err := l.lease.FindAvailable(ref)
	switch {
	case err != nil:
		was, ok := l.findRemoved(ref, err)
		if !ok {
			return nil, err
		}
		route.Node = was.node
	case s.Paused():
		route.Node = s.Node
		route.Paused = true
	default:
		route.Node = s.Node
		route.Epoch = s.Epoch
	}
	route.Address = l.nodes.Fleet.Node(route.Node).Report.GetAddress()
	return route, nil
}

// EgressLog returns what a sandbox has contacted.
func (l *Logs) EgressLog(ctx context.Context, ref *schedulerpb.Ref) (*networkpb.Log, error) {
	s, err := l.lease.FindAvailable(ref)
	if err != nil {
		return l.egressLogOfRemoved(ctx, ref, err)
	}
	node, read := s.Node, &nodepb.ReadLog{SandboxId: s.Id, Epoch: s.Epoch}
	if s.Paused() {
		if reader, err := l.nodes.StoreReader(""); err == nil {
			node = reader
			read.Pause = &nodepb.StoredRef{Tenant: s.Tenant, Id: s.Saved.GetId()}
		}
	}
	return l.egress.ReadLog(ctx, node, read)
}

func (l *Logs) egressLogOfRemoved(ctx context.Context, ref *schedulerpb.Ref, missing error) (*networkpb.Log, error) {
	was, ok := l.findRemoved(ref, missing)
	if !ok {
		return nil, missing
	}
	log, err := l.egress.ReadLog(ctx, was.node, &nodepb.ReadLog{SandboxId: ref.Id, Epoch: was.epoch})
	if failure.ReasonOf(err) == failure.Unavailable {
		return nil, missing
	}
	return log, err
}
