package scheduler

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/replog"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
)

const (
	maxPlacements = 8
	// nodeWait is how long the last region waits for a node to come back.
	nodeWait = 2 * time.Second
	// startingTimeout replaces commandTimeout once a node has taken the sandbox:
	// by then, moving on would throw away its place in the node's queue.
	startingTimeout = 3 * time.Second
	// A start slower than slowStart is not taken out of the sandbox's timeout.
	slowStart = 500 * time.Millisecond
)

// A creation is one call of Create.
type creation struct {
	*leader
	req      *schedulerpb.CreateRequest
	began    time.Time
	shape    *directorypb.Shape
	tenant   *directorypb.Tenant
	snapshot *state.Snapshot // nil for a template
	sandbox  *state.Sandbox  // nil until it is on record

	refused  map[string]bool
	refusals []string
	nodeBusy bool
}

// create returns once the sandbox is on record and running. It may be repeated,
// also at a later leader, and then finishes what was begun.
func (l *leader) create(ctx context.Context, req *schedulerpb.CreateRequest) (*schedulerpb.CreateResponse, error) {
	id := req.Id
	if key := req.Idempotency.GetKey(); key != "" {
		name := req.Tenant + "/" + key
		if err := l.busy.lock(ctx, name); err != nil {
			return nil, err
		}
		defer l.busy.unlock(name)
		if first := l.record.ByKey(req.Tenant, key); first != nil {
			if !bytes.Equal(first.Idempotency.Digest, req.Idempotency.Digest) {
				return nil, connect.NewError(connect.CodeAlreadyExists,
					errors.New("this Idempotency-Key was used for a different request; send the same body, or a new key"))
			}
			id = first.Id
		}
	}
	if err := l.busy.lock(ctx, id); err != nil {
		return nil, err
	}
	defer l.busy.unlock(id)
	defer l.confirms.renew(id)

	c := &creation{leader: l, req: req, began: time.Now(), sandbox: l.record.Get(id), refused: map[string]bool{}}
	c.tenant = l.directory.Current().Tenants[req.Tenant]
	if req.FromSnapshot {
		c.snapshot = l.record.GetSnapshot(req.TemplateId)
	}
	switch {
	case c.sandbox == nil && id != req.Id:
		return nil, state.ErrConflict // removed just now; a repeat makes a new one
	case c.sandbox != nil && (c.sandbox.Confirmed || l.confirms.has(id)):
		return &schedulerpb.CreateResponse{Sandbox: c.sandbox}, l.log.Verify()
	case req.FromSnapshot && c.snapshot.GetTenant() != req.Tenant:
		return nil, connect.NewError(connect.CodeUnavailable, fmt.Errorf("snapshot %s has just been deleted", req.TemplateId))
	case c.sandbox == nil:
		return c.start(ctx)
	}
	reply, err := c.place(ctx, c.sandbox.Id, c.sandbox.Epoch, c.sandbox.Node, nil)
	if err != nil {
		return nil, err
	} else if reply != nil {
		return c.finish(reply)
	}
	return c.placeAnywhere(ctx)
}

// start makes a sandbox that is not on record yet.
func (c *creation) start(ctx context.Context) (*schedulerpb.CreateResponse, error) {
	c.shape = c.directory.Current().Templates[c.req.TemplateId].GetShape()
	if s := c.snapshot; s != nil {
		c.shape = &directorypb.Shape{Cpus: s.Cpus, MemoryMb: s.MemoryMb, DiskMb: s.DiskMb}
	}
	// Without its tenant's settings, a sandbox could go where it must not.
	if c.shape == nil || c.tenant == nil {
		return nil, connect.NewError(connect.CodeUnavailable,
			fmt.Errorf("template %s or tenant %s has not reached this region yet", c.req.TemplateId, c.req.Tenant))
	}
	// The log decides. This check only saves a warm sandbox from being thrown away.
	if quota := c.tenant.GetMaxSandboxes(); quota > 0 && c.record.Count(c.req.Tenant) >= quota {
		return nil, c.quotaError()
	}
	reply, err := c.placeAnywhere(ctx)
	if err != nil && c.sandbox != nil && ctx.Err() == nil {
		// Frees the quota now. If it fails, reapAbandoned gets there in seconds.
		_, _ = c.remove(&statepb.Remove{Ids: []string{c.sandbox.Id}})
	}
	return reply, err
}

