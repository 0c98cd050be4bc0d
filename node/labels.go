package node

import (
	"context"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/proto/nodepb"
)

// doLabels does the jobs about the store's labels.
func (a *agent) doLabels(ctx context.Context, req *nodepb.Job) (*nodepb.Reply, error) {
	return archive.Bounded(ctx, func() (reply *nodepb.Reply, err error) {
		reply = done()
		switch kind := req.Kind.(type) {
		case *nodepb.Job_WriteLabels:
			err = a.archive.Store.Labels().Write(ctx, kind.WriteLabels.Labels)
		case *nodepb.Job_ListLabels:
			reply.Stored, reply.More, err = a.archive.Store.Labels().List(ctx, kind.ListLabels.After, listPage)
		case *nodepb.Job_ReadLabel:
			reply.Label, err = a.archive.Store.Labels().Read(ctx, kind.ReadLabel)
		}
		return reply, err
	})
}

// describeCopy gives nothing of one that has ended.
func (a *agent) describeCopy(held *nodepb.Copy) *nodepb.Reply {
	reply := done()
	s := a.use(copyID{held.SandboxId, held.Epoch}, false)
	if s == nil {
		return reply
	}
	s.permitMu.Lock()
	defer s.permitMu.Unlock()
	reply.Label, reply.Network = s.place.Label, s.permit.GetNetwork()
	return reply
}
