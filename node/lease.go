package node

import (
	"context"
	"io"
	"net/http"
	"time"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

// A durable copy acts only under a lease. Each of these would fence it alone for most
// of what it can do, and together they also cover a stall of this process:
//
//   - the kernel drops its packets
//   - its outlet, and its answers, read the clock before they pass anything on
//   - it is frozen

// leaseWait is how long a call or a snapshot waits for a lease that is on its way.
const leaseWait = 500 * time.Millisecond

// extend answers once the copies can act.
func (a *agent) extend(req *nodepb.Lease) *nodepb.Reply {
	if len(req.Copies) > 0 && req.Incarnation != a.incarnation {
		return stale()
	}
	for _, held := range req.Copies {
		if s := a.use(copyID{held.SandboxId, held.Epoch}, false); s != nil && s.lease != nil {
			s.lease.Extend(lease.FromMs(req.UntilMs))
		}
	}
	if len(req.Copies) > 0 {
		a.fence()
	}
	reply := done()
	reply.ClockMs = lease.Now().Ms()
	return reply
}

// fence tells the kernel of every durable copy's lease.
func (a *agent) fence() {
	a.fenceMu.Lock()
	defer a.fenceMu.Unlock()
	remaining := map[*instance.Instance]time.Duration{}
	a.mu.Lock()
	for _, s := range a.sandboxes {
		if s.lease != nil && s.instance != nil {
			remaining[s.instance] = s.lease.Until().Sub(lease.Now())
		}
	}
	a.mu.Unlock()
	if err := a.host.Fence(remaining); err != nil {
		a.cfg.Logger.Error("telling the kernel of leases", "error", err)
	}
}

// freezeWhenUnleased returns when the sandbox has left the table, or the agent stops.
func (a *agent) freezeWhenUnleased(s *sandbox) {
	// A copy that has just started or been adopted has a term in which to get its first.
	first, cancel := context.WithTimeout(s.ctx, lease.Term)
	_ = s.lease.Await(first)
	cancel()
	// At its host's shutdown it is thawed, since it cannot be saved otherwise. The other two fences stay.
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	defer context.AfterFunc(a.shutdown.begun, cancel)()
	for ctx.Err() == nil && s.lease.AwaitLapse(ctx) == nil {
		a.cfg.Logger.Warn("a durable sandbox has no lease, and is frozen", "sandbox", s.place.SandboxId)
		err := s.instance.StandStill(s.ctx, func() error {
			_ = s.lease.Await(ctx)
			return s.ctx.Err()
		})
		if err != nil && s.ctx.Err() == nil {
			a.cfg.Logger.Error("freezing or thawing a sandbox", "sandbox", s.place.SandboxId, "error", err)
		}
		_ = s.lease.Await(ctx)
	}
	<-s.ctx.Done()
	if a.ctx.Err() == nil {
		a.fence() // or a later guest with its address would be bound
	}
}

// awaitLease returns nil at once for an ordinary sandbox.
func (s *sandbox) awaitLease(ctx context.Context) error {
	if s.lease.Valid() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, leaseWait)
	defer cancel()
	return s.lease.Await(ctx)
}

// awaitLeaseToSave needs none for a shutdown's save, which counts only if the record
// still names the copy.
func (s *sandbox) awaitLeaseToSave(ctx context.Context, snapshotID string) error {
	if snapshotID == nodepb.ShutdownID(s.place.SandboxId, s.place.Epoch) {
		return nil
	}
	if err := s.awaitFirstLease(ctx); err != nil {
		return err
	}
	return s.awaitLease(ctx)
}

// awaitFirstLease is for what nobody repeats. After a restart, that lease comes only
// with the leader's next renewal.
func (s *sandbox) awaitFirstLease(ctx context.Context) error {
	if s.lease == nil || s.lease.Until() != 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, lease.Term)
	defer cancel()
	return s.lease.Await(ctx)
}

// whileLeased returns a context that ends when the lease does.
func (s *sandbox) whileLeased(ctx context.Context) (context.Context, context.CancelFunc) {
	if s.lease == nil {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		if s.lease.AwaitLapse(ctx) == nil {
			cancel(lease.ErrLapsed)
		}
	}()
	return ctx, func() { cancel(nil) }
}

// fenceAnswer breaks a response off when ctx, which is from whileLeased, ends.
func (s *sandbox) fenceAnswer(ctx context.Context, resp *http.Response) error {
	if s.lease == nil {
		return nil
	}
	body := resp.Body
	context.AfterFunc(ctx, func() { body.Close() }) // a tunnel does not follow its request's context
	resp.Body = leasedBody{body, s.lease}
	if tunnel, ok := body.(io.Writer); ok {
		resp.Body = struct {
			io.ReadCloser
			io.Writer
		}{resp.Body, tunnel}
	}
	if !s.lease.Valid() {
		return lease.ErrLapsed
	}
	return nil
}

type leasedBody struct {
	io.ReadCloser
	lease *lease.Lease
}

func (b leasedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if !b.lease.Valid() {
		return 0, lease.ErrLapsed
	}
	return n, err
}
