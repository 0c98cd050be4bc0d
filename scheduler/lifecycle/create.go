package lifecycle

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/timelinepb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/durable"
	"skerry.dev/skerry/scheduler/egress"
	"skerry.dev/skerry/scheduler/labels"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// A start slower than slowStart is not taken out of the sandbox's timeout.
	slowStart = 500 * time.Millisecond
	// imageWait is how long a create that could go to another region waits for its image.
	imageWait = 500 * time.Millisecond
)

// A Creator makes sandboxes. A create goes like this:
//
//  1. Create locks the sandbox's ID, and sees whether an earlier attempt has made it.
//  2. start checks what could refuse it.
//  3. place chooses a node. It commits the record and sends the command at the same time, and
//     waits for both. If the node refuses, it goes on to the next under a higher epoch.
//  4. finish makes a durable sandbox safe.
//  5. The gateway confirms that a client has the sandbox; one that is not is removed (confirm.go).
type Creator struct {
	term       *term.Term
	nodes      *nodes.Client
	lease      *leases.Region
	store      *storage.Store
	egress     *egress.Applier
	placer     *copies.Placer
	confirmer  *Confirmer
	durability Durability
	templates  Templates
	volumes    Volumes
}

// A creation is one sandbox that is being made.
type creation struct {
	req       *schedulerpb.CreateRequest
	placement *copies.Placement
	// spec is nil if the directory lacks the template.
	spec *directorypb.MachineSpec
	// sandbox is nil until it is on record.
	sandbox  *state.Sandbox
	fromPool bool
	// fork is nil unless the sandbox is a fork's child.
	fork *fork
}

// Create returns once the sandbox is on record and running.
func (cr *Creator) Create(ctx context.Context, req *schedulerpb.CreateRequest) (*schedulerpb.CreateResponse, error) {
	cr.term.AwaitDirectory(ctx, req.DirectoryVersion)
	id, unlock, err := cr.lock(ctx, req)
	if err != nil {
		return nil, err
	}
	defer unlock()
	defer cr.confirmer.restartWait(id)

	earlier := cr.term.Record.Get(id)
	if earlier == nil && id != req.Id {
		return nil, state.ErrConflict // it has been removed just now, and a repeat makes a new one
	}
	if earlier != nil && cr.confirmer.IsConfirmed(earlier) {
		return &schedulerpb.CreateResponse{Sandbox: earlier}, cr.term.Log.Verify()
	}

	var from *nodepb.Saved
	if req.FromSnapshot {
		from = cr.term.Record.GetSnapshot(req.Tenant, req.TemplateId).GetSaved()
		pin, ok := cr.store.Pins.PinStored(from)
		if !ok {
			return nil, failure.Errorf(failure.Unavailable, "snapshot %s has just been deleted", req.TemplateId)
		}
		defer pin.Release()
	}
	c := cr.newCreation(req, from)
	if earlier == nil {
		err = cr.start(ctx, c)
	} else {
		err = cr.resume(ctx, c, earlier)
	}
	if err != nil {
		return nil, err
	}
	return &schedulerpb.CreateResponse{Sandbox: c.sandbox, FromPool: c.fromPool}, nil
}

// lock takes the Sandbox lock of the request's ID, or else of the sandbox that its idempotency
// key has made before.
func (cr *Creator) lock(ctx context.Context, req *schedulerpb.CreateRequest) (id string, unlock func(), _ error) {
	key := req.Idempotency.GetKey()
	if key == "" {
		unlock, err := cr.term.Locks.Sandbox.Lock(ctx, req.Id)
		return req.Id, unlock, err
	}
	unlockKey, err := cr.term.Locks.IdempotencyKey.Lock(ctx, req.Tenant+"/"+key)
	if err != nil {
		return "", nil, err
	}
	id = req.Id
	if first := cr.term.Record.ByKey(req.Tenant, key); first != nil {
		if !bytes.Equal(first.Idempotency.Digest, req.Idempotency.Digest) {
			unlockKey()
			return "", nil, failure.Errorf(failure.Conflict,
				"this Idempotency-Key was used for a different request; send the same body, or a new key")
		}
		id = first.Id
	}
	unlockSandbox, err := cr.term.Locks.Sandbox.Lock(ctx, id)
	if err != nil {
		unlockKey()
		return "", nil, err
	}
	return id, func() {
		unlockSandbox()
		unlockKey()
	}, nil
}

