package scheduler

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/scheduler/state"
)

// This file is the side of a standby, and of a region that a sandbox moves to.

const (
	// receivedKept is how long a snapshot from another region waits for its Hold.
	receivedKept = 30 * time.Second
	reviewWait   = 5 * time.Second
)

func (s *scheduler) Receive(ctx context.Context, req *schedulerpb.ReceiveRequest) (*nodepb.Saved, error) {
	l, err := s.leading()
	if err != nil {
		return nil, err
	}
	node, err := l.admitSandbox(ctx, req)
	if err != nil {
		return nil, err
	}
	// An ID of our own, since one that has been garbage must never come back.
	ref := &nodepb.StoredRef{Tenant: req.Sandbox.Tenant, Id: ids.Random()}
	l.keepReceived(ref.Id, req.Saved.Spec.GetImage())
	receive := &nodepb.Receive{Tenant: ref.Tenant, Source: req.Source, TrustChunks: req.TrustChunks}
	reply, err := l.complete(ctx, node, &nodepb.Job{Id: ref.Id, Kind: &nodepb.Job_Receive{Receive: receive}})
	if err == nil && req.ToRun {
		err = l.unpack(ctx, node, ref, req.Base.GetId())
	}
	l.releaseReceived(req.Base.GetId())
	if err != nil {
		l.releaseReceived(ref.Id)
		return nil, rpcError(err)
	}
	time.AfterFunc(receivedKept, func() { l.releaseReceived(ref.Id) })
	return reply.Saved, nil
}

// admitSandbox returns a node that could run another region's sandbox.
func (l *leader) admitSandbox(ctx context.Context, req *schedulerpb.ReceiveRequest) (node string, _ error) {
	switch {
	case req.Sandbox == nil || req.Saved == nil || req.Source.GetRegion() != identity.Caller(ctx).Region:
		return "", conflict("the request is not whole, or not the caller's own")
	case !l.allows(req.Sandbox, l.cfg.Region.Name):
		return "", unavailable("the sandbox may not be there")
	case l.record.OperatorState().Draining && (req.ToRun || l.record.Replica(req.Sandbox.Id) == nil):
		return "", unavailable("it is draining")
	}
	from := proto.CloneOf(req.Saved)
	// The node that took the last one knows which layers the store has.
	from.Node = cmp.Or(req.Base.GetNode(), l.record.Replica(req.Sandbox.Id).GetCheckpoint().GetSaved().GetNode())
	o := l.newOffer(&nodepb.Place{Tenant: req.Sandbox.Tenant, From: from})
	var overQuota error
	if !req.IgnoreQuota && req.ToRun {
		overQuota = o.checkTenant(req.Sandbox.Id, from.Spec)
	} else if !req.IgnoreQuota {
		overQuota = l.checkStored(req.Sandbox.Tenant)
	}
	if overQuota != nil {
		return "", overQuota
	}
	if err := l.parts().receive(ctx, req); err != nil {
		return "", err
	}
	node, err := o.probe()
	if err != nil {
		return "", err
	}
	return node, l.parts().equip(ctx, node, from) // now, so that a failover does not wait for them
}

func (l *leader) unpack(ctx context.Context, node string, ref *nodepb.StoredRef, baseID string) error {
	_, err := l.complete(ctx, node, &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_Unpack{Unpack: &nodepb.Unpack{Ref: ref, BaseId: baseID}}})
	return err
}

func (l *leader) keepReceived(id string, image *directorypb.Image) {
	l.garbage.pin(id)
	unpinImage := l.pinImage(image)
	l.received.edit(id, func(release *func()) {
		*release = func() {
			unpinImage()
			l.garbage.unpin(id)
			if !l.record.Uses(id) {
				l.garbage.notice()
			}
		}
	})
}

func (l *leader) releaseReceived(id string) {
	if release, ok := l.received.take(id); ok {
		release()
	}
}

func (s *scheduler) Hold(ctx context.Context, replica *state.Replica) (*schedulerpb.PutReplicaResponse, error) {
	l, err := s.leading()
	switch {
	case err != nil:
		return nil, err
	case replica.Sandbox.GetOwnership() == nil || replica.Owner != identity.Caller(ctx).Region:
		return nil, conflict("the replica is not whole, or not the caller's own")
	case !l.allows(replica.Sandbox, l.cfg.Region.Name):
		return nil, unavailable("the sandbox may not be there")
	}
	if replica.Checkpoint != nil {
		saved := replica.Checkpoint.Saved
		release, ok := l.received.take(saved.GetId())
		if !ok { // a repeat, or it was an earlier leader that received it
			if release, ok = l.pinStored(saved); !ok {
				return nil, unavailable("it has not kept the checkpoint; try again")
			}
		}
		defer release()
		defer l.garbage.noticeCheckpoint(saved)
	}
	_, err = l.commit(&statepb.Entry{Kind: &statepb.Entry_PutReplica{PutReplica: replica}})
	if errors.Is(err, state.ErrOutdated) || errors.Is(err, state.ErrNoCheckpoint) {
		return nil, conflict("%v", err)
	}
	return &schedulerpb.PutReplicaResponse{}, rpcError(err)
}

