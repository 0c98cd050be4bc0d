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
	stopOrders, err := localsocket.Serve(a.cfg.Dir, map[string]localsocket.Order{shutdownOrder: a.shutdown.order})
	if err != nil {
		return err
	}
	defer stopOrders()
	door := graceful.Fit(server)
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
	a.windDown(member, port, door)
	return a.shutdown.err
}

// windDown returns once the agent can stop without failing what is under way, or has
// waited long enough. Until then it holds its leases, and sandboxes have their network.
func (a *agent) windDown(member *gossip.Member, port io.Closer, door *graceful.Door) {
	a.mu.Lock()
	a.stopping = true
	a.mu.Unlock()
	member.Publish(a.report())
	a.cfg.Logger.Info("node is stopping")

	ctx, cancel := context.WithTimeout(a.ctx, workGrace)
	defer cancel()
	for a.hasWork() && ctx.Err() == nil {
		a.sleep(10 * time.Millisecond)
	}
	port.Close()
	door.Shut(a.ctx, callGrace)
	member.Publish(a.report()) // the first may have been lost
}

// hasWork reports whether a user is waiting for something that this agent has begun.
func (a *agent) hasWork() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, j := range a.jobs {
		if j.isAwaited() {
			return true
		}
	}
	return a.starting > 0 || len(a.forks) > 0
}

// turnsAway reports whether new work has to wait for the next agent. That from a fork's
// capture cannot, since only this one has it. The caller holds mu.
func (a *agent) turnsAway(snapshotID string) bool {
	return a.closed || a.stopping && a.forks[snapshotID] == nil
}

// turnsAwayJob is turnsAway, but for the jobs with which the leader follows a host's shutdown.
func (a *agent) turnsAwayJob(job *nodepb.Job) bool {
	return a.turnsAway(job.GetUpload().GetId()) && (a.closed || !a.shutdown.isUnderWay())
}

func shuttingDown() *nodepb.Reply { return outcome(nodepb.Outcome_OUTCOME_BUSY, "%v", errShuttingDown) }