// newCreation restores a snapshot, or if that is nil, the request's template.
func (cr *Creator) newCreation(req *schedulerpb.CreateRequest, from *nodepb.Saved) *creation {
	sourceHadMounts := req.FromSnapshot && cr.term.Record.GetSnapshot(req.Tenant, req.TemplateId).GetMounted()
	place := &nodepb.Place{
		Tenant:     req.Tenant,
		TemplateId: req.TemplateId,
		Env:        req.Env,
		BypassPool: req.BypassPool || req.Gpus > 0,
		Gpus:       req.Gpus,
		From:       from,
		Durable:    req.CheckpointIntervalMs != 0,
		Volumes:    cr.volumes.Resolve(req.Mounts, sourceHadMounts),
	}
	if on, _ := api.HasTimeline(req.Metadata); on { // the gateway has checked the value
		place.Timeline = timelinepb.New(ids.Random())
		place.QuotaFull = cr.store.CheckQuota(req.Tenant) != nil
	}
	c := &creation{req: req, placement: cr.placer.Begin(place)}
	c.placement.LastResort = req.LastResort
	switch {
	case from != nil:
		c.spec = from.Spec
		return c
	case req.BuildId != "":
		place.Built = cr.templates.Find(req.Tenant, req.TemplateId, req.BuildId)
		c.spec = place.Built.GetTemplate().GetSpec()
	default:
		template := cr.term.Directory.Current().Templates[req.TemplateId]
		c.spec = template.GetSpec()
		if c.spec == nil {
			place.Built = extraTemplate(req.TemplateId)
			c.spec = place.Built.GetTemplate().GetSpec()
		} else if c.spec.IsIsolate() { // which no node prepares
			place.Built = &nodepb.Built{Template: template}
		}
	}
	c.resize()
	if req.Gpus > 0 && place.Built == nil { // its node boots it
		place.Built = &nodepb.Built{Template: &directorypb.Template{Id: req.TemplateId, Spec: c.spec}}
	}
	// No user's code runs in a template's copy yet, so it may have its network from the start.
	place.EgressConfig = cr.egress.Config(req.Tenant, req.Network)
	return c
}

// resize gives the sandbox the size that its create names. To a node, a template at another size is one
// more template, which it prepares when it is first asked for.
func (c *creation) resize() {
	spec := c.spec.Resized(c.req.Cpus, c.req.MemoryMb)
	if spec == c.spec {
		return
	}
	place := c.placement.Place
	id := fmt.Sprintf("%s@%dx%d", place.PoolKey(), spec.Cpus, spec.MemoryMb)
	place.Built = &nodepb.Built{
		Template:     &directorypb.Template{Id: id, Spec: spec},
		Tenant:       place.Built.GetTenant(),
		EgressConfig: place.Built.GetEgressConfig(),
	}
	c.spec = spec
}

// extraTemplate returns nil unless one ships under that name. A node prepares an extra image's as it does a
// tenant's, when it is first asked for, and under an ID that none of the operator's can have.
func extraTemplate(name string) *nodepb.Built {
	template := directorypb.ExtraTemplates()[name]
	if template == nil {
		return nil
	}
	template.Id = "extra:" + name
	return &nodepb.Built{Template: template}
}

// start makes a sandbox that is not on record yet.
func (cr *Creator) start(ctx context.Context, c *creation) error {
	if err := cr.check(ctx, c); err != nil {
		return err
	}
	defer cr.store.Pins.PinImage(c.spec.Image).Release()
	if err := cr.awaitImage(ctx, c); err != nil {
		return err
	}
	err := cr.place(ctx, c)
	if err != nil && c.sandbox != nil && ctx.Err() == nil {
		// This frees the quota now. If it fails, the sandbox is removed as abandoned within seconds.
		_ = cr.term.RemoveUnused(c.sandbox.Id)
	}
	return err
}

