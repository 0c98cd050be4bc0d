package scheduler

import (
	"context"
	"errors"
	"sync"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/consensus/raftlog"
)

const (
	// restartPoll is how often a node that is restarting is tried.
	restartPoll = 50 * time.Millisecond
	// slowNodeWait is how long a save waits for a node that is connected, and does not answer.
	slowNodeWait = 20 * time.Second
)

// isTurnedAway reports whether a node has left a command to its successor.
func isTurnedAway(reply *nodepb.Reply) bool {
	return reply.GetOutcome() == nodepb.Outcome_OUTCOME_BUSY && reply.Report.GetStopping()
}

// sendThroughRestart is send, for a command that only this node can carry out. It is repeated
// while the node is restarting, and a save also while the node is only slow.
func (l *leader) sendThroughRestart(ctx context.Context, node string, command *nodepb.Command) (*nodepb.Reply, error) {
	began := time.Now()
	for {
		reply, err := l.sendFor(ctx, node, command, startingTimeout)
		if err == nil && !isTurnedAway(reply) || errors.Is(err, raftlog.ErrNotLeader) || ctx.Err() != nil {
			return reply, err
		}
		isSlow := errors.Is(err, context.DeadlineExceeded) && time.Since(began) < slowNodeWait && l.isSaving(node, command)
		if !isSlow && !l.fleet.Node(node).Restarting {
			return reply, err
		}
		if !l.sleep(restartPoll) {
			return nil, raftlog.ErrNotLeader
		}
	}
}

// isSaving reports whether a command saves an ordinary sandbox's copy on that node. A durable
// one goes by its lease, and its recovery must not wait.
func (l *leader) isSaving(node string, command *nodepb.Command) bool {
	s := l.record.Get(command.GetJob().GetCapture().GetSandboxId())
	return s != nil && s.Node == node && !s.Durable()
}

// fail ends Run with an error, unless another has.
func (s *scheduler) fail(err error) {
	select {
	case s.failed <- err:
	default:
	}
}

// handOver spares the groups that this scheduler leads an election. Calls under way are
// not waited for, since gateways repeat them at the next leader.
func (s *scheduler) handOver() {
	var groups sync.WaitGroup
	groups.Go(s.log.HandOver)
	if s.voter != nil {
		groups.Go(s.voter.HandOver)
	}
	groups.Wait()
}
