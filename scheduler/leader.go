package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	lru "github.com/hashicorp/golang-lru/v2"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/regionclient"
	"skerry.dev/skerry/scheduler/homes"
	"skerry.dev/skerry/scheduler/labels"
	"skerry.dev/skerry/scheduler/state"
)

const (
	// commandTimeout is how long a node may take to answer before it is passed over.
	commandTimeout = nodepb.PlaceWait + 600*time.Millisecond
	// tick is how often the leader looks for work of its own.
	tick = 250 * time.Millisecond
)

// A leader is a scheduler during one term. What it keeps in memory is lost with
// the term, and the next leader can do without.
type leader struct {
	*scheduler
	term uint64
	// ctx ends with the term.
	ctx   context.Context
	began time.Time
	// busy holds the sandboxes that a call or a repair is working on, so that
	// neither mistakes the other's half-done work for damage. A kill does not wait for it.
	busy     keyedLock
	confirms *confirms
	garbage  *garbage
	synced   synced
	removed  *lru.Cache[string, removal]
	epochs   atomic.Uint32 // that it has handed out
	// awaitedInVain is a version of the directory that has not come.
	awaitedInVain atomic.Uint64

	peers    *regionclient.Set // the other regions
	tenure   tenure
	loans    memos[loan]      // by node
	cares    memos[care]      // by sandbox
	received memos[func()]    // lets go of a snapshot from another region, by its ID
	images   memos[imageMemo] // by ID
	// nudge has what is due for durable sandboxes done ahead of the next tick.
	nudge chan struct{}

	departures departures

	labels *labels.Writer
	// storeChecked says that the store has no watermark which the record lacks.
	storeChecked atomic.Bool
	// unavailable has the time since which a sandbox's deadline could not be extended.
	unavailable memos[time.Time]
	homes       homes.Planner
}

// lead does the leader's work in each term that this scheduler wins.
func (s *scheduler) lead(ctx context.Context) {
	s.log.Lead(ctx, s.eachReign(func(ctx context.Context, term uint64) {
		l := &leader{scheduler: s, term: term, ctx: ctx, began: time.Now(), confirms: newConfirms(), garbage: newGarbage()}
		l.removed, _ = lru.New[string, removal](maxRemoved) // fails only for a size below one
		l.peers, l.nudge = regionclient.NewSet(s.otherRegions, s.connect, s.cfg.Logger), make(chan struct{}, 1)
		l.tenure.began = l.clock()
		l.labels = labels.NewWriter(s.record, l.workOnLabels)
		if err := l.prepare(); err != nil {
			s.cfg.Logger.Warn("taking up the lead", "term", term, "error", err)
			return
		}
		s.cfg.Logger.Info("leading the region", "term", term)
		s.leader.Store(l)
		var wg sync.WaitGroup
		for _, task := range l.unlessHeld([]func(){
			l.commitConfirms, l.expire, l.reapAbandoned, l.reconcile, l.register, l.steer, l.settlePauses, l.collectGarbage, l.watchRevoked,
			func() { l.peers.Run(ctx) }, l.holdLease, l.lendLeases, l.tend, l.watchReplicas, l.watchTraces, l.evacuate, l.obeyForce, l.watchVolumes,
			l.watchBuilds, l.gatherImages, l.vacate, l.suspendForNodes, l.keepLabels,
			l.parts().askNodes, l.parts().watchStore,
		}) {
			wg.Go(task)
		}
		<-ctx.Done()
		s.leader.Store(nil)
		wg.Wait()
		s.cfg.Logger.Info("no longer leading the region", "term", term)
	}))
}

// prepare brings the record up to date, before the leader serves.
func (l *leader) prepare() error {
	if served := l.record.Watermark(); served != 0 && !l.record.OperatorState().Quarantined {
		if err := l.endOutage(time.UnixMilli(served), l.began); err != nil {
			return err
		}
	}
	if err := l.migrateSnapshots(); err != nil {
		return err
	}
	return l.markServing() // the record's history now shows where this term began
}

// sleep reports whether the term lasted for d more.
func (l *leader) sleep(d time.Duration) bool {
	select {
	case <-l.ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// commit appends an entry, and returns the sandboxes that it touched.
func (l *leader) commit(entry *statepb.Entry) ([]*state.Sandbox, error) {
	if l.ctx.Err() != nil {
		return nil, raftlog.ErrNotLeader
	}
	entry.Format, entry.NowUnixMs = state.Format, time.Now().UnixMilli()
	result, err := l.log.Apply(entry)
	if err == nil {
		l.metrics.countCommitted(entry)
	}
	touched, _ := result.([]*state.Sandbox)
	for _, s := range touched {
		l.noteChange(s, entry)
	}
	return touched, err
}

func (l *leader) remove(r *statepb.Remove) ([]*state.Sandbox, error) {
	removed, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_Remove{Remove: r}})
	if slices.ContainsFunc(removed, func(s *state.Sandbox) bool {
		return s.Saved != nil || s.Pausing != nil || s.Durable() || l.holdsLastImage(s)
	}) {
		l.garbage.notice()
	}
	for _, s := range removed {
		l.removed.Add(s.Id, removal{s.Tenant, s.Node, s.Epoch})
	}
	return removed, err
}