// resume goes on with a sandbox that an earlier attempt has put on record.
func (cr *Creator) resume(ctx context.Context, c *creation, s *state.Sandbox) (err error) {
	c.sandbox = s
	c.placement.Place.Timeline = s.Timeline
	c.placement.Label = labels.OfSandbox(s, time.Now().UnixMilli())
	c.fromPool, err = c.placement.Start(ctx, s.Node, &nodepb.Copy{SandboxId: s.Id, Epoch: s.Epoch}, nil)
	// The earlier attempt may have let the copy act, and then there must be no second one. A client
	// may even have it already, if this is a repeat under an idempotency key.
	mayAct := s.Durable() || c.placement.Place.From != nil || s.Id != c.req.Id
	if errors.Is(err, copies.ErrSilent) && mayAct {
		return nodes.ErrNoAnswer(s.Node)
	}
	if errors.Is(err, copies.ErrNotStarted) {
		return cr.place(ctx, c)
	}
	if err != nil {
		return err
	}
	return cr.finish(ctx, c)
}

func (cr *Creator) check(ctx context.Context, c *creation) error {
	req, place := c.req, c.placement.Place
	if c.spec == nil {
		return failure.Errorf(failure.Unavailable, "template %s has not reached this region yet", req.TemplateId)
	}
	if err := c.placement.CheckQuota(req.Id, c.spec); err != nil {
		return err
	}
	if !c.placement.Tenant.Allows(req.Metadata, cr.term.Region) {
		return failure.Errorf(failure.Unavailable, "the tenant's regions do not include it")
	}
	// A draining region still restores its snapshots, which no other can. The copy is moved afterwards.
	if cr.term.Record.OperatorState().Draining && place.From == nil {
		return failure.Errorf(failure.Unavailable, "it is draining")
	}
	if place.Durable {
		if err := cr.lease.Await(ctx); err != nil {
			return err
		}
	}
	if err := cr.volumes.CheckMounts(req.Tenant, req.Mounts); err != nil {
		return err
	}
	// At its timeout it will be paused whatever the quota, since its state must not be lost.
	if req.Lifecycle.GetPauseOnTimeout() {
		return cr.store.CheckQuota(req.Tenant)
	}
	return nil
}

// awaitImage returns once the store has the sandbox's root image, if a build has made that.
func (cr *Creator) awaitImage(ctx context.Context, c *creation) error {
	image, req := c.spec.Image, c.req
	if image == nil {
		return nil
	}
	await := cr.store.Images.Await
	if req.OnlyWithImage {
		await = cr.store.Images.Find
	}
	if !req.LastResort {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, imageWait)
		defer cancel()
	}
	err := await(ctx, image)
	if err == nil {
		return nil
	}
	reason := failure.Unavailable
	if errors.Is(err, storage.ErrStillFetching) && req.BuildId != "" && !req.LastResort {
		reason = failure.Fetching
	}
	return failure.Errorf(reason, "template %s has not reached this region yet: %s", req.TemplateId, failure.Message(err))
}

// place asks one node after another to start the sandbox, each time under a higher epoch.
func (cr *Creator) place(ctx context.Context, c *creation) error {
	for range copies.MaxAttempts {
		reservation, err := c.placement.Reserve(ctx)
		if err != nil {
			return err
		}
		err = cr.placeOn(ctx, c, reservation)
		if errors.Is(err, copies.ErrNotStarted) {
			continue
		}
		if err != nil {
			return err
		}
		return cr.finish(ctx, c)
	}
	return c.placement.GiveUp()
}

func (cr *Creator) placeOn(ctx context.Context, c *creation, reservation *placement.Reservation) error {
	node := reservation.Node
	if c.fork != nil {
		if err := c.fork.prepare(node); err != nil {
			reservation.Release()
			return err
		}
	}
	entry, newCopy := c.assignTo(reservation)

	var committed *state.Sandbox
	var commitErr error
	var commit sync.WaitGroup
	commit.Go(func() { committed, commitErr = cr.term.Update(entry) })
	fromPool, startErr := c.placement.Start(ctx, node, newCopy, reservation)
	commit.Wait()

	if errors.Is(commitErr, state.ErrQuota) {
		cr.nodes.Stop(ctx, node, &nodepb.Stop{SandboxId: newCopy.SandboxId, Epoch: newCopy.Epoch})
	}
	if commitErr != nil {
		return c.placement.ExplainQuota(commitErr)
	}
	c.sandbox = committed
	c.fromPool = fromPool
	return startErr
}

