package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/state"
)

// Fork captures once, and creates the children side by side. A repeat makes new
// ones, and those of the first try are never confirmed.
func (s *scheduler) Fork(ctx context.Context, req *schedulerpb.ForkRequest) (*schedulerpb.ForkResponse, error) {
	l, _, err := s.owned(req.Ref)
	if err != nil {
		return nil, err
	}
	if req.Count < 1 || req.Count > api.MaxForks {
		return nil, connect.NewError(connect.CodeInvalidArgument, errors.New("the count is out of range"))
	}
	source, err := l.saveForFork(ctx, req.Ref.Id)
	if err != nil {
		return nil, rpcError(err)
	}
	defer source.unpin()
	var prepare func(node string) error
	if source.fresh {
		defer func() { go l.drop(source.Node, source.Id) }()
		prepare = l.uploaderOf(ctx, source)
	}

	parent := cmp.Or(s.record.Get(req.Ref.Id), source.sandbox) // its policy may have changed during the capture
	creations, children := make([]*creation, req.Count), make([]*schedulerpb.ForkResponse_Child, req.Count)
	siblings := new(sync.Once)
	for i := range creations {
		c := l.newCreation(&schedulerpb.CreateRequest{
			Id: s.cfg.Credentials.NewID(s.cfg.Region.Name), Tenant: parent.Tenant, TemplateId: parent.TemplateId, TimeoutMs: req.TimeoutMs,
			Metadata: parent.Metadata, Lifecycle: proto.CloneOf(parent.Lifecycle), LastResort: true,
			Network: parent.Network, KeyId: req.KeyId, CheckpointIntervalMs: parent.Durability.GetIntervalMs(), Mounts: parent.Mounts,
		}, source.Saved)
		c.rewind = cmp.Or(source.rewind, parent.Rewind)
		c.prepare, c.patient, c.siblings, c.ancestors, creations[i] = prepare, true, siblings, parent.Lineage(), c
		// Held until the last has started, or the first would seem abandoned by then.
		l.busy.tryLock(c.req.Id)
		defer l.busy.unlock(c.req.Id)
		defer l.confirms.renew(c.req.Id)
	}
	errs := make([]error, req.Count)
	forEach(creations, func(i int, c *creation) { _, errs[i] = c.start(ctx) })
	forEach(creations, func(i int, c *creation) {
		if errs[i] == nil {
			errs[i] = c.renewTimeout(ctx)
		}
		children[i] = s.describeChild(c, errs[i])
	})
	if errors.Is(errors.Join(errs...), raftlog.ErrNotLeader) {
		return nil, rpcError(raftlog.ErrNotLeader)
	}
	return &schedulerpb.ForkResponse{Children: children}, nil
}

// saveForFork gives the last saved state of a sandbox whose node is silent, if it has one.
// The sandbox itself is left to that node, which may return with it.
func (l *leader) saveForFork(ctx context.Context, id string) (*source, error) {
	s := l.record.Get(id)
	last := s.LastSaved()
	if last == nil || s.Paused() || !l.isSilent(s.Node) {
		return l.save(ctx, id, &nodepb.Capture{Purpose: nodepb.Capture_PURPOSE_FORK})
	}
	unpin, ok := l.pinStored(last.Saved)
	if !ok {
		return nil, state.ErrConflict
	}
	cause := fmt.Sprintf("it is a fork of a sandbox whose node, %s, is silent", s.Node)
	return &source{Saved: last.Saved, sandbox: s, unpin: unpin, rewind: s.RewindTo(last.TakenUnixMs, cause)}, nil
}

func forEach(creations []*creation, fn func(int, *creation)) {
	var wg sync.WaitGroup
	for i, c := range creations {
		wg.Go(func() { fn(i, c) })
	}
	wg.Wait()
}

// uploaderOf returns a function that puts a fork's capture in the store, when a
// child first has to go to another node. For durable ones it is their first checkpoint.
func (l *leader) uploaderOf(ctx context.Context, source *source) func(node string) error {
	upload := sync.OnceValue(func() error {
		ref := &nodepb.StoredRef{Tenant: source.sandbox.Tenant, Id: source.Id}
		_, err := l.complete(ctx, source.Node, &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_Upload{Upload: ref}})
		return err
	})
	return func(node string) error {
		if node == source.Node && !source.sandbox.Durable() {
			return nil
		}
		source.stored.Store(true)
		return upload()
	}
}

func (s *scheduler) describeChild(c *creation, err error) *schedulerpb.ForkResponse_Child {
	if err == nil {
		return &schedulerpb.ForkResponse_Child{Created: &schedulerpb.CreateResponse{Sandbox: c.sandbox, Route: s.routeTo(c.sandbox)}}
	}
	if rpc, ok := errors.AsType[*connect.Error](err); ok {
		return &schedulerpb.ForkResponse_Child{Code: uint32(rpc.Code()), Error: rpc.Message()}
	}
	return &schedulerpb.ForkResponse_Child{Code: uint32(connect.CodeUnavailable), Error: err.Error()}
}
