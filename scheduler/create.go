package scheduler

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/labels"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
)

const (
	// A start slower than slowStart is not taken out of the sandbox's timeout.
	slowStart = 500 * time.Millisecond
	// standbyWait is how long a durable create waits for a standby. It outlasts another region's election.
	standbyWait  = 10 * time.Second
	standbyRetry = 500 * time.Millisecond
)

// A creation makes one new sandbox.
type creation struct {
	*offer
	req     *schedulerpb.CreateRequest
	shape   *directorypb.MachineSpec
	sandbox *state.Sandbox // nil until it is on record
	// prepare, if not nil, is called before a node is asked.
	prepare func(node string) error
	// siblings is set for a fork's children. The first goes to the standby ahead of the
	// others, which then find its chunks there.
	siblings *sync.Once
	// ancestors is set for a fork's children too.
	ancestors []string
	// rewind is set for a fork's children if they start from an older state than their user expects.
	rewind *schedulerpb.Rewind
}

// newCreation restores from, or if that is nil, the request's template.
func (l *leader) newCreation(req *schedulerpb.CreateRequest, from *nodepb.Saved) *creation {
	c := &creation{req: req, shape: from.GetSpec(), offer: l.newOffer(&nodepb.Place{
		Tenant: req.Tenant, TemplateId: req.TemplateId, Env: req.Env, BypassPool: req.BypassPool, From: from, Durable: req.CheckpointIntervalMs != 0,
		Volumes: l.mountsFor(req.Mounts, req.FromSnapshot && l.record.GetSnapshot(req.Tenant, req.TemplateId).GetMounted()),
	})}
	c.lastResort = req.LastResort
	if from == nil {
		c.shape = l.useTemplate(c.place, req.BuildId)
		c.place.EgressConfig = l.permit(req.Tenant, req.Network)
	}
	return c
}

// create returns once the sandbox is on record and running. It may be repeated,
// also at a later leader, and then finishes what was begun.
func (l *leader) create(ctx context.Context, req *schedulerpb.CreateRequest) (*schedulerpb.CreateResponse, error) {
	l.awaitDirectory(ctx, req.DirectoryVersion)
	id := req.Id
	if key := req.Idempotency.GetKey(); key != "" {
		name := req.Tenant + "/" + key
		if err := l.busy.lock(ctx, name); err != nil {
			return nil, err
		}
		defer l.busy.unlock(name)
		if first := l.record.ByKey(req.Tenant, key); first != nil {
			if !bytes.Equal(first.Idempotency.Digest, req.Idempotency.Digest) {
				return nil, conflict("this Idempotency-Key was used for a different request; send the same body, or a new key")
			}
			id = first.Id
		}
	}
	if err := l.busy.lock(ctx, id); err != nil {
		return nil, err
	}
	defer l.busy.unlock(id)
	defer l.confirms.renew(id)

	sandbox := l.record.Get(id)
	switch {
	case sandbox == nil && id != req.Id:
		return nil, state.ErrConflict // removed just now; a repeat makes a new one
	case sandbox != nil && (sandbox.Confirmed || l.confirms.has(id)):
		return &schedulerpb.CreateResponse{Sandbox: sandbox}, l.log.Verify()
	}
	var from *nodepb.Saved
	if req.FromSnapshot {
		from = l.record.GetSnapshot(req.Tenant, req.TemplateId).GetSaved()
		unpin, ok := l.pinStored(from)
		if !ok {
			return nil, unavailable("snapshot %s has just been deleted", req.TemplateId)
		}
		defer unpin()
	}
	c := l.newCreation(req, from)
	c.sandbox = sandbox
	if sandbox == nil {
		return c.start(ctx)
	}
	c.label = labels.OfSandbox(sandbox, time.Now().UnixMilli())
	reply, err := c.ask(ctx, sandbox.Id, sandbox.Epoch, sandbox.Node, nil)
	if err != nil {
		return nil, err
	}
	if reply != nil {
		return c.finish(ctx, reply)
	}
	return c.placeAnywhere(ctx)
}