// assignTo returns the entry that gives the sandbox to a node, and the copy that it names.
func (c *creation) assignTo(r *placement.Reservation) (*statepb.Entry, *nodepb.Copy) {
	if c.sandbox != nil {
		reassign := &statepb.Reassign{Id: c.sandbox.Id, Epoch: c.sandbox.Epoch + 1, Node: r.Node, Runtime: r.Runtime}
		entry := &statepb.Entry{Kind: &statepb.Entry_Reassign{Reassign: reassign}}
		return entry, &nodepb.Copy{SandboxId: reassign.Id, Epoch: reassign.Epoch}
	}
	s := c.newRecord(r)
	c.placement.Label = labels.OfSandbox(s, s.StartedUnixMs)
	tenant := c.placement.Tenant
	create := &statepb.Create{
		Sandbox:      s,
		MaxSandboxes: tenant.GetMaxSandboxes(),
		MaxCpus:      tenant.GetMaxCpus(),
		MaxMemoryMb:  tenant.GetMaxMemoryMb(),
	}
	if s.Gpus > 0 {
		create.MaxGpus = tenant.GetMaxGpus()
	}
	return &statepb.Entry{Kind: &statepb.Entry_Create{Create: create}}, &nodepb.Copy{SandboxId: s.Id, Epoch: s.Epoch}
}

func (c *creation) newRecord(r *placement.Reservation) *state.Sandbox {
	req, now := c.req, time.Now().UnixMilli()
	s := &state.Sandbox{
		Id:            req.Id,
		Tenant:        req.Tenant,
		Epoch:         1,
		Node:          r.Node,
		Runtime:       r.Runtime,
		TemplateId:    req.TemplateId,
		Cpus:          c.spec.Cpus,
		MemoryMb:      c.spec.MemoryMb,
		DiskMb:        c.spec.DiskMb,
		Gpus:          req.Gpus,
		Image:         c.spec.Image.GetId(),
		StartedUnixMs: now,
		EndUnixMs:     now + req.TimeoutMs,
		Metadata:      req.Metadata,
		EnvDigest:     req.EnvDigest,
		Idempotency:   req.Idempotency,
		Lifecycle:     req.Lifecycle,
		Network:       req.Network,
		KeyId:         req.KeyId,
		Mounts:        req.Mounts,
		Timeline:      c.placement.Place.Timeline,
	}
	if req.CheckpointIntervalMs != 0 {
		s.Durability = &schedulerpb.Durability{IntervalMs: req.CheckpointIntervalMs}
	}
	if c.fork != nil {
		s.Ancestors = c.fork.ancestors
		s.Rewind = c.fork.rewind
		s.TimelineKinds = c.fork.kinds
	}
	return s
}

// finish is for a sandbox that is on record and running.
func (cr *Creator) finish(ctx context.Context, c *creation) error {
	// A sync for a later directory may have reached the node before the sandbox did.
	sent := c.placement.Place.EgressConfig
	if sent == nil || sent.DirectoryVersion != cr.term.Directory.Current().Version {
		cr.egress.ApplySoon(c.sandbox.Id)
	}
	if c.placement.Place.Durable {
		var siblings *durable.Siblings
		if c.fork != nil {
			siblings = c.fork.siblings
		}
		if err := cr.durability.Protect(ctx, c.sandbox.Id, siblings); err != nil {
			return err
		}
	}
	return cr.renewTimeout(ctx, c)
}

// renewTimeout gives the sandbox its whole timeout, if much of that has passed while it started.
func (cr *Creator) renewTimeout(ctx context.Context, c *creation) (err error) {
	s := c.sandbox
	if time.Since(time.UnixMilli(s.EndUnixMs-c.req.TimeoutMs)) > slowStart {
		renewal := extension(s.Id, c.req.TimeoutMs)
		renewal.Hint = &eventpb.Hint{Quiet: true}
		if s, err = cr.term.Update(renewal); err != nil {
			return err
		}
	}
	if s, err = cr.durability.Acknowledge(ctx, s); err != nil {
		return err
	}
	c.sandbox = s
	return nil
}