// placeAnywhere offers the sandbox to one node after another, each time under
// a higher epoch. A copy left on an earlier node is an orphan for reconcile.
func (c *creation) placeAnywhere(ctx context.Context) (*schedulerpb.CreateResponse, error) {
	for range maxPlacements {
		reservation, err := c.reserve(ctx)
		if err != nil {
			return nil, c.noRoom(err)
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
		reply, placeErr := c.place(ctx, id, epoch, reservation.Node, reservation)
		if err := <-committed; errors.Is(err, state.ErrQuota) {
			c.stop(reservation.Node, &nodepb.Stop{SandboxId: id, Epoch: epoch})
			return nil, c.quotaError()
		} else if err != nil {
			return nil, err
		}
		c.sandbox = touched[0]
		if placeErr != nil {
			return nil, placeErr
		} else if reply != nil {
			return c.finish(reply)
		}
	}
	return nil, c.noRoom(fmt.Errorf("%d placements failed", maxPlacements))
}

func (c *creation) reserve(ctx context.Context) (*placement.Reservation, error) {
	for {
		reservation, err := c.fleet.Reserve(placement.Request{
			Template: c.req.TemplateId, BypassPool: c.req.BypassPool, Refused: c.refused,
			Snapshot: c.snapshot, MicroVMOnly: c.tenant.GetMicrovmOnly(),
		})
		var noRoom *placement.NoRoomError
		worthWaiting := errors.As(err, &noRoom) && noRoom.Passing() && c.req.LastResort && time.Since(c.began) < nodeWait
		if !worthWaiting || ctx.Err() != nil || !c.sleep(50*time.Millisecond) {
			return reservation, err
		}
	}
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
		TemplateId: c.req.TemplateId, Cpus: c.shape.Cpus, MemoryMb: c.shape.MemoryMb, DiskMb: c.shape.DiskMb,
		StartedUnixMs: now, EndUnixMs: now + c.req.TimeoutMs,
		Metadata: c.req.Metadata, Idempotency: c.req.Idempotency,
	}
	create := &statepb.Create{Sandbox: sandbox, MaxSandboxes: c.tenant.GetMaxSandboxes()}
	return &statepb.Entry{Kind: &statepb.Entry_Create{Create: create}}, sandbox.Id, sandbox.Epoch
}

// place asks one node until the sandbox runs there. It returns neither a reply
// nor an error if another placement should be tried.
func (c *creation) place(ctx context.Context, id string, epoch uint64, node string, reservation *placement.Reservation) (*nodepb.Reply, error) {
	command := &nodepb.Command{Kind: &nodepb.Command_Place{Place: &nodepb.Place{
		SandboxId: id, Epoch: epoch, Tenant: c.req.Tenant, TemplateId: c.req.TemplateId, Env: c.req.Env,
		BypassPool: c.req.BypassPool, FromSnapshot: c.req.FromSnapshot,
	}}}
	for timeout := commandTimeout; ; timeout = startingTimeout {
		reply, err := c.send(node, command, timeout)
		reservation.Release()
		if errors.Is(err, replog.ErrNotLeader) {
			return nil, err
		} else if err != nil {
			c.refusals = append(c.refusals, fmt.Sprintf("%s did not answer", node))
			return nil, nil
		}
		switch reply.Outcome {
		case nodepb.Outcome_OUTCOME_DONE:
			return reply, nil
		case nodepb.Outcome_OUTCOME_STARTING:
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
		case nodepb.Outcome_OUTCOME_STALE: // the same node may take a higher epoch
			return nil, nil
		default:
			c.refused[node] = true
			c.nodeBusy = c.nodeBusy || reply.Outcome == nodepb.Outcome_OUTCOME_BUSY
			c.refusals = append(c.refusals, node+": "+reply.Detail)
			return nil, nil
		}
	}
}

func (c *creation) finish(reply *nodepb.Reply) (*schedulerpb.CreateResponse, error) {
	var err error
	if time.Since(time.UnixMilli(c.sandbox.StartedUnixMs)) > slowStart {
		c.sandbox, err = c.setTimeout(c.sandbox.Id, c.req.TimeoutMs, true)
	}
	return &schedulerpb.CreateResponse{Sandbox: c.sandbox, FromPool: reply.FromPool}, err
}

func (c *creation) noRoom(cause error) error {
	code := connect.CodeUnavailable
	if c.nodeBusy {
		code = connect.CodeResourceExhausted
	}
	return connect.NewError(code, errors.New(strings.Join(append([]string{cause.Error()}, c.refusals...), ", ")))
}

func (c *creation) quotaError() error {
	return connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf(
		"tenant %s has its limit of %d sandboxes in region %s; kill one, or ask for a higher limit", c.req.Tenant, c.tenant.GetMaxSandboxes(), c.cfg.Region.Name))
}
