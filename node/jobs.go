package node

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	// jobTimeout allows for a sandbox of millions of files, on a busy host.
	jobTimeout = 20 * time.Minute
	// collectTimeout is longer, since no user waits.
	collectTimeout = 30 * time.Minute
	// jobKept is how long a repeat gets a finished job's result.
	jobKept = time.Minute
	maxJobs = 16384
	// askedEvery is more than a scheduler takes to ask about a job again, even a new leader.
	askedEvery = 2 * time.Second
	// listPage keeps a listing within one message.
	listPage = 4096
)

var errShuttingDown = errors.New("it is shutting down")

// A job is slow work for a scheduler.
type job struct {
	done  chan struct{} // closed once reply is set
	reply *nodepb.Reply
	// forUser says that it is worth finishing before a restart.
	forUser bool
	// asked is when a scheduler last did, in Unix nanoseconds, or zero once it has the result.
	asked atomic.Int64
}

// isAwaited reports whether a user would see it cut short, or its result lost.
func (j *job) isAwaited() bool {
	return j.forUser && time.Since(time.Unix(0, j.asked.Load())) < askedEvery
}

func refusedJob(reply *nodepb.Reply) *job {
	j := &job{done: make(chan struct{}), reply: reply}
	close(j.done)
	return j
}

// startJob returns the job, new or from an earlier delivery.
func (a *agent) startJob(req *nodepb.Job) *job {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch j := a.jobs[req.Id]; {
	case j != nil:
		return j
	case a.turnsAwayJob(req):
		return refusedJob(shuttingDown())
	case len(a.jobs) >= maxJobs:
		return refusedJob(outcome(nodepb.Outcome_OUTCOME_BUSY, "busy: it has had %d jobs in the last minute", maxJobs))
	}
	isUpkeep := req.GetCollect() != nil || req.GetListAfter() != nil || req.GetFetchImage() != nil || req.GetStoreParts() != nil
	j := &job{done: make(chan struct{}), forUser: !isUpkeep}
	j.asked.Store(time.Now().UnixNano())
	a.jobs[req.Id] = j
	a.work.Go(func() {
		j.reply = a.do(req)
		close(j.done)
		time.AfterFunc(jobKept, func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			delete(a.jobs, req.Id)
		})
	})
	return j
}

func (j *job) await() *nodepb.Reply {
	timer := time.NewTimer(nodepb.PlaceWait)
	defer timer.Stop()
	j.asked.Store(time.Now().UnixNano())
	select {
	case <-timer.C:
		return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_STARTING}
	case <-j.done:
		j.asked.Store(0)
		return proto.CloneOf(j.reply) // each answer gets a report of its own
	}
}

func (a *agent) do(req *nodepb.Job) *nodepb.Reply {
	timeout := jobTimeout
	if req.GetCollect() != nil {
		timeout = collectTimeout
	}
	ctx, cancel := context.WithTimeout(a.ctx, timeout)
	defer cancel()

	var reply *nodepb.Reply
	var err error
	switch kind := req.Kind.(type) {
	case *nodepb.Job_Capture:
		reply, err = a.captureInTurn(ctx, req.Id, kind.Capture)
	case *nodepb.Job_Upload:
		reply, err = done(), a.uploadFork(ctx, kind.Upload)
	case *nodepb.Job_Receive:
		reply, err = a.receive(ctx, req.Id, kind.Receive)
	case *nodepb.Job_FetchImage:
		reply, err = done(), a.fetchImage(ctx, kind.FetchImage.Image, kind.FetchImage.Source, "")
	case *nodepb.Job_StoreParts:
		reply, err = a.storeParts(ctx, kind.StoreParts)
	case *nodepb.Job_InstallParts:
		reply, err = a.installParts(ctx, kind.InstallParts)
	case *nodepb.Job_Unpack:
		reply, err = done(), a.archive.Unpack(ctx, kind.Unpack.Ref, kind.Unpack.BaseId)
	case *nodepb.Job_Volume:
		reply, err = a.obeyVolumeOrder(ctx, kind.Volume)
	case *nodepb.Job_WriteLabels, *nodepb.Job_ListLabels, *nodepb.Job_ReadLabel:
		reply, err = a.doLabels(ctx, req)
	case *nodepb.Job_Describe:
		reply = a.describeCopy(kind.Describe)
	case *nodepb.Job_Join:
		reply, err = done(), a.join(ctx, kind.Join)
	case *nodepb.Job_ListAfter:
		reply, err = archive.Bounded(ctx, func() (*nodepb.Reply, error) {
			page, more, err := a.archive.Store.List(ctx, kind.ListAfter, listPage)
			return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, Stored: page, More: more}, err
		})
	case *nodepb.Job_Collect:
		reply, err = archive.Bounded(ctx, func() (*nodepb.Reply, error) {
			if err := a.archive.Store.Discard(ctx, kind.Collect.Discard); err != nil {
				return nil, err
			}
			waiting, err := a.archive.Store.Collect(ctx)
			return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, More: waiting}, err
		})
	default:
		err = errors.New("this node does not know the job; upgrade it")
	}
	switch {
	case err == nil:
		return reply
	case a.ctx.Err() != nil: // the next agent is asked again
		return shuttingDown()
	}
	return failed(err)
}

// captureInTurn takes one capture of a copy at a time. The leader does so too, but a
// shutdown does not ask it.
func (a *agent) captureInTurn(ctx context.Context, id string, req *nodepb.Capture) (*nodepb.Reply, error) {
	if s := a.use(copyID{req.SandboxId, req.Epoch}, false); s != nil {
		select {
		case s.capturing <- struct{}{}:
			defer func() { <-s.capturing }()
		case <-ctx.Done():
			return nil, errors.New("an earlier snapshot of it has not finished")
		}
	}
	return a.capture(ctx, id, req)
}
