package copies

import (
	"context"
	"errors"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/labels"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

// Mounts tells a copy where its volumes are.
type Mounts interface {
	Resolve(mounts []*volumepb.Mount, leftovers bool) *volumepb.Mounts
}

// Network opens a new copy's network.
type Network interface {
	ApplySoon(id string)
}

// Leases lets a new durable copy act.
type Leases interface {
	GrantNow(node string)
}

// A Replacer is one term's. It is safe for concurrent use.
type Replacer struct {
	Term    *term.Term
	Nodes   *nodes.Client
	Placer  *Placer
	Saver   *Saver
	Pins    *storage.Pins
	Mounts  Mounts
	Network Network
	Leases  Leases
}

// Replace starts a new copy of a sandbox, makes that the sandbox's, and stops the old one. That
// is a resume, a rollback, or the end of a move or of a failover. The timeout counts if the sandbox
// was paused for its user. The caller holds the Sandbox lock.
func (r *Replacer) Replace(
	ctx context.Context, old *state.Sandbox, place *nodepb.Place, timeoutMs int64,
) (*schedulerpb.ResumeResponse, error) {
	p := r.begin(old, place)
	if err := p.CheckQuota(old.Id, place.From.GetSpec()); err != nil {
		return nil, err
	}
	for range MaxAttempts {
		reservation, err := p.Reserve(ctx)
		if err != nil {
			return nil, err
		}
		if old, err = r.suspendIfLeaving(ctx, old, reservation.Node); err != nil {
			reservation.Release()
			return nil, err
		}
		epoch := r.Term.NewEpoch(old.Epoch)
		thawed, err := p.Start(ctx, reservation.Node, &nodepb.Copy{SandboxId: old.Id, Epoch: epoch}, reservation)
		switch {
		case err != nil && r.Term.Record.Get(old.Id) == nil:
			return nil, state.ErrNotFound
		case errors.Is(err, ErrNotStarted):
			continue
		case err != nil:
			return nil, err
		}
		s, err := r.switchCopies(old, thawed, &statepb.Run{
			Id:           old.Id,
			OldEpoch:     old.Epoch,
			Epoch:        epoch,
			Node:         reservation.Node,
			Runtime:      reservation.Runtime,
			From:         place.From,
			EndUnixMs:    time.Now().UnixMilli() + timeoutMs,
			MaxSandboxes: p.Tenant.MaxSandboxes,
			MaxCpus:      p.Tenant.MaxCpus,
			MaxMemoryMb:  p.Tenant.MaxMemoryMb,
		})
		if err != nil {
			return nil, p.ExplainQuota(err)
		}
		return &schedulerpb.ResumeResponse{Sandbox: s, Resumed: old.Paused() && !old.Suspended, Thawed: thawed}, nil
	}
	return nil, p.GiveUp()
}

// suspendIfLeaving keeps a rollback from leaving two copies that can act. An ordinary copy has no
// lease, so only its own node can end it. That node does so when a new copy beside it first acts.
// If the new copy is to be elsewhere, the old one is suspended first, which loses nothing if the
// rollback then fails.
func (r *Replacer) suspendIfLeaving(ctx context.Context, s *state.Sandbox, newNode string) (*state.Sandbox, error) {
	if !s.Running() || s.Durable() || s.Node == newNode {
		return s, nil
	}
	s, err := r.Saver.BeginPause(s, &nodepb.Capture{}, &statepb.BeginPause{Suspend: true})
	if err != nil {
		return nil, err
	}
	return r.Saver.FinishPause(ctx, s)
}

func (r *Replacer) begin(old *state.Sandbox, place *nodepb.Place) *Placement {
	place.Tenant = old.Tenant
	place.TemplateId = old.TemplateId
	place.Durable = old.Durable()
	place.Volumes = r.Mounts.Resolve(old.Mounts, place.Volumes != nil)
	if old.Timeline != nil {
		place.Timeline = old.Timeline.At(place.From.GetPosition())
		place.QuotaFull = r.Saver.Store.CheckQuota(old.Tenant) != nil
	}
	p := r.Placer.Begin(place)
	p.Label = labels.OfSandbox(old, time.Now().UnixMilli())
	if old.InTransit || old.Suspended { // it was running, and must not be lost to a limit or a drain
		p.Tenant = withoutQuotas(p.Tenant)
		if !r.Placer.HasRoomFor(old.Tenant, place.From) {
			p.draining = nil
		}
	}
	return p
}

// withoutQuotas keeps what says where a tenant's sandboxes may go. It takes nil.
func withoutQuotas(t *directorypb.Tenant) *directorypb.Tenant {
	if t == nil {
		return nil
	}
	return &directorypb.Tenant{Id: t.Id, MicrovmOnly: t.MicrovmOnly, Regions: t.Regions}
}

// switchCopies commits a copy that has started. That gets its network, and its lease, only once
// the old copy has ended.
func (r *Replacer) switchCopies(old *state.Sandbox, thawed bool, run *statepb.Run) (*state.Sandbox, error) {
	ctx := r.Term.Context()
	unlock, err := r.Term.Locks.CopySwitch.Lock(ctx, old.Id)
	if err != nil {
		return nil, raftlog.ErrNotLeader
	}
	defer unlock()
	stopNew := func() { r.Nodes.Stop(ctx, run.Node, &nodepb.Stop{SandboxId: run.Id, Epoch: run.Epoch}) }

	// A durable copy is stopped first, or its lease would overlap the new one's. If we fail
	// after that, the sandbox comes back from its checkpoint.
	if old.Durable() && old.Running() && r.Nodes.StopCopyOf(ctx, old) != nodepb.Outcome_OUTCOME_DONE {
		stopNew()
		return nil, failure.Errorf(failure.Unavailable, "the sandbox's node, %s, did not answer; try again", old.Node)
	}
	s, err := r.Term.Update(&statepb.Entry{Kind: &statepb.Entry_Run{Run: run}})
	switch {
	case errors.Is(err, state.ErrQuota), errors.Is(err, state.ErrNotFound), errors.Is(err, state.ErrMoving):
		stopNew()
		return nil, err
	case err != nil: // it may have been committed
		return nil, err
	}
	if old.Saved != nil && old.Saved.Id != run.From.GetId() {
		r.Pins.NoteGarbage()
	}
	if !old.Running() && !thawed && old.Node != "" { // this only frees memory, if the copy is still frozen there
		r.Nodes.StopSoon(old)
	}
	// Until an ordinary copy has ended, it answers any gateway that still has its route.
	if old.Running() && !old.Durable() && r.Nodes.StopCopyOf(ctx, old) != nodepb.Outcome_OUTCOME_DONE {
		return nil, failure.Errorf(failure.Unavailable,
			"the sandbox's node, %s, did not answer, and will finish the rollback when it does; try again", old.Node)
	}
	r.Network.ApplySoon(s.Id)
	if s.Durable() {
		r.Leases.GrantNow(s.Node)
	}
	return s, nil
}
