package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/durable"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
	"skerry.dev/skerry/scheduler/timelines"
)

// A Forker makes copies of a sandbox that are sandboxes of their own.
type Forker struct {
	term      *term.Term
	nodes     *nodes.Client
	lease     *leases.Region
	pins      *storage.Pins
	creator   *Creator
	pauser    *Pauser
	confirmer *Confirmer
	timelines *timelines.Service
	newID     func() string
}

// A fork is what all the children of one call share.
type fork struct {
	ancestors []string
	// rewind is set if they start from an older state than their user expects.
	rewind   *schedulerpb.Rewind
	siblings *durable.Siblings
	// kinds are those of the checkpoints that they inherit.
	kinds []*nodepb.Saved
	// prepare makes the snapshot available to a node.
	prepare func(node string) error
}

// A Child is a new sandbox, or why it could not be made.
type Child struct {
	Sandbox *state.Sandbox
	Err     error
}

// Fork captures a sandbox once, and creates the children side by side. A repeat makes new ones,
// and those of the first try are never confirmed.
func (f *Forker) Fork(ctx context.Context, req *schedulerpb.ForkRequest) ([]Child, error) {
	children, err := f.attempt(ctx, req)
	if errors.Is(err, errCaptureLost) {
		return f.attempt(ctx, req)
	}
	return children, err
}

// errCaptureLost means that a node's agent has ended with a fresh capture, which was only in its cache.
// It may have been killed, or have waited for the fork for as long as it can.
var errCaptureLost = failure.Errorf(failure.Unavailable, "the sandbox's node restarted during the fork; try again")

func (f *Forker) attempt(ctx context.Context, req *schedulerpb.ForkRequest) ([]Child, error) {
	s, err := f.find(req)
	if err != nil {
		return nil, err
	}
	if err := copies.CheckNoGPUs(s, "be forked"); err != nil {
		return nil, err
	}
	defer f.pins.PinTimeline(s.Timeline).Release() // until the children are on record
	if req.Count < 1 || req.Count > api.MaxForks {
		return nil, connect.NewError(connect.CodeInvalidArgument, errors.New("the count is out of range"))
	}
	agent := f.nodes.Fleet.Node(s.Node).Report.GetIncarnation()
	source, rewind, err := f.capture(ctx, s, req.Step)
	if err != nil {
		return nil, err
	}
	defer source.Pin.Release()
	if source.Fresh {
		defer f.term.Go(func() { f.nodes.Drop(source.Saved.Node, source.Saved.Id) })
	}

	parent := cmp.Or(f.term.Record.Get(s.Id), source.Of) // its policy may have changed during the capture
	shared := &fork{
		ancestors: parent.Lineage(),
		kinds:     parent.TimelineKinds,
		siblings:  &durable.Siblings{Snapshot: source.Saved},
		prepare:   f.uploaderOf(ctx, source),
	}
	if req.Step == nil {
		shared.rewind = cmp.Or(rewind, parent.Rewind)
	}
	creations := make([]*creation, req.Count)
	for i := range creations {
		c := f.creator.newCreation(f.requestForChild(parent, req), source.Saved)
		c.fork = shared
		if parent.Timeline != nil {
			c.placement.Place.Timeline = parent.Timeline.Fork(source.Saved.Position, ids.Random())
		}
		c.placement.PreferSource = true
		creations[i] = c
		// Each is locked until the last has started, or the first would seem abandoned by then.
		unlock, _ := f.term.Locks.Sandbox.TryLock(c.req.Id) // nobody else knows the ID
		defer unlock()
		defer f.confirmer.restartWait(c.req.Id)
	}
	children, err := f.startAll(ctx, creations)
	hasFailed := slices.ContainsFunc(children, func(c Child) bool { return c.Err != nil })
	if hasFailed && source.Fresh && f.nodes.Fleet.Node(s.Node).Report.GetIncarnation() != agent {
		f.killStarted(ctx, children)
		return nil, errCaptureLost
	}
	return children, err
}

// killStarted is for the children of a capture that their siblings cannot have. All start from the same moment.
func (f *Forker) killStarted(ctx context.Context, children []Child) {
	term.ForEach(children, func(_ int, c Child) {
		// If this fails, it is removed for never being confirmed.
		if c.Err == nil && f.term.RemoveUnused(c.Sandbox.Id) == nil {
			f.nodes.StopCopyOf(ctx, c.Sandbox)
		}
	})
}

