// Package jobs runs a scheduler's slow commands, each once. A scheduler asks about a job until
// it has the result, and a new leader asks again. All of them get the first run's result.
package jobs

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/reply"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	// Timeout allows for a sandbox of millions of files, on a busy host.
	Timeout = 20 * time.Minute
	// collectTimeout is longer, since no user waits.
	collectTimeout = 30 * time.Minute
	// resultKept is how long a repeat gets a finished job's result.
	resultKept = time.Minute
	maxJobs    = 16384
	// askedEvery is more than a scheduler takes to ask about a job again, even a new leader.
	askedEvery = 2 * time.Second
)

// Config describes a Runner.
type Config struct {
	// Do carries out a job.
	Do func(context.Context, *nodepb.Job) (*nodepb.Reply, error)
	// Accepts reports whether the agent takes on a new job. It is called with the runner locked.
	Accepts func(*nodepb.Job) bool
}

// A Runner is safe for concurrent use.
type Runner struct {
	cfg  Config
	ctx  context.Context
	work sync.WaitGroup // added to only under mu, while !closed

	mu     sync.Mutex
	closed bool
	jobs   map[string]*Job
}

// New returns a Runner whose jobs are cut short when ctx ends.
func New(ctx context.Context, cfg Config) *Runner {
	return &Runner{cfg: cfg, ctx: ctx, jobs: map[string]*Job{}}
}

// A Job is under way, or has its result.
type Job struct {
	done   chan struct{} // closed once result is set
	result *nodepb.Reply
	// forUser says that it is worth finishing before a restart.
	forUser bool
	// asked is when a scheduler last did, in Unix nanoseconds, or zero once it has the result.
	asked atomic.Int64
}

func refused(result *nodepb.Reply) *Job {
	j := &Job{done: make(chan struct{}), result: result}
	close(j.done)
	return j
}

// Start returns at once, with the job: a new one, or that of an earlier delivery.
func (r *Runner) Start(req *nodepb.Job) *Job {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch j := r.jobs[req.Id]; {
	case j != nil:
		return j
	case r.closed || !r.cfg.Accepts(req):
		return refused(reply.ShuttingDown())
	case len(r.jobs) >= maxJobs:
		return refused(reply.With(nodepb.Outcome_OUTCOME_BUSY, "busy: it has had %d jobs in the last minute", maxJobs))
	}
	j := &Job{done: make(chan struct{}), forUser: !isUpkeep(req)}
	j.asked.Store(time.Now().UnixNano())
	r.jobs[req.Id] = j
	r.work.Go(func() {
		j.result = r.Run(req)
		close(j.done)
		time.AfterFunc(resultKept, func() { r.forget(req.Id) })
	})
	return j
}

func isUpkeep(req *nodepb.Job) bool {
	switch req.Kind.(type) {
	case *nodepb.Job_Collect, *nodepb.Job_ListAfter, *nodepb.Job_FetchImage, *nodepb.Job_StoreParts,
		*nodepb.Job_MeasureTimelines:
		return true
	}
	return false
}

func (r *Runner) forget(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.jobs, id)
}

// Run carries out a job on the caller's goroutine, and does not remember it.
func (r *Runner) Run(req *nodepb.Job) *nodepb.Reply {
	timeout := Timeout
	if req.GetCollect() != nil {
		timeout = collectTimeout
	}
	ctx, cancel := context.WithTimeout(r.ctx, timeout)
	defer cancel()
	result, err := r.cfg.Do(ctx, req)
	switch {
	case err == nil:
		return result
	case r.ctx.Err() != nil: // the next agent is asked again
		return reply.ShuttingDown()
	}
	return reply.Failed(err)
}

// Await returns the job's result. If that is slow to come, it says to ask again.
func (j *Job) Await() *nodepb.Reply {
	timer := time.NewTimer(nodepb.PlaceWait)
	defer timer.Stop()
	j.asked.Store(time.Now().UnixNano())
	select {
	case <-timer.C:
		return reply.Starting()
	case <-j.done:
		j.asked.Store(0)
		return proto.CloneOf(j.result) // each answer gets a report of its own
	}
}

// AnyAwaited reports whether a user would see a job cut short, or its result lost.
func (r *Runner) AnyAwaited() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, j := range r.jobs {
		if j.forUser && time.Since(time.Unix(0, j.asked.Load())) < askedEvery {
			return true
		}
	}
	return false
}

// Close refuses new jobs, and waits for the others. The runner's context should have ended.
func (r *Runner) Close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.work.Wait()
}
