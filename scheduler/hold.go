package scheduler

import (
	"context"
	"sync"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/state"
)

// A record that has gone back in time is wrong about what may be destroyed, and about
// which durable sandboxes are its own. So it is held: the leader serves nothing and repairs
// nothing until an operator has seen the cost, and has had it settled.

// errHeld is the answer to a call meanwhile.
var errHeld = unavailable("its record has gone back in time, and it waits for an operator to run `skerry restore finish`")

// refuseWhileHeld lets only Status through, which then shows no node as ready.
func (s *scheduler) refuseWhileHeld(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		if !s.record.OperatorState().Quarantined {
			return next(ctx, req)
		}
		if req.Spec().Procedure != schedulerpb.SchedulerStatusProcedure {
			return nil, errHeld
		}
		reply, err := next(ctx, req)
		if err == nil {
			reply.Any().(*schedulerpb.StatusResponse).ReadyNodes = 0
		}
		return reply, err
	}
}

// eachReign starts a leader anew whenever a hold begins or ends, since what it keeps in
// memory is about the record as it was. Each gets a higher term than any before it.
func (s *scheduler) eachReign(lead func(ctx context.Context, term uint64)) func(context.Context, uint64) {
	return func(ctx context.Context, term uint64) {
		for ctx.Err() == nil {
			base := s.record.OperatorState().TermBase
			reign, end := context.WithCancel(ctx)
			var leading sync.WaitGroup
			leading.Go(func() {
				lead(reign, base+term)
				end()
			})
			for reign.Err() == nil && s.record.OperatorState().TermBase == base {
				select {
				case <-ctx.Done():
				case <-time.After(tick):
				}
			}
			end()
			leading.Wait()
		}
	}
}

// unlessHeld returns a leader's tasks, or else the few that a held one has. That keeps
// the region's lease, so that standbys leave its sandboxes alone, but lends none.
func (l *leader) unlessHeld(tasks []func()) []func() {
	if !l.record.OperatorState().Quarantined {
		return tasks
	}
	l.cfg.Logger.Warn("the region's record has gone back in time, and it serves nothing until `skerry restore finish`")
	return []func(){l.register, l.holdLease, l.admitNodes}
}

func (l *leader) admitNodes() {
	admissions := l.newChores(maxCommands)
	defer admissions.finish()
	for l.sleep(admitRetry) {
		for _, node := range l.fleet.Nodes() {
			if name := node.Report.Node; node.Reachable && !l.isMember(node) {
				admissions.try("joining "+name, func() { l.admit(name) })
			}
		}
	}
}

// setHeld returns the leader that follows this one.
func (l *leader) setHeld(ctx context.Context, held bool) (*leader, error) {
	err := l.changeOrders(ctx, func(o *schedulerpb.OperatorState) {
		o.Quarantined, o.Behind, o.TermBase = held, "", state.NextTermBase(o, time.Now())
	})
	for err == nil {
		if next := l.leader.Load(); next != nil && next.term > l.term {
			return next, nil
		}
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-time.After(tick / 10):
			err = rpcError(l.log.Verify())
		}
	}
	return nil, err
}
