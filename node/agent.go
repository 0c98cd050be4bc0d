package node

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/build"
	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/capacity"
	"skerry.dev/skerry/node/capture"
	"skerry.dev/skerry/node/history"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/isolate"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/node/jobs"
	"skerry.dev/skerry/node/mounts"
	"skerry.dev/skerry/node/pool"
	"skerry.dev/skerry/node/pressure"
	"skerry.dev/skerry/node/proxy"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/node/starter"
	"skerry.dev/skerry/node/timeline"
	"skerry.dev/skerry/node/transfer"
	"skerry.dev/skerry/node/volume"
	"skerry.dev/skerry/node/webhook"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/fault"
	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/region/transport/bus"
)

// forkKept is how long a fork's snapshot is kept if no Drop comes.
const forkKept = 2 * jobs.Timeout

// gpuWait is how long a slow driver may delay the agent's start. Its GPUs then come into service later.
const gpuWait = 10 * time.Second

// An agent is the parts of a running node.
type agent struct {
	cfg    Config
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup // the loops that run until ctx ends

	host     *instance.Host
	archive  *archive.Archive
	pool     *pool.Pool
	workers  *workers.Pool
	isolates *isolate.Host
	builder  *build.Builder
	volumes  *mounts.Homes

	table     *sandboxes.Table
	histories history.Registry
	starter   *starter.Starter
	jobs      *jobs.Runner
	capturer  *capture.Capturer
	forks     *capture.Forks
	timelines *timeline.Keeper
	transfer  *transfer.Service
	monitor   *capacity.Monitor
	proxy     *proxy.Proxy
	webhooks  *webhook.Poster

	catalogue  *catalogue
	membership *membership
	watermark  *watermark
	reports    *reports
	shutdown   *shutdown
	fault      fault.Switch
	pruned     sync.Once   // of what an upgrade has left
	stopping   atomic.Bool // it takes on no more work
}

// openAgent opens what the agent keeps on the disk, and connects its parts. Call recover next.
func openAgent(ctx context.Context, cfg Config, host *instance.Host, snapshots *archive.Archive) (_ *agent, err error) {
	a := &agent{cfg: cfg, host: host, archive: snapshots, reports: newReports(host.Platform()), shutdown: newShutdown()}
	a.pool = pool.New(pool.Config{Host: host, ReserveMB: cfg.ReserveMB, Changed: a.reportSoon, Logger: cfg.Logger})
	a.catalogue = &catalogue{
		path: filepath.Join(cfg.Dir, catalogueFile), creds: cfg.Credentials, pool: a.pool, logger: cfg.Logger,
	}
	if a.watermark, err = openWatermark(cfg.Dir); err != nil {
		return nil, err
	}
	a.membership = &membership{
		path: filepath.Join(cfg.Dir, membershipFile), archive: snapshots, watermark: a.watermark, logger: cfg.Logger,
	}
	if err := a.membership.recall(ctx); err != nil {
		return nil, err
	}
	if err := a.openIsolates(); err != nil {
		return nil, err
	}
	// The volumes need to know which store the node has joined, if any.
	home, err := volume.OpenHome(filepath.Join(cfg.Dir, volumesDir), snapshots.Store, cfg.Logger)
	if err != nil {
		return nil, err
	}
	a.volumes = mounts.NewHomes(home, cfg.Credentials)
	a.builder, err = build.Open(build.Config{
		Host:    host,
		Archive: snapshots,
		Pool:    a.pool,
		Dir:     filepath.Join(cfg.Dir, buildsDir),
		CacheMB: cfg.CacheMB,
		Mirrors: cfg.RegistryMirrors,
		Logger:  cfg.Logger,
	})
	if err != nil {
		a.volumes.Close()
		return nil, err
	}
	a.ctx, a.cancel = context.WithCancel(ctx)
	a.wire()
	return a, nil
}

// openIsolates starts no worker. The first isolate does.
func (a *agent) openIsolates() error {
	dir, err := a.host.IsolatesDir()
	if err != nil {
		return err
	}
	a.workers = workers.New(workers.Config{
		Machines: workers.Starter[*instance.Worker](a.host.StartWorker),
		IsShort:  func() bool { return a.monitor.Last().IsShort },
		Logger:   a.cfg.Logger,
	})
	a.isolates = isolate.NewHost(isolate.Config{
		Dir:     dir,
		Images:  a.host.Kept(),
		Workers: a.workers,
		Egress:  func(dir string) isolate.Egress { return a.host.AddresslessEgress(dir) },
		Logger:  a.cfg.Logger,
	})
	return nil
}

