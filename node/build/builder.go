// Package build makes tenants' templates. It starts from an image, has a sandbox carry
// out the steps, and puts the result in the region's store as a root image.
//
// A gateway brings the recipe and the files, and reads the log. The region's leader
// says when to start, and records the outcome.
package build

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/pool"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/telemetry"
)

const (
	// maxKnown bounds the builds that wait, run or have just ended.
	maxKnown = 1024
	// unaskedFor is how long a build is kept that no leader asks about.
	unaskedFor   = 2 * time.Minute
	buildTimeout = 2 * time.Hour
	maxUploads   = 32
	// minCacheMB is for uploads, which wait in the cache for their build.
	minCacheMB = 1 << 10
)

// Config describes a Builder.
type Config struct {
	Host    *instance.Host
	Archive *archive.Archive
	Pool    *pool.Pool
	// Dir holds logs, and the cache of layers and uploads, which CacheMB bounds.
	Dir     string
	CacheMB int64
	Logger  *slog.Logger
}

// A Builder is safe for concurrent use.
type Builder struct {
	cfg     Config
	ctx     context.Context
	cancel  context.CancelCauseFunc
	blobs   *blobs
	logs    logs
	slots   chan struct{} // a token for each build that runs
	uploads chan struct{}
	work    sync.WaitGroup // added to only under mu while ctx lasts

	ready, failed atomic.Uint64 // builds that have ended so

	mu     sync.Mutex
	builds map[string]*build
}

// Open returns a Builder with an empty cache.
func Open(cfg Config) (_ *Builder, err error) {
	b := &Builder{
		cfg: cfg, logs: logs{filepath.Join(cfg.Dir, "logs")}, builds: map[string]*build{},
		slots: make(chan struct{}, max(2, runtime.NumCPU()/4)), uploads: make(chan struct{}, maxUploads),
	}
	if err := os.MkdirAll(b.logs.dir, 0o700); err != nil {
		return nil, err
	}
	cacheMB := max(cfg.CacheMB, minCacheMB)
	b.blobs, err = openBlobs(filepath.Join(cfg.Dir, "cache"), cacheMB, cfg.Host.Disk(), cfg.Logger)
	if err != nil {
		return nil, err
	}
	b.ctx, b.cancel = context.WithCancelCause(context.Background())
	return b, nil
}

// Close fails the builds that are under way.
func (b *Builder) Close() {
	b.mu.Lock()
	b.cancel(errors.New("the node that ran the build was stopped; build again"))
	b.mu.Unlock()
	b.work.Wait()
	b.blobs.cache.Close()
}

// Measure gives the builder's metrics.
func (b *Builder) Measure(s telemetry.Scrape) {
	const name, help = "skerry_builds_total", "Builds of templates that have ended."
	s.Counter(name, help, float64(b.ready.Load()), "outcome", "ready")
	s.Counter(name, help, float64(b.failed.Load()), "outcome", "failed")
	s.Gauge("skerry_builds_running", "Builds that have their turn.", float64(len(b.slots)))
}

// accept takes a recipe, unless it is a repeat.
func (b *Builder) accept(id string, recipe *buildpb.Recipe) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.builds[id] != nil {
		return nil
	}
	if len(b.builds) >= maxKnown {
		return fmt.Errorf("it has %d builds already", maxKnown)
	}
	j := &build{Builder: b, id: id, recipe: recipe, log: &log{}, done: make(chan struct{})}
	j.ctx, j.cancel = context.WithCancelCause(b.ctx)
	j.unasked = time.AfterFunc(unaskedFor, func() {
		j.cancel(errors.New("the build was given up, as its region had no leader for too long; build again"))
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.builds, id)
	})
	b.builds[id] = j
	return nil
}

// Run starts a build if it has not, and waits a moment for its outcome.
func (b *Builder) Run(req *nodepb.RunBuild) *nodepb.Reply {
	j := b.start(req)
	if j == nil {
		return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_FAILED, Detail: "it has restarted during the build; build again"}
	}
	select {
	case <-j.done:
		return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, Build: j.outcome}
	case <-time.After(nodepb.PlaceWait):
		return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_STARTING}
	}
}

// start returns nil if the build is not known.
func (b *Builder) start(req *nodepb.RunBuild) *build {
	b.mu.Lock()
	defer b.mu.Unlock()
	j := b.builds[req.Built.GetTemplate().GetId()]
	if j == nil || j.recipe.Tenant != req.Built.Tenant || b.ctx.Err() != nil {
		return nil
	}
	j.unasked.Reset(unaskedFor)
	if req.Cancel {
		j.cancel(errors.New("the template was deleted"))
	}
	if isNew := j.setRequest(req); isNew {
		b.work.Go(j.runInSlot)
	}
	return j
}

func (j *build) runInSlot() {
	defer close(j.done)
	err := j.awaitSlot()
	j.outcome = new(directorypb.Outcome)
	if err == nil {
		var cancel context.CancelFunc
		j.ctx, cancel = context.WithTimeoutCause(j.ctx, buildTimeout, fmt.Errorf("a build may take at most %s", buildTimeout))
		err = j.run()
		cancel()
		<-j.slots
	}
	if err != nil {
		j.outcome.Failure = strings.ToValidUTF8(fmt.Sprintf("%.1000s", err), "?")
		j.outcome.FailedStep = j.log.currentStep()
		j.log.note(levelError, "Build failed: %v", err)
		j.failed.Add(1)
	} else {
		j.ready.Add(1)
	}
	if err := j.logs.keep(j.id, j.log); err != nil {
		j.cfg.Logger.Error("storing a build's log", "build", j.id, "error", err)
	}
}

func (j *build) awaitSlot() error {
	if len(j.slots) == cap(j.slots) {
		j.log.note(levelInfo, "Waiting for other builds on this node")
	}
	select {
	case j.slots <- struct{}{}:
		return nil
	case <-j.ctx.Done():
		return context.Cause(j.ctx)
	}
}
