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
	"skerry.dev/skerry/node/build/registry"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/pool"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/telemetry"
)

const (
	buildTimeout = 2 * time.Hour
	// maxUploads are read at once. Others wait.
	maxUploads = 32
	// minCacheMB is for uploads, which wait in the cache for their build.
	minCacheMB = 1 << 10
	tidyEvery  = time.Minute
)

// Config describes a Builder.
type Config struct {
	Host    *instance.Host
	Archive *archive.Archive
	Pool    *pool.Pool
	// Dir holds logs, queued recipes, and the cache of layers and uploads, which CacheMB bounds.
	Dir     string
	CacheMB int64
	Mirrors []registry.Mirror
	Logger  *slog.Logger
}

// A Builder is safe for concurrent use.
type Builder struct {
	cfg     Config
	ctx     context.Context
	cancel  context.CancelCauseFunc
	blobs   *blobs
	logs    logs
	queue   *queue
	slots   chan struct{} // a token for each build that runs
	uploads chan struct{}
	tidying sync.WaitGroup

	ready, failed atomic.Uint64 // builds that have ended so
}

// Open returns a Builder with the cache and the queued builds that the last one had.
func Open(cfg Config) (_ *Builder, err error) {
	b := &Builder{
		cfg:     cfg,
		logs:    logs{filepath.Join(cfg.Dir, "logs")},
		slots:   make(chan struct{}, nodepb.BuildSlots(runtime.NumCPU())),
		uploads: make(chan struct{}, maxUploads),
	}
	if err := os.MkdirAll(b.logs.dir, 0o700); err != nil {
		return nil, err
	}
	b.blobs, err = openBlobs(cfg.Dir, max(cfg.CacheMB, minCacheMB), cfg.Host.Disk(), cfg.Logger)
	if err != nil {
		return nil, err
	}
	b.ctx, b.cancel = context.WithCancelCause(context.Background())
	b.queue, err = openQueue(queueConfig{
		dir:       filepath.Join(cfg.Dir, "queue"),
		slots:     cap(b.slots),
		blobs:     b.blobs,
		logs:      b.logs,
		logger:    cfg.Logger,
		newBuild:  b.newBuild,
		run:       (*build).runInSlot,
		isCurrent: (*build).isCurrent,
	})
	if err != nil {
		return nil, err
	}
	b.tidying.Go(b.keepTidy)
	return b, nil
}

func (b *Builder) keepTidy() {
	for {
		select {
		case <-b.ctx.Done():
			return
		case <-time.After(tidyEvery):
		}
		b.blobs.trim()
		if err := b.logs.prune(); err != nil {
			b.cfg.Logger.Error("removing old builds' logs", "error", err)
		}
	}
}

// Close fails the builds that are running, and leaves the queued ones to the next Builder.
func (b *Builder) Close() {
	b.queue.close()
	b.cancel(errors.New("the node that ran the build was stopped; build again"))
	b.queue.running.Wait()
	b.tidying.Wait()
}

// Measure gives the builder's metrics.
func (b *Builder) Measure(s telemetry.Scrape) {
	const name, help = "skerry_builds_total", "Builds of templates that have ended."
	s.Counter(name, help, float64(b.ready.Load()), "outcome", "ready")
	s.Counter(name, help, float64(b.failed.Load()), "outcome", "failed")
	s.Gauge("skerry_builds_running", "Builds that have their turn.", float64(len(b.slots)))
	waiting := max(0, b.queue.length()-len(b.slots))
	s.Gauge("skerry_builds_queued", "Builds that wait for their turn.", float64(waiting))
}

// Run starts a build if it has not, and waits a moment for its outcome.
func (b *Builder) Run(req *nodepb.RunBuild) *nodepb.Reply { return b.queue.run(req) }

func (b *Builder) newBuild(id string, recipe *buildpb.Recipe) *build {
	j := &build{Builder: b, id: id, recipe: recipe, log: &log{}, outcome: &directorypb.Outcome{}}
	j.ctx, j.cancel = context.WithCancelCause(b.ctx)
	return j
}

func (j *build) runInSlot() {
	err := j.awaitSlot()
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
		j.outcome.Inputs = nil
		j.outcome.NoSuchImage = errors.Is(err, registry.ErrNoImage) && j.recipe.Context != nil
		j.log.note(levelError, "Build failed: %v", err)
		j.failed.Add(1)
	} else {
		j.ready.Add(1)
	}
}

// awaitSlot seldom waits, since the leader starts no more builds than there are slots.
func (j *build) awaitSlot() error {
	select {
	case j.slots <- struct{}{}:
		return nil
	case <-j.ctx.Done():
		return context.Cause(j.ctx)
	}
}
