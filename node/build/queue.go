package build

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	// maxKnown bounds the builds that wait, run or have just ended, and maxKnownBytes their recipes.
	maxKnown      = 1 << 16
	maxKnownBytes = 512 << 20
	// unaskedFor is how long a build that has its turn is kept if no leader asks about it.
	unaskedFor = 2 * time.Minute
	// staleCheckTimeout leaves a gateway's call time to end.
	staleCheckTimeout = 10 * time.Second
)

var (
	errCancelled = errors.New("the build was cancelled, or the template was deleted")
	errUnasked   = errors.New("the build was given up, as its region had no leader for too long; build again")
)

type queueConfig struct {
	dir      string
	slots    int
	blobs    *blobs
	logs     logs
	logger   *slog.Logger
	newBuild func(id string, recipe *buildpb.Recipe) *build
	// run carries a build out, and sets its outcome.
	run func(*build)
	// isCurrent reports whether a build would pull the same images if it began now.
	isCurrent func(*build, context.Context) bool
}

// A queue has the node's builds, from when their recipes arrive until the leader has their
// outcomes. The leader decides which goes next. It is safe for concurrent use.
type queue struct {
	cfg     queueConfig
	recipes recipes
	running sync.WaitGroup // added to only under mu, until it is closed

	mu         sync.Mutex
	closed     bool
	tickets    map[string]*ticket // by the build's ID
	unfinished map[string]*job    // by ID
	joinable   map[jobKey]*job
	bytes      int // of the unfinished jobs' recipes
}

// A job is the work that identical builds share. It has the ID of the first of them, and goes on
// for as long as any of them wants it.
type job struct {
	build    *build
	key      jobKey
	done     chan struct{} // closed once it has its outcome
	releases []func()      // for its uploads

	// These are guarded by queue.mu.
	tickets map[string]*ticket
	queued  bool // the node was busy when it came
	begun   bool
}

// A jobKey is the same for identical builds. It covers the tenant and the credentials.
type jobKey [sha256.Size]byte

func keyOf(recipe *buildpb.Recipe) jobKey {
	text, _ := proto.MarshalOptions{Deterministic: true}.Marshal(recipe) // it has been through protobuf before
	return sha256.Sum256(text)
}

// A ticket is one build's claim on a job.
type ticket struct {
	id       string
	job      *job
	accepted *buildpb.Accepted
	unasked  *time.Timer
}

func openQueue(cfg queueConfig) (*queue, error) {
	if err := os.MkdirAll(cfg.dir, 0o700); err != nil {
		return nil, err
	}
	q := &queue{
		cfg:        cfg,
		recipes:    recipes{cfg.dir},
		tickets:    map[string]*ticket{},
		unfinished: map[string]*job{},
		joinable:   map[jobKey]*job{},
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	err := q.recipes.each(func(id string, queued *buildpb.Queued) {
		jobID := cmp.Or(queued.Joins, id)
		j := q.unfinished[jobID]
		if j == nil {
			j = q.addJob(jobID, queued.GetRecipe(), true)
		}
		q.addTicket(id, j)
	})
	if err != nil {
		cfg.logger.Error("reading the queued builds; those that could not be read fail", "error", err)
	}
	return q, nil
}

// close lets no more builds begin.
func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	for _, t := range q.tickets {
		t.unasked.Stop()
	}
}

// length counts the jobs that wait or run.
func (q *queue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.unfinished)
}

// logOf returns nil if the build is not known.
func (q *queue) logOf(id string) *log {
	q.mu.Lock()
	defer q.mu.Unlock()
	if t := q.tickets[id]; t != nil {
		return t.job.build.log
	}
	return nil
}

// accept takes a recipe. A repeat gets the same answer.
func (q *queue) accept(ctx context.Context, id string, recipe *buildpb.Recipe) (*buildpb.Accepted, error) {
	key := keyOf(recipe)
	q.closeIfStale(ctx, key)
	q.mu.Lock()
	defer q.mu.Unlock()
	if t := q.tickets[id]; t != nil {
		return t.accepted, nil
	}
	switch {
	case q.closed:
		return nil, errors.New("it is stopping")
	case len(q.tickets) >= maxKnown || q.bytes >= maxKnownBytes:
		return nil, fmt.Errorf("it has %d builds already", len(q.tickets))
	}
	j := q.joinable[key]
	if j == nil || j.begun && skipsCache(recipe) {
		// A gateway of release 33eca20 cannot record that a build is queued, or has joined another.
		isQueued := len(q.unfinished) >= q.cfg.slots && recipe.Context != nil
		j = q.addJob(id, recipe, isQueued)
	}
	t := q.addTicket(id, j)
	if !t.accepted.Queued {
		return t.accepted, nil
	}
	if err := q.recipes.keep(id, t.accepted.Joins, recipe); err != nil {
		q.drop(t, err)
		return nil, err
	}
	return t.accepted, nil
}

// closeIfStale lets no more builds join a job whose image has moved since it was pulled. They were
// asked for after that, and want the new one.
func (q *queue) closeIfStale(ctx context.Context, key jobKey) {
	q.mu.Lock()
	j := q.joinable[key]
	q.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, staleCheckTimeout)
	defer cancel()
	if j == nil || q.cfg.isCurrent(j.build, ctx) {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.joinable[key] == j {
		delete(q.joinable, key)
	}
}

