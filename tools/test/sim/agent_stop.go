package sim

import (
	"maps"
	"slices"
	"time"

	"skerry.dev/skerry/proto/nodepb"
)

// These are as in package node.
const (
	workGrace     = 15 * time.Second
	askedEvery    = 2 * time.Second
	leaderSilence = 5 * time.Second
	leaderWait    = 2 * time.Minute
	stopPoll      = 50 * time.Millisecond
)

// stopWhenAsked says that the agent is stopping, and finishes what is under way.
func (a *agent) stopWhenAsked() {
	<-a.life.stopping.Done()
	defer close(a.life.stopped)
	if !a.lock() {
		return
	}
	a.stopping = true
	a.unlock()
	a.publish()
	a.waitUntil(workGrace, a.isIdle)
	a.publish()
}

// waitUntil calls isDone with the lock.
func (a *agent) waitUntil(limit time.Duration, isDone func() bool) {
	for began := time.Now(); time.Since(began) < limit && a.lock(); sleep(a.life.ctx, stopPoll) {
		finished := isDone()
		a.unlock()
		if finished {
			return
		}
	}
}

func (a *agent) isIdle() bool {
	for _, j := range a.jobs {
		if time.Since(j.asked) < askedEvery {
			return false
		}
	}
	for _, m := range a.node.machines {
		if !m.started {
			return false
		}
	}
	return len(a.forks) == 0
}

// shutDown saves every copy ahead of a reboot, and reports whether the agent has lived to do so.
func (a *agent) shutDown() bool {
	if !a.lock() {
		return false
	}
	a.stopping = true
	a.shuttingDown = true
	a.unlock()
	a.publish()
	for a.saveAll() {
		sleep(a.life.ctx, stopPoll)
	}
	began := time.Now()
	a.waitUntil(leaderWait, func() bool {
		if a.synced.After(began) {
			return a.allSaved || time.Since(a.synced) > leaderSilence
		}
		return time.Since(began) > leaderSilence
	})
	return !a.life.isOver()
}

// saveAll reports whether there was any copy to save.
func (a *agent) saveAll() bool {
	if !a.lock() {
		return false
	}
	left := slices.Collect(maps.Keys(a.node.machines))
	a.unlock()
	for _, id := range left {
		a.world.truth.noteAgentEnded(id.sandbox)
		reply := a.do(nodepb.ShutdownJob(tenant, id.sandbox, id.epoch))
		a.world.history.note(id.sandbox, "  %s saves epoch %x for its shutdown: %s", a.node.Name, id.epoch, reply.Outcome)
		if reply.Saved != nil {
			a.world.history.count("copies saved at a shutdown")
		}
	}
	return len(left) > 0
}
