package scheduler

import (
	"time"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/placement"
)

// admitRetry is how often a node that was refused may try again.
const admitRetry = time.Second

// admit has a node show that it can use the region's store. The first node brings
// the store. A region that holds nothing, and has no node of its old store, can be
// given a new one.
func (l *leader) admit(node string) {
	mayFound := func() bool {
		if l.record.StoreID() != "" && l.volumesNeedStore(node) {
			return false
		}
		return l.record.IsEmpty() && (l.record.StoreID() == "" || time.Since(l.began) > placement.QuietAfter && len(l.members()) == 0)
	}
	join := &nodepb.Join{}
	if mayFound() {
		if l.busy.lock(l.ctx, "the store") != nil {
			return
		}
		defer l.busy.unlock("the store")
		if mayFound() {
			join.NewId = ids.Random()
		}
	}
	join.StoreId = l.record.StoreID()
	reply, err := l.complete(l.ctx, node, &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_Join{Join: join}})
	if err == nil && join.NewId != "" && reply.Report.GetStoreId() == join.NewId {
		// If this fails, the node is found not to be a member, and is asked again.
		_, _ = l.commit(&statepb.Entry{Kind: &statepb.Entry_SetStoreId{SetStoreId: join.NewId}})
	}
}