// wire makes the parts that have nothing on the disk.
func (a *agent) wire() {
	name, logger := a.cfg.Credentials.Name, a.cfg.Logger
	planner := &pressure.Planner[sandboxes.ID]{}
	brake := pressure.NewBrake(logger)

	a.forks = capture.NewForks(a.archive, forkKept)
	a.starter = &starter.Starter{
		Host:     a.host,
		Pool:     a.pool,
		Isolates: a.isolates,
		Archive:  a.archive,
		Memory:   a.host.Memory(),
		Want:     planner.Want,
		IsFork:   a.forks.Has,
		Timeout:  jobs.Timeout,
		Logger:   logger,
	}
	a.timelines = timeline.New(a.ctx, timeline.Config{
		Node:      name,
		Dir:       filepath.Join(a.cfg.Dir, timelinesDir),
		Steps:     a.archive.Store.Timelines(),
		Snapshots: a.archive,
		Capture: func(ctx context.Context, c *sandboxes.Copy, id string) (*cache.Pinned, error) {
			return a.capturer.CaptureStep(ctx, c, id)
		},
		Record: func(c *sandboxes.Copy) { a.proxy.Record(c) },
		Find:   func(id sandboxes.ID) *sandboxes.Copy { return a.table.Find(id) },
		Logger: logger,
	})
	a.table = sandboxes.New(a.ctx, sandboxes.Config{
		Node:         name,
		Pool:         starter.WarmPool{Pool: a.pool},
		Starter:      a.starter,
		Histories:    &a.histories,
		OpenTimeline: a.timelines.Open,
		Volumes:      a.volumes,
		GPUs:         a.host.GPUs.Status,
		Fence:        a.host.Fence,
		Clock:        lease.Now,
		Accepts:      a.acceptsPlace,
		Changed:      a.reportSoon,
		HostShutdown: a.shutdown.begun,
		ReserveMB:    a.cfg.ReserveMB,
		FrozenFor:    a.cfg.FrozenFor,
		Logger:       logger,
	})
	a.capturer = capture.New(a.ctx, capture.Config{
		Node: name, Table: a.table, Archive: a.archive, Forks: a.forks, Planner: planner, Logger: logger,
	})
	a.monitor = capacity.New(capacity.Config{
		Host:         a.host,
		Table:        a.table,
		Pool:         a.pool,
		Planner:      planner,
		Brake:        brake,
		MemoryMB:     a.cfg.MemoryMB,
		PoolGrowthMB: a.cfg.PoolGrowthMB,
		Changed:      a.reportSoon,
		Logger:       logger,
	})
	a.webhooks = webhook.NewPoster(a.host.Egress())
	a.jobs = jobs.New(a.ctx, jobs.Config{Do: a.doJob, Accepts: a.acceptsJob})
	a.transfer = transfer.New(a.archive, a.cfg.Credentials, jobs.Timeout, logger)
	a.proxy = proxy.New(a.ctx, a.table, brake, &a.histories)
}

// recover picks up where an earlier agent left off.
func (a *agent) recover() error {
	survivors, err := a.host.Recover()
	if err != nil {
		return err
	}
	for _, survivor := range survivors {
		a.table.Adopt(a.starter.Survivor(survivor))
	}
	isolates, err := a.isolates.Recover()
	if err != nil {
		return err
	}
	for _, survivor := range isolates {
		a.table.Adopt(starter.IsolateSurvivor(survivor))
	}
	if err := a.timelines.RemoveStale(a.table.All()); err != nil {
		return err
	}
	if err := a.catalogue.recall(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(a.ctx, gpuWait)
	defer cancel()
	a.host.GPUs.Survey(ctx)
	return a.monitor.Start(a.ctx)
}

// run connects the agent to its region, and serves until a moment after stop ends.
func (a *agent) run(stop context.Context, port net.Listener, member *gossip.Member) error {
	creds, logger := a.cfg.Credentials, a.cfg.Logger
	peers := &controlPlane{
		creds:      creds,
		configured: a.cfg.Schedulers,
		catalogue:  a.catalogue,
		member:     member,
		egress:     a.host.Egress(),
		logger:     logger,
	}
	peers.update(a.ctx)
	keyClient, err := peers.openKeys()
	if err != nil {
		return err
	}
	a.host.Egress().Serve()
	a.cfg.Telemetry.OnScrape(a.measure)
	requests := telemetry.NewRequests(a.cfg.Telemetry, logger)
	commands, err := bus.Connect(peers.findSchedulers(), creds, observeCommands(requests, a.handle), logger)
	if err != nil {
		return err
	}
	a.tasks.Go(func() { peers.followSchedulers(a.ctx, commands) })
	a.tasks.Go(func() { peers.follow(a.ctx) })
	a.tasks.Go(func() { a.watermark.run(a.ctx, logger) })
	a.tasks.Go(func() { keyClient.Run(a.ctx) })
	a.tasks.Go(func() { member.Run(a.ctx) })
	a.tasks.Go(func() { a.pool.Run(a.ctx) })
	a.tasks.Go(func() { a.monitor.Run(a.ctx) })
	a.tasks.Go(func() { a.histories.Run(a.ctx) })
	a.tasks.Go(func() { a.host.GPUs.Run(a.ctx) })
	a.tasks.Go(func() { a.publishReports(member) })

	routes := a.builder.Route(a.volumes.Route(http.HandlerFunc(a.serveCall)))
	server := creds.Server(observeCalls(requests, a.fault.Guard(routes)))
	callers := creds.TLS(identity.ID{Role: identity.Gateway}, identity.ID{Role: identity.Node})
	logger.Info("node is listening", "address", a.cfg.Address, "runtime", a.reports.platform.Describe())
	return a.serve(stop, server, tls.NewListener(port, callers), member)
}

// serveCall lets only gateways reach sandboxes. Other nodes come for snapshots.
func (a *agent) serveCall(w http.ResponseWriter, r *http.Request) {
	peer, err := identity.Peer(r.TLS)
	if err != nil || peer.Role != identity.Gateway {
		a.transfer.Serve(w, r, peer)
		return
	}
	if r.URL.Path == nodepb.TimelinePath && r.Header.Get(nodepb.HeaderSandbox) == "" { // so it is for no guest
		a.timelines.ServeHTTP(w, r)
		return
	}
	a.proxy.ServeHTTP(w, r)
}

// close ends all work, and leaves the sandboxes running for the next agent.
func (a *agent) close() {
	a.builder.Close()
	a.cancel()
	a.jobs.Close()
	a.timelines.Close()
	a.table.Close()
	a.workers.Close()
	a.isolates.Close()
	a.transfer.Close()
	a.volumes.Close()
	a.forks.Close()
	a.tasks.Wait()
}

// sleep waits for d, and reports whether ctx has lasted that long.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
