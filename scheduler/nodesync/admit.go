package nodesync

import (
	"time"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/term"
)

// admitRetry is how often a node that was refused may try again.
const admitRetry = time.Second

// Volumes says whether the region's volumes could do with a new store.
type Volumes interface {
	NeedStore(node string) bool
}

// An Admitter has nodes show that they can use the region's store. The first node brings the
// store. A region that has nothing, and no node of its old store, can be given a new one.
type Admitter struct {
	Term    *term.Term
	Nodes   *nodes.Client
	Volumes Volumes
}

// Run admits nodes until the term ends. It is for a quarantined region, which has no Watcher.
func (a *Admitter) Run() {
	workers := a.Term.NewWorkers(term.MaxCommands)
	for a.Term.Sleep(admitRetry) {
		for _, node := range a.Nodes.Fleet.Nodes() {
			if node.Reachable && !a.Nodes.HasStore(node) {
				workers.Try(node.Report.Node, func() { a.admit(node.Report.Node) })
			}
		}
	}
}

func (a *Admitter) admit(node string) {
	ctx := a.Term.Context()
	request := &nodepb.Join{}
	if a.mayBringStore(node) {
		unlock, err := a.Term.Locks.NewStore.Lock(ctx)
		if err != nil {
			return
		}
		defer unlock()
		if a.mayBringStore(node) {
			request.NewId = ids.Random()
		}
	}
	request.StoreId = a.Term.Record.StoreID()
	reply, err := a.Nodes.CompleteJob(ctx, node, &nodepb.Job{Kind: &nodepb.Job_Join{Join: request}})
	if err == nil && request.NewId != "" && reply.Report.GetStoreId() == request.NewId {
		// If this fails, the node is found not to have the region's store, and is asked again.
		_, _ = a.Term.Commit(&statepb.Entry{Kind: &statepb.Entry_SetStoreId{SetStoreId: request.NewId}})
	}
}

func (a *Admitter) mayBringStore(node string) bool {
	if !a.Term.Record.Counts().IsEmpty() {
		return false
	}
	if a.Term.Record.StoreID() == "" {
		return true
	}
	return !a.Volumes.NeedStore(node) && a.Nodes.HasHadTimeToHear() && len(a.Nodes.WithStore()) == 0
}