// update commits an entry about one sandbox, and returns that as it now is.
func (l *leader) update(entry *statepb.Entry) (*state.Sandbox, error) {
	touched, err := l.commit(entry)
	if err != nil {
		return nil, err
	}
	return touched[0], nil
}

// send gives a node a command, and takes in the report that comes back.
func (l *leader) send(node string, command *nodepb.Command, timeout time.Duration) (*nodepb.Reply, error) {
	ctx, cancel := context.WithTimeout(l.ctx, timeout)
	defer cancel()
	command.Term = l.term
	l.stamp(node, command)
	command, err := l.sealFor(node, command)
	if err != nil {
		return nil, err
	}
	reply, err := l.nodes.Send(ctx, node, command)
	switch {
	case l.ctx.Err() != nil:
		return nil, raftlog.ErrNotLeader
	case err != nil:
		l.fleet.Suspect(node)
		return nil, err
	case reply.Report.GetNode() == node:
		l.fleet.Observe(reply.Report)
	}
	return reply, nil
}

// work asks a node until it has done a job. After an error, it may yet do it.
func (l *leader) work(ctx context.Context, node string, job *nodepb.Job) (*nodepb.Reply, error) {
	for ctx.Err() == nil {
		reply, err := l.sendThroughRestart(ctx, node, &nodepb.Command{Kind: &nodepb.Command_Job{Job: job}})
		switch {
		case errors.Is(err, raftlog.ErrNotLeader):
			return nil, err
		case err != nil:
			return nil, unavailable("node %s did not answer; try again", node)
		case reply.Outcome == nodepb.Outcome_OUTCOME_BUSY:
			return nil, unavailable("node %s: %s; try again", node, reply.Detail)
		case reply.Outcome != nodepb.Outcome_OUTCOME_STARTING:
			return reply, l.parts().recordCaptured(ctx, node, job, reply)
		}
	}
	return nil, ctx.Err()
}

// complete is work, for a job that has to succeed.
func (l *leader) complete(ctx context.Context, node string, job *nodepb.Job) (*nodepb.Reply, error) {
	reply, err := l.work(ctx, node, job)
	if err == nil && reply.Outcome != nodepb.Outcome_OUTCOME_DONE {
		return nil, unavailable("node %s: %s", node, reply.Detail)
	}
	return reply, err
}

// stop ends a sandbox on its node, if that can be done now, and returns the
// outcome. Otherwise reconcile ends it when the node is back.
func (l *leader) stop(node string, stop *nodepb.Stop) nodepb.Outcome {
	return l.stopFor(l.ctx, node, stop)
}

// isUnreachable is false of a node that a scheduler which has just started has not heard yet,
// and of one that is restarting.
func (l *leader) isUnreachable(node string) bool {
	known := l.fleet.Node(node)
	return known.Report != nil && !known.Reachable && !known.Restarting
}

func stopOf(s *state.Sandbox) *nodepb.Stop { return &nodepb.Stop{SandboxId: s.Id, Epoch: s.Epoch} }

func unavailable(format string, args ...any) error {
	return connect.NewError(connect.CodeUnavailable, fmt.Errorf(format, args...))
}

func conflict(format string, args ...any) error {
	return connect.NewError(connect.CodeAlreadyExists, fmt.Errorf(format, args...))
}

func elsewhere(format string, args ...any) error {
	return connect.NewError(schedulerpb.CodeElsewhere, fmt.Errorf(format, args...))
}

// rpcError gives an error of the log or the record the code that gateways act on.
func rpcError(err error) error {
	switch {
	case errors.Is(err, raftlog.ErrNotLeader), errors.Is(err, state.ErrConflict):
		return connect.NewError(connect.CodeAborted, err)
	case errors.Is(err, state.ErrNotFound):
		return connect.NewError(connect.CodeNotFound, nil)
	case errors.Is(err, state.ErrMoving):
		return elsewhere("%v", err)
	case errors.Is(err, state.ErrPaused):
		return conflict("the sandbox is paused; connect to it first, which resumes it")
	default:
		return err
	}
}