// Review also waits until a sandbox that was handed over runs here, and has a standby.
func (s *scheduler) Review(ctx context.Context, req *schedulerpb.RouteRequest) (*schedulerpb.ResumeResponse, error) {
	l, err := s.leading()
	if err != nil {
		return nil, err
	}
	err = l.busy.lock(ctx, titleKey(req.Id))
	if err == nil {
		err = l.review(req.Id)
		l.busy.unlock(titleKey(req.Id))
	}
	if err != nil || s.record.Get(req.Id) == nil {
		return &schedulerpb.ResumeResponse{}, rpcError(err)
	}
	// If it has come straight back, the move that sent it away holds this, and waits for our caller.
	wait, cancel := context.WithTimeout(ctx, reviewWait)
	defer cancel()
	if l.busy.lock(wait, req.Id) != nil {
		return &schedulerpb.ResumeResponse{}, nil
	}
	l.carryOn(req.Id)
	l.busy.unlock(req.Id)
	sandbox := s.record.Get(req.Id)
	if sandbox == nil {
		return &schedulerpb.ResumeResponse{}, nil
	}
	return l.acknowledgeRun(ctx, &schedulerpb.ResumeResponse{Sandbox: sandbox}, nil)
}

// watchReplicas takes over the sandboxes of regions whose leases have lapsed.
func (l *leader) watchReplicas() {
	reviews := l.newChores(maxCommands)
	defer reviews.finish()
	for audited := time.Now(); ; {
		select {
		case <-l.ctx.Done():
			return
		case <-l.directory.Changed():
		case <-time.After(time.Second):
		}
		if !l.mayAskFederation() {
			continue
		}
		var titles map[string]*directorypb.Ownership
		replicas := l.record.Replicas()
		if time.Since(audited) > auditEvery {
			audited, titles = time.Now(), l.titlesOf(replicas)
		}
		for _, r := range replicas {
			if id := r.Sandbox.Id; l.mayTake(r) || r.Sandbox.Ownership.Leaving || titles != nil && titles[id].GetStandby() != l.cfg.Region.Name {
				// Waits for a turn, since a whole region's may be due at once.
				reviews.Go(func() error {
					l.busy.ifFree(titleKey(id), func() { _ = l.review(id) })
					return nil
				})
			}
		}
	}
}

// titlesOf returns nil if the federation cannot say.
func (l *leader) titlesOf(replicas []*state.Replica) map[string]*directorypb.Ownership {
	var ids []string
	for _, r := range replicas {
		ids = append(ids, r.Sandbox.Id)
	}
	titles, _ := l.directory.Ownerships(l.ctx, ids)
	return titles
}

// mayTake leaves a sandbox that could not run here to its owner, which may yet return.
func (l *leader) mayTake(r *state.Replica) bool {
	return l.standing(r.Owner).GetDown() && l.directory.Current().FailsOverFrom(r.Owner) && l.allows(r.Sandbox, l.cfg.Region.Name) &&
		(r.Sandbox.Asleep() || l.findNode(r.Sandbox.Tenant, r.Checkpoint.Saved) != "")
}

// review adopts or drops a replica, as its title says. The caller holds titleKey.
func (l *leader) review(id string) (err error) {
	r, me := l.record.Replica(id), l.cfg.Region.Name
	if r == nil {
		return nil
	}
	if !l.mayAskFederation() {
		return errNoTitles
	}
	var title *directorypb.Ownership
	taking := l.mayTake(r)
	if taking {
		// With a serial, it cannot be taken for a new title.
		title, err = l.retitle(l.ctx, &directorypb.OwnershipChange{Id: id, Serial: state.SerialOf(r), Owner: me})
	} else {
		var titles map[string]*directorypb.Ownership
		titles, err = l.directory.Ownerships(l.ctx, []string{id})
		title = titles[id]
	}
	switch serial := title.GetSerial(); {
	case err != nil:
		return errNoTitles
	case serial != 0 && serial <= state.SerialOf(r): // the change that it was sent for may yet be made
		return nil
	case title.GetOwner() == me:
		return l.adopt(r, custodyOf(title), r.Sandbox.Ownership.Leaving && !taking)
	case title.GetStandby() == me:
		return nil
	default:
		defer l.garbage.notice()
		_, err = l.commit(&statepb.Entry{Kind: &statepb.Entry_DropReplica{DropReplica: &statepb.DropReplica{Id: id, Serial: state.SerialOf(r), Ended: serial == 0}}})
		return err
	}
}

func (l *leader) adopt(r *state.Replica, custody *schedulerpb.OwnershipState, planned bool) error {
	adopt := &statepb.Adopt{Id: r.Sandbox.Id, Ownership: custody, Epoch: l.newEpoch(r.Sandbox.Epoch), Region: l.cfg.Region.Name, Planned: planned, Tell: !planned}
	if !planned { // its outage began no earlier than its checkpoint
		l.noteUnavailable(adopt.Id, time.UnixMilli(r.Checkpoint.TakenUnixMs))
	}
	_, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_Adopt{Adopt: adopt}})
	if err == nil && !planned {
		l.cfg.Logger.Warn("taking over a sandbox", "sandbox", adopt.Id, "from", r.Owner, "checkpoint", r.Checkpoint.Id)
	}
	l.nudgeTending()
	return err
}
