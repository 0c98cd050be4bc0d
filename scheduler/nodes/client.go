// Package nodes is how a leader talks to its region's nodes: it sends them commands and jobs,
// and says which of them can be used now.
package nodes

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// CommandTimeout is how long a node may take to answer before it is passed over.
	CommandTimeout = nodepb.PlaceWait + 600*time.Millisecond
	// SlowTimeout is for a command that no other node could carry out instead.
	SlowTimeout = 3 * time.Second
	// RestartPoll is how often a node that is restarting is tried.
	RestartPoll = 50 * time.Millisecond
	// slowSaveWait is how long a save waits for a node that is connected, and does not answer.
	slowSaveWait = 20 * time.Second
)

// Bus carries commands to nodes.
type Bus interface {
	// Send returns the node's reply. After an error, the node may have carried the command out.
	Send(ctx context.Context, node string, command *nodepb.Command) (*nodepb.Reply, error)
}

// A Client is one term's. It is safe for concurrent use.
type Client struct {
	// Fleet has the nodes' latest reports.
	Fleet *placement.Fleet

	term  *term.Term
	bus   Bus
	creds *identity.Credentials
	// unanswered has the nodes whose last command got no reply.
	unanswered term.Map[bool]
	synced     term.Map[*syncMark]
}

// NewClient returns a Client. It needs the credentials to seal secrets for nodes.
func NewClient(t *term.Term, fleet *placement.Fleet, bus Bus, creds *identity.Credentials) *Client {
	return &Client{Fleet: fleet, term: t, bus: bus, creds: creds}
}

// Send gives a node a command, and takes in the report that comes back. ctx only says which
// request the command belongs to: the wait ends with the timeout or with the term.
func (c *Client) Send(
	ctx context.Context, node string, command *nodepb.Command, timeout time.Duration,
) (_ *nodepb.Reply, err error) {
	telemetry.Note(ctx, "node", node)
	ctx, step := telemetry.Call(ctx, "send to node", node)
	defer func() { step.End(err) }()
	origin := telemetry.OriginOf(ctx)
	command.RequestId, command.Traceparent = origin.RequestID, origin.Traceparent
	command.Term = c.term.Number
	c.addWatermark(node, command)
	command, err = c.sealFor(node, command)
	if err != nil {
		return nil, err
	}

	wait, cancel := context.WithTimeout(c.term.Context(), timeout)
	defer cancel()
	reply, err := c.bus.Send(wait, node, command)
	if c.term.IsOver() {
		return nil, raftlog.ErrNotLeader
	}
	if err != nil && command.GetDeliver() != nil { // it is waited for so long that the node may have restarted since
		return nil, err
	}
	if err != nil {
		c.Fleet.Suspect(node)
		c.unanswered.Set(node, true)
		return nil, err
	}
	c.unanswered.Delete(node)
	if reply.Report.GetNode() == node {
		c.Fleet.Observe(reply.Report)
	}
	return reply, nil
}

// IsStopping reports whether a node's agent has left a command to its successor.
func IsStopping(reply *nodepb.Reply) bool {
	return reply.GetOutcome() == nodepb.Outcome_OUTCOME_BUSY && reply.Report.GetStopping()
}

// SendThroughRestart is Send, for a command that only this node can carry out. It is repeated
// while the node is restarting, and a save also while the node is only slow.
func (c *Client) SendThroughRestart(ctx context.Context, node string, command *nodepb.Command) (*nodepb.Reply, error) {
	began := time.Now()
	for {
		reply, err := c.Send(ctx, node, command, SlowTimeout)
		isAnswered := err == nil && !IsStopping(reply)
		if isAnswered || errors.Is(err, raftlog.ErrNotLeader) || ctx.Err() != nil {
			return reply, err
		}
		timedOut := errors.Is(err, context.DeadlineExceeded)
		isSlowSave := timedOut && time.Since(began) < slowSaveWait && c.isOrdinarySave(node, command)
		if !isSlowSave && !c.Fleet.Node(node).Restarting {
			return reply, err
		}
		if !c.term.Sleep(RestartPoll) {
			return nil, raftlog.ErrNotLeader
		}
	}
}

