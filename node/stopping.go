package node

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/transport/graceful"
	"skerry.dev/skerry/region/transport/localsocket"
)

// An agent that is told to stop says so, and takes on no more work. Schedulers then
// keep what is meant for it until it is back, and do not take it for lost.

const (
	// workGrace is how long starts, pauses, snapshots and forks have to finish.
	workGrace = 15 * time.Second
	// callGrace is how long after its start a call into a sandbox is safe from being cut.
	callGrace = 5 * time.Second
)

// serve returns a moment after stop ends, or once the agent has shut down for its host.
func (a *agent) serve(stop context.Context, server *http.Server, port net.Listener, member *gossip.Member) error {
	stopOrders, err := localsocket.Serve(a.cfg.Dir, map[string]localsocket.Handler{shutdownOrder: a.shutdown.order})
	if err != nil {
		return err
	}
	defer stopOrders()
	closer := graceful.NewStopper(server)
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(port) }()
	if a.cfg.ShutDown {
		a.shutdown.begin()
	}

	select {
	case err := <-failed:
		return err
	case <-stop.Done():
	case <-a.shutdown.begun.Done():
		a.shutdown.err = a.shutDown()
		close(a.shutdown.done)
	}
	a.windDown(member, port, closer)
	return a.shutdown.err
}

// windDown returns once the agent can stop without failing what is under way, or has
// waited long enough. Until then it keeps its leases, and sandboxes have their network.
func (a *agent) windDown(member *gossip.Member, port io.Closer, closer *graceful.Stopper) {
	a.stopping.Store(true)
	member.Publish(a.report())
	a.cfg.Logger.Info("node is stopping")

	ctx, cancel := context.WithTimeout(a.ctx, workGrace)
	defer cancel()
	for a.hasWork() && ctx.Err() == nil {
		sleep(a.ctx, 10*time.Millisecond)
	}
	port.Close()
	closer.Shutdown(a.ctx, callGrace)
	a.timelines.Conclude(a.table.All(), callGrace) // the calls that are left are about to be cut
	a.timelines.Flush(workGrace)
	member.Publish(a.report()) // the first may have been lost
}

// hasWork reports whether a user is waiting for something that this agent has begun. A fork is
// first a job, then a snapshot, and then starting copies. Looking in that order cannot miss it.
func (a *agent) hasWork() bool {
	return a.jobs.AnyAwaited() || a.forks.Any() || a.table.Status().Starting > 0
}

// The table and the runner ask the next two with their locks held. So once stopping is set, work
// is either refused or seen by hasWork.

// acceptsPlace leaves new copies to the next agent, but for a fork's, whose snapshot only this one has.
func (a *agent) acceptsPlace(place *nodepb.Place) bool {
	if a.ctx.Err() != nil {
		return false
	}
	return !a.stopping.Load() || a.forks.Has(place.From.GetId())
}

// acceptsJob is like acceptsPlace, and also takes the jobs with which the leader follows a host's shutdown.
func (a *agent) acceptsJob(job *nodepb.Job) bool {
	if a.ctx.Err() != nil {
		return false
	}
	return !a.stopping.Load() || a.forks.Has(job.GetUpload().GetId()) || a.shutdown.isUnderWay()
}