// skipsCache reports whether a recipe wants steps to be taken after it has been sent.
func skipsCache(recipe *buildpb.Recipe) bool {
	return slices.ContainsFunc(recipe.Steps, (*buildpb.Step).GetForce)
}

// uploadsOf returns the keys of the uploads that a recipe names.
func uploadsOf(recipe *buildpb.Recipe) (keys []string) {
	for _, hash := range recipe.Uploads() {
		keys = append(keys, uploadKey(recipe.Tenant, hash))
	}
	return keys
}

// addJob is called with mu held.
func (q *queue) addJob(id string, recipe *buildpb.Recipe, isQueued bool) *job {
	j := &job{
		build:   q.cfg.newBuild(id, recipe),
		key:     keyOf(recipe),
		done:    make(chan struct{}),
		tickets: map[string]*ticket{},
		queued:  isQueued,
	}
	for _, key := range uploadsOf(recipe) {
		j.releases = append(j.releases, q.cfg.blobs.hold(key))
	}
	if isQueued {
		j.build.log.note(levelInfo, "Queued: waiting for other builds on this node")
	}
	q.unfinished[id] = j
	q.bytes += proto.Size(recipe)
	if recipe.Context != nil {
		q.joinable[j.key] = j
	}
	return j
}

// removeJob is called with mu held.
func (q *queue) removeJob(j *job) {
	if q.unfinished[j.build.id] != j {
		return
	}
	delete(q.unfinished, j.build.id)
	q.bytes -= proto.Size(j.build.recipe)
	if q.joinable[j.key] == j {
		delete(q.joinable, j.key)
	}
	for _, release := range j.releases {
		release()
	}
}

// addTicket is called with mu held.
func (q *queue) addTicket(id string, j *job) *ticket {
	t := &ticket{id: id, job: j, accepted: &buildpb.Accepted{Queued: j.queued && !j.begun}}
	if id != j.build.id {
		t.accepted.Joins = j.build.id
	}
	timeout := unaskedFor
	if t.accepted.Queued {
		timeout += nodepb.MaxQueued
	}
	t.unasked = time.AfterFunc(timeout, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.tickets[id] == t && !q.closed {
			q.drop(t, errUnasked)
		}
	})
	j.tickets[id] = t
	q.tickets[id] = t
	return t
}

// drop forgets a build, and ends its job unless another wants that. The caller holds mu.
func (q *queue) drop(t *ticket, cause error) {
	j := t.job
	t.unasked.Stop()
	delete(q.tickets, t.id)
	if j.tickets[t.id] == nil { // it has ended, and its log has been kept
		return
	}
	delete(j.tickets, t.id)
	q.forgetRecipe(t.id)
	own := &log{lines: j.build.log.all(), step: j.build.log.currentStep()}
	own.note(levelError, "Build failed: %v", cause)
	q.keepLog(own, t.id)
	if len(j.tickets) == 0 {
		j.build.cancel(cause)
		q.removeJob(j)
	}
}

func (q *queue) forgetRecipe(id string) {
	if err := q.recipes.remove(id); err != nil {
		q.cfg.logger.Error("removing a queued build's recipe", "build", id, "error", err)
	}
}

func (q *queue) keepLog(l *log, id string, others ...string) {
	if err := q.cfg.logs.keep(l, id, others...); err != nil {
		q.cfg.logger.Error("storing a build's log", "build", id, "error", err)
	}
}

// run carries out the leader's command.
func (q *queue) run(req *nodepb.RunBuild) *nodepb.Reply {
	j, refusal := q.begin(req)
	if refusal != nil {
		return refusal
	}
	select {
	case <-j.done:
		return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, Build: j.build.outcome}
	case <-time.After(nodepb.PlaceWait):
		return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_STARTING}
	}
}

// begin returns the build's job, which has begun, or else the answer to the command.
func (q *queue) begin(req *nodepb.RunBuild) (*job, *nodepb.Reply) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t := q.tickets[req.Built.GetTemplate().GetId()]
	switch {
	case t == nil || t.job.build.recipe.Tenant != req.Built.Tenant:
		const restarted = "it has restarted during the build, or while one with a registry's password was queued; build again"
		return nil, &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_FAILED, Detail: restarted}
	case req.Cancel:
		q.drop(t, errCancelled)
		return nil, &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE}
	case q.closed && !t.job.begun:
		return nil, &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_BUSY, Detail: "it is stopping"}
	}
	j := t.job
	t.unasked.Reset(unaskedFor)
	if isFirst := j.build.setRequest(req); isFirst {
		j.begun = true
		for id := range j.tickets {
			q.forgetRecipe(id) // a build that brings its node down must not do so again
		}
		q.running.Go(func() {
			q.cfg.run(j.build)
			q.end(j)
		})
	}
	return j, nil
}

func (q *queue) end(j *job) {
	defer close(j.done)
	q.mu.Lock()
	q.removeJob(j)
	ids := slices.Collect(maps.Keys(j.tickets))
	clear(j.tickets)
	q.mu.Unlock()
	j.build.cancel(nil)
	if len(ids) > 0 {
		q.keepLog(j.build.log, ids[0], ids[1:]...)
	}
}