// isOrdinarySave is false of a durable sandbox's save, whose recovery must not wait for the node.
func (c *Client) isOrdinarySave(node string, command *nodepb.Command) bool {
	s := c.term.Record.Get(command.GetJob().GetCapture().GetSandboxId())
	return s != nil && s.Node == node && !s.Durable()
}

// RunJob asks a node until it has finished a job, well or badly. After an error, it may yet do it.
func (c *Client) RunJob(ctx context.Context, node string, job *nodepb.Job) (*nodepb.Reply, error) {
	for ctx.Err() == nil {
		reply, err := c.SendThroughRestart(ctx, node, &nodepb.Command{Kind: &nodepb.Command_Job{Job: job}})
		switch {
		case errors.Is(err, raftlog.ErrNotLeader):
			return nil, err
		case err != nil:
			return nil, ErrNoAnswer(node)
		case reply.Outcome == nodepb.Outcome_OUTCOME_BUSY:
			return nil, failure.Errorf(failure.Unavailable, "node %s: %s; try again", node, reply.Detail)
		case reply.Outcome != nodepb.Outcome_OUTCOME_STARTING:
			return reply, nil
		}
	}
	return nil, ctx.Err()
}

// CompleteJob is RunJob, for a job that has to succeed. It gives an ID to one that has none.
func (c *Client) CompleteJob(ctx context.Context, node string, job *nodepb.Job) (*nodepb.Reply, error) {
	if job.Id == "" {
		job.Id = ids.Random()
	}
	reply, err := c.RunJob(ctx, node, job)
	if err != nil {
		return nil, err
	}
	if reply.Outcome != nodepb.Outcome_OUTCOME_DONE {
		return nil, ErrFailed(node, reply)
	}
	return reply, nil
}

// ErrNoAnswer is what a user is told of a command that got no reply.
func ErrNoAnswer(node string) error {
	return failure.Errorf(failure.Unavailable, "node %s did not answer; try again", node)
}

// ErrFailed is what a user is told of a command that a node could not carry out.
func ErrFailed(node string, reply *nodepb.Reply) error {
	return failure.Errorf(failure.Unavailable, "node %s: %s", node, reply.Detail)
}

// Stop ends a copy if that can be done now, and returns the outcome. That is unspecified if the
// node did not answer; the copy is then ended when the node is next compared with the record.
func (c *Client) Stop(ctx context.Context, node string, stop *nodepb.Stop) nodepb.Outcome {
	if c.IsUnreachable(node) {
		return nodepb.Outcome_OUTCOME_UNSPECIFIED
	}
	reply, _ := c.Send(ctx, node, &nodepb.Command{Kind: &nodepb.Command_Stop{Stop: stop}}, CommandTimeout)
	return reply.GetOutcome()
}

// StopCopyOf is Stop, for the copy that a sandbox names.
func (c *Client) StopCopyOf(ctx context.Context, s *state.Sandbox) nodepb.Outcome {
	return c.Stop(ctx, s.Node, &nodepb.Stop{SandboxId: s.Id, Epoch: s.Epoch})
}

// StopSoon is StopCopyOf, in the background.
func (c *Client) StopSoon(s *state.Sandbox) {
	c.term.Go(func() { c.StopCopyOf(c.term.Context(), s) })
}

// Drop frees a node's cached copies of snapshots. If the node does not hear, they age out.
func (c *Client) Drop(node string, snapshotIDs ...string) {
	drop := &nodepb.Command{Kind: &nodepb.Command_Drop{Drop: &nodepb.Drop{SnapshotIds: snapshotIDs}}}
	_, _ = c.Send(c.term.Context(), node, drop, CommandTimeout)
}

// InjectFault gives nodes a drill's fault, all at once.
func (c *Client) InjectFault(ctx context.Context, names []string, f *nodepb.Fault) error {
	var sends errgroup.Group
	for _, node := range names {
		sends.Go(func() error {
			reply, _ := c.Send(ctx, node, &nodepb.Command{Kind: &nodepb.Command_Fault{Fault: f}}, CommandTimeout)
			if reply.GetOutcome() != nodepb.Outcome_OUTCOME_DONE {
				return failure.Errorf(failure.Unavailable, "node %s did not take the fault. %s", node, reply.GetDetail())
			}
			return nil
		})
	}
	return sends.Wait()
}