// start makes a sandbox that is not on record yet.
func (c *creation) start(ctx context.Context) (*schedulerpb.CreateResponse, error) {
	if c.shape == nil {
		return nil, unavailable("template %s has not reached this region yet", c.req.TemplateId)
	}
	if err := c.checkTenant(c.req.Id, c.shape); err != nil {
		return nil, err
	}
	if err := c.checkRegion(ctx); err != nil {
		return nil, err
	}
	if err := c.checkMounts(); err != nil {
		return nil, err
	}
	// At its timeout it is paused whatever the quota, since its state must not be lost.
	if err := c.checkStored(c.req.Tenant); err != nil && c.req.Lifecycle.GetPauseOnTimeout() {
		return nil, err
	}
	release, err := c.holdImage(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	reply, err := c.placeAnywhere(ctx)
	if err != nil && c.sandbox != nil && ctx.Err() == nil {
		// Frees the quota now. If it fails, reapAbandoned gets there in seconds.
		_, _ = c.remove(&statepb.Remove{Ids: []string{c.sandbox.Id}})
	}
	return reply, err
}

// checkRegion lets a draining region start what no other can. It is moved afterwards.
func (c *creation) checkRegion(ctx context.Context) error {
	switch {
	case !c.tenant.Allows(c.req.Metadata, c.cfg.Region.Name):
		return unavailable("the tenant's regions do not include it")
	case c.record.OperatorState().Draining && c.place.From == nil:
		return unavailable("it is draining")
	case c.place.Durable:
		return c.awaitTenure(ctx)
	}
	return nil
}

// placeAnywhere offers the sandbox to one node after another, each time under
// a higher epoch.
func (c *creation) placeAnywhere(ctx context.Context) (*schedulerpb.CreateResponse, error) {
	for range maxPlacements {
		reservation, err := c.reserve(ctx)
		if err == nil && c.prepare != nil {
			err = c.prepare(reservation.Node)
		}
		if err != nil {
			reservation.Release()
			return nil, err
		}
		entry, id, epoch := c.assignment(reservation)

		// The commit and the command overlap, and the answer waits for both.
		var touched []*state.Sandbox
		committed := make(chan error, 1)
		go func() {
			var err error
			touched, err = c.commit(entry)
			committed <- err
		}()
		reply, placeErr := c.ask(ctx, id, epoch, reservation.Node, reservation)
		if err := <-committed; errors.Is(err, state.ErrQuota) {
			c.stop(reservation.Node, &nodepb.Stop{SandboxId: id, Epoch: epoch})
			return nil, c.explainQuota(c.req.Tenant, err)
		} else if err != nil {
			return nil, err
		}
		c.sandbox = touched[0]
		if placeErr != nil {
			return nil, placeErr
		}
		if reply != nil {
			return c.finish(ctx, reply)
		}
	}
	return nil, c.gaveUp()
}

// assignment returns the entry that gives the sandbox to the reserved node.
func (c *creation) assignment(r *placement.Reservation) (entry *statepb.Entry, id string, epoch uint64) {
	if c.sandbox != nil {
		reassign := &statepb.Reassign{Id: c.sandbox.Id, Epoch: c.sandbox.Epoch + 1, Node: r.Node, Runtime: r.Runtime}
		return &statepb.Entry{Kind: &statepb.Entry_Reassign{Reassign: reassign}}, reassign.Id, reassign.Epoch
	}
	now := time.Now().UnixMilli()
	sandbox := &state.Sandbox{
		Id: c.req.Id, Tenant: c.req.Tenant, Epoch: 1, Node: r.Node, Runtime: r.Runtime,
		TemplateId: c.req.TemplateId, Cpus: c.shape.Cpus, MemoryMb: c.shape.MemoryMb, DiskMb: c.shape.DiskMb, Image: c.shape.GetImage().GetId(),
		StartedUnixMs: now, EndUnixMs: now + c.req.TimeoutMs,
		Metadata: c.req.Metadata, Idempotency: c.req.Idempotency, Lifecycle: c.req.Lifecycle, Network: c.req.Network, KeyId: c.req.KeyId,
		Mounts: c.req.Mounts, Ancestors: c.ancestors, Rewind: c.rewind,
	}
	if c.place.Durable {
		sandbox.Durability = &schedulerpb.Durability{IntervalMs: c.req.CheckpointIntervalMs}
	}
	c.label = labels.OfSandbox(sandbox, now)
	create := &statepb.Create{Sandbox: sandbox, MaxSandboxes: c.tenant.GetMaxSandboxes(), MaxCpus: c.tenant.GetMaxCpus(), MaxMemoryMb: c.tenant.GetMaxMemoryMb()}
	return &statepb.Entry{Kind: &statepb.Entry_Create{Create: create}}, sandbox.Id, sandbox.Epoch
}

func (c *creation) finish(ctx context.Context, reply *nodepb.Reply) (*schedulerpb.CreateResponse, error) {
	// A sync for a later directory may have come before the node had the sandbox.
	if sent := c.place.EgressConfig; sent == nil || sent.DirectoryVersion != c.directory.Current().Version {
		c.grantSoon(c.sandbox.Id)
	}
	if c.place.Durable {
		if err := c.protect(ctx); err != nil {
			return nil, err
		}
	}
	err := c.renewTimeout(ctx)
	return &schedulerpb.CreateResponse{Sandbox: c.sandbox, FromPool: reply.FromPool}, err
}

// protect gives a durable sandbox its title, its lease, its first checkpoint and its standby.
func (c *creation) protect(ctx context.Context) (err error) {
	id := c.sandbox.Id
	if !c.tenure.get().alone {
		if err := c.withTitle(ctx, id, func(s *state.Sandbox) error { return c.claim(ctx, s) }); err != nil {
			return err
		}
	}
	s := c.record.Get(id)
	if !s.Running() {
		return state.ErrConflict
	}
	if err := c.awaitTenure(ctx); err != nil {
		return err
	}
	c.lendNow(s.Node)
	if c.siblings == nil {
		err = c.checkpoint(ctx, s, false)
	} else if err = c.commitCheckpoint(s, c.place.From, time.Now()); err == nil {
		c.siblings.Do(func() { _ = c.secure(ctx, id, forChange) }) // it is tried again below
	}
	if err != nil {
		return err
	}
	return c.awaitStandby(ctx)
}

// awaitStandby fails unless another region holds the sandbox, or it may be in no other.
func (c *creation) awaitStandby(ctx context.Context) error {
	id, began := c.sandbox.Id, time.Now()
	for {
		err := c.secure(ctx, id, forCheckpoint)
		if connect.CodeOf(err) != connect.CodeUnavailable {
			return err
		}
		if time.Since(began) > standbyWait || ctx.Err() != nil || !c.sleep(standbyRetry) {
			return unavailable("a durable sandbox needs a standby, and has none since %s. "+
				"To accept that it is lost with this region, give it the metadata %s=%s",
				cmp.Or(c.cares.get(id).securing.problem, failure.Message(err)), api.MetadataRegions, c.cfg.Region.Name)
		}
	}
}

// renewTimeout gives the sandbox its whole timeout, if much of that has passed.
func (c *creation) renewTimeout(ctx context.Context) (err error) {
	sandbox := c.sandbox
	if time.Since(time.UnixMilli(sandbox.EndUnixMs-c.req.TimeoutMs)) > slowStart {
		sandbox, err = c.setTimeout(sandbox.Id, c.req.TimeoutMs, true)
	}
	if sandbox, err = c.acknowledge(ctx, sandbox, err); err == nil {
		c.sandbox = sandbox
	}
	return err
}