// find also takes a sandbox that has ended, if the fork is from a step of its timeline.
func (f *Forker) find(req *schedulerpb.ForkRequest) (*state.Sandbox, error) {
	if req.Step != nil {
		return f.timelines.Find(req.Ref)
	}
	s, err := f.lease.FindAvailable(req.Ref)
	if err != nil {
		return nil, f.timelines.ExplainEnded(req.Ref, err)
	}
	return s, nil
}

// capture gives the last saved state of a sandbox whose node is silent, if it has one, and then
// also a rewind. The sandbox itself is left to that node, which may return with it.
// If step is not nil, it gives that step's checkpoint instead.
func (f *Forker) capture(
	ctx context.Context, s *state.Sandbox, step *uint64,
) (*copies.Capture, *schedulerpb.Rewind, error) {
	if step != nil {
		source, err := f.timelines.Checkpoint(ctx, s, *step, false)
		if err == nil {
			source.Saved.Position.Latest = *step // the children have none of the later steps
		}
		return source, nil, err
	}
	last := s.LastSaved()
	if last == nil || s.Paused() || !f.nodes.IsSilent(s.Node) {
		source, err := f.pauser.capture(ctx, s.Id, &nodepb.Capture{Purpose: nodepb.Capture_PURPOSE_FORK})
		return source, nil, err
	}
	pin, ok := f.pins.PinStored(last.Saved)
	if !ok {
		return nil, nil, state.ErrConflict
	}
	cause := fmt.Sprintf("it is a fork of a sandbox whose node, %s, is silent", s.Node)
	return &copies.Capture{Saved: last.Saved, Of: s, Pin: pin}, s.RewindTo(last.TakenUnixMs, cause), nil
}

// uploaderOf returns a function that puts a fresh capture in the store, when a child first has to
// go to another node. Durable children need it there anyway, as their first checkpoint.
func (f *Forker) uploaderOf(ctx context.Context, source *copies.Capture) func(node string) error {
	var once term.Once
	var err error
	upload := func() {
		source.Pin.SetStored(true)
		ref := &nodepb.StoredRef{Tenant: source.Of.Tenant, Id: source.Saved.Id}
		_, err = f.nodes.CompleteJob(ctx, source.Saved.Node, &nodepb.Job{Kind: &nodepb.Job_Upload{Upload: ref}})
	}
	return func(node string) error {
		if !source.Fresh || node == source.Saved.Node && !source.Of.Durable() {
			return nil
		}
		once.Do(upload)
		return err
	}
}

func (f *Forker) requestForChild(parent *state.Sandbox, req *schedulerpb.ForkRequest) *schedulerpb.CreateRequest {
	metadata := maps.Clone(parent.Metadata)
	delete(metadata, api.MetadataName)
	return &schedulerpb.CreateRequest{
		Id:                   f.newID(),
		Tenant:               parent.Tenant,
		TemplateId:           parent.TemplateId,
		Metadata:             metadata,
		Lifecycle:            proto.CloneOf(parent.Lifecycle),
		Network:              parent.Network,
		Mounts:               parent.Mounts,
		CheckpointIntervalMs: parent.Durability.GetIntervalMs(),
		TimeoutMs:            req.TimeoutMs,
		KeyId:                req.KeyId,
		LastResort:           true,
	}
}

func (f *Forker) startAll(ctx context.Context, creations []*creation) ([]Child, error) {
	children := make([]Child, len(creations))
	// The timeouts are renewed once all have started, since the client gets none before that.
	for _, step := range []func(context.Context, *creation) error{f.creator.start, f.creator.renewTimeout} {
		var steps sync.WaitGroup
		for i, c := range creations {
			if children[i].Err == nil {
				steps.Go(func() { children[i].Err = step(ctx, c) })
			}
		}
		steps.Wait()
	}
	for i, c := range creations {
		if errors.Is(children[i].Err, raftlog.ErrNotLeader) {
			return nil, raftlog.ErrNotLeader
		}
		children[i].Sandbox = c.sandbox
	}
	return children, nil
}
