// Package timelines looks after the record of each sandbox's timeline, also for a while after the sandbox has ended.
//
// Nodes number the steps, and put them and their checkpoints in the store. No step waits for the leader, which
// only asks the nodes every few seconds what the timelines have come to. From that, the record says what each
// counts against its tenant's quota, and which of its checkpoints are kept. The store's collector frees the rest.
package timelines

import (
	"context"
	"errors"
	"fmt"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/timelinepb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// DefaultRetention is how long a timeline outlives its sandbox.
	DefaultRetention = 24 * time.Hour
	// concludeWait is how long a kill waits for the checkpoint of the last step.
	concludeWait = 10 * time.Second
)

// A Service is one term's. It is safe for concurrent use.
type Service struct {
	Term  *term.Term
	Nodes *nodes.Client
	Lease *leases.Region
	Store *storage.Store
	// Retention is DefaultRetention if zero.
	Retention time.Duration
}

// Find returns a tenant's sandbox that has a timeline. That may be one which has ended.
func (sv *Service) Find(ref *schedulerpb.Ref) (*state.Sandbox, error) {
	s, err := sv.Lease.FindAvailable(ref)
	if err == nil {
		return s, CheckOn(s)
	}
	ended := state.TimelinesOf(sv.Term.Record).Ended(ref.GetId())
	if ended == nil || ended.Tenant != ref.GetTenant() {
		return nil, err
	}
	return ended, nil
}

// ExplainEnded takes the error of a call that has not found its sandbox. It adds what can still be done, if the
// timeline is kept.
func (sv *Service) ExplainEnded(ref *schedulerpb.Ref, missing error) error {
	ended := state.TimelinesOf(sv.Term.Record).Ended(ref.GetId())
	if ended == nil || ended.Tenant != ref.GetTenant() || !errors.Is(missing, state.ErrNotFound) {
		return missing
	}
	return failure.Errorf(failure.NotFound, "it has ended. Its timeline is still kept, so you can fork it from a step")
}

// CheckOn fails for a sandbox that has no timeline.
func CheckOn(s *state.Sandbox) error {
	if s.Timeline != nil {
		return nil
	}
	return failure.Errorf(failure.Conflict,
		"the sandbox has no timeline; create it with the metadata %s=on", api.MetadataTimeline)
}

func refOf(s *state.Sandbox) *timelinepb.Ref {
	return &timelinepb.Ref{Tenant: s.Tenant, SandboxId: s.Id, Epoch: s.Epoch, Timeline: s.Timeline}
}

// runs reports whether the record has a copy of a sandbox, which may be one that has ended.
func (sv *Service) runs(s *state.Sandbox) bool { return !s.Paused() && sv.Term.Record.Get(s.Id) != nil }

// readerFor returns the sandbox's node, which may have steps that the store does not have yet. If that
// is silent, it returns any other that can read the store.
func (sv *Service) readerFor(s *state.Sandbox) (string, error) {
	if sv.runs(s) && !sv.Nodes.IsSilent(s.Node) {
		return s.Node, nil
	}
	return sv.Nodes.StoreReader(s.Node)
}

// Route tells a gateway where to read a timeline.
func (sv *Service) Route(ref *schedulerpb.Ref) (*schedulerpb.TimelineRoute, error) {
	s, err := sv.Find(ref)
	if err != nil {
		return nil, err
	}
	node, err := sv.readerFor(s)
	if err != nil {
		return nil, err
	}
	found := sv.Nodes.Fleet.Node(node)
	route := &schedulerpb.RouteResponse{
		Region: sv.Term.Region, Node: node, Address: found.Report.GetAddress(), NodeRestarting: found.Restarting,
	}
	return &schedulerpb.TimelineRoute{Route: route, Ref: refOf(s)}, nil
}

// Checkpoint returns that of a step. If replacing is set, the sandbox is about to go back to it.
func (sv *Service) Checkpoint(
	ctx context.Context, s *state.Sandbox, step uint64, replacing bool,
) (*copies.Capture, error) {
	node, err := sv.readerFor(s)
	if err != nil {
		return nil, err
	}
	find := &nodepb.FindStep{Ref: refOf(s), Step: step, Replacing: replacing}
	reply, err := sv.Nodes.CompleteJob(ctx, node, &nodepb.Job{Kind: &nodepb.Job_FindStep{FindStep: find}})
	switch {
	case err != nil:
		return nil, err
	case reply.NoStep && step == 0:
		return nil, errNoCheckpoint(0, "the sandbox has had no call yet, or its first steps are no longer kept")
	case reply.NoStep:
		return nil, failure.Errorf(failure.NoStep, "%s", api.NoSuchStep(step))
	case reply.Saved == nil:
		return nil, errNoCheckpoint(step, reply.NoCheckpoint)
	}
	pin, ok := sv.Store.Pins.PinStored(reply.Saved)
	if !ok {
		return nil, errNoCheckpoint(step, timelinepb.Thinned)
	}
	return &copies.Capture{Saved: reply.Saved, Of: s, Pin: pin}, nil
}

func errNoCheckpoint(step uint64, why string) error {
	return failure.New(failure.Conflict,
		fmt.Errorf("step %d has no checkpoint, since %s. Choose a step that the timeline shows with one", step, why))
}

// Conclude is for a sandbox that is about to be killed or rolled back. It has the node record what is under way,
// and take the last step's checkpoint. The caller goes ahead whatever comes of that.
func (sv *Service) Conclude(ctx context.Context, s *state.Sandbox) {
	if s.Timeline == nil || s.Paused() || sv.Nodes.IsUnreachable(s.Node) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, concludeWait)
	defer cancel()
	asked := sv.question(s)
	asked.Ending = true
	_, _ = sv.ask(ctx, s.Node, []*nodepb.MeasureTimelines_Timeline{asked})
}

// Delete removes the timeline of a sandbox that has ended. Its forks keep the steps that they have inherited.
func (sv *Service) Delete(ref *schedulerpb.Ref) error {
	s, err := sv.Find(ref)
	if err != nil {
		return err
	}
	if sv.Term.Record.Get(s.Id) != nil {
		return failure.Errorf(failure.Conflict, "a timeline is kept for as long as its sandbox is; kill the sandbox first")
	}
	return sv.drop([]string{s.Id})
}

func (sv *Service) drop(ids []string) error {
	drop := &statepb.DropTimelines{Ids: ids}
	_, err := sv.Term.Commit(&statepb.Entry{Kind: &statepb.Entry_DropTimelines{DropTimelines: drop}})
	sv.Store.Pins.NoteGarbage()
	return err
}
