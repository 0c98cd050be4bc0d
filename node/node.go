// Package node is the agent that runs sandboxes on one host. It takes
// placements from its region's leader, reports its capacity, and carries
// gateways' requests to guests.
package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/build"
	"skerry.dev/skerry/node/egress"
	"skerry.dev/skerry/node/history"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/mounts"
	"skerry.dev/skerry/node/pool"
	"skerry.dev/skerry/node/pressure"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/fault"
	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/region/transport/bulk"
	"skerry.dev/skerry/region/transport/bus"
)

// Defaults of a Config.
const (
	DefaultReserveMB = 32
	DefaultCacheMB   = 10 << 10
	DefaultFrozenFor = 5 * time.Minute
)

// Names in a node's directory, beside its host's.
const (
	catalogueFile  = "catalogue"
	membershipFile = "membership"
	cacheDir       = "cache"
	layersDir      = "layers"
	storeDir       = "store"
	buildsDir      = "builds"
	volumesDir     = "volumes"
)

// Config describes one node.
type Config struct {
	// Credentials give the node its name and region.
	Credentials *identity.Credentials
	Dir         string
	// Address is where the node listens, and where gateways reach it.
	Address string
	// Schedulers are those of the region that it knows of at its start.
	Schedulers []*directorypb.Member

	Kit instance.Kit
	// Egress needs no Credentials of its own.
	Egress egress.Config

	// MemoryMB, if not zero, is used in place of the host's memory.
	MemoryMB int64
	// ReserveMB is DefaultReserveMB if zero. No sandbox reserves more than its limit.
	ReserveMB int64
	// PoolGrowthMB lets pools follow demand, by that much memory in all. If nil, it is pool.DefaultGrowthMB.
	PoolGrowthMB *int64

	// Store is the region's: a directory or an s3:// URL. If empty, it is in Dir.
	Store string
	// StoreKey, if not empty, encrypts it.
	StoreKey []byte
	// CacheMB bounds the snapshots that are kept on this node's disk as well.
	CacheMB int64
	// FrozenFor is how long a paused sandbox stays in memory.
	FrozenFor time.Duration
	// ShutDown has the agent only save the sandboxes that it adopts, as for its host's shutdown.
	ShutDown bool

	Logger    *slog.Logger
	Telemetry telemetry.Outputs
}

type agent struct {
	cfg         Config
	ctx         context.Context
	host        *instance.Host
	pool        *pool.Pool
	archive     *archive.Archive
	builder     *build.Builder
	volumes     *mounts.Homes
	platform    *nodepb.Platform
	incarnation uint64
	changed     chan struct{}  // asks for a report ahead of the next heartbeat
	work        sync.WaitGroup // one for each sandbox or job; added to only under mu while !closed

	catalogueMu sync.Mutex                // orders changes of the catalogue
	pruned      sync.Once                 // of what an upgrade has left
	storing     chan struct{}             // a token for each snapshot on its way to the store
	receiving   chan struct{}             // the same, from other regions
	fenceMu     sync.Mutex                // orders what the kernel is told of leases
	offers      *lru.Cache[string, offer] // by ticket
	peers       *lru.Cache[identity.ID, *http.Transport]
	fault       fault.Switch
	histories   history.PoolKey
	watermark   *watermark
	shutdown    *shutdown
	brake       *pressure.Brake
	planner     pressure.Planner[copyID]

	reportInterval atomic.Uint32 // in milliseconds

	mu                    sync.Mutex
	closed, stopping      bool
	sandboxes             map[copyID]*sandbox
	frozen                map[copyID]*frozen
	jobs                  map[string]*job
	forks                 map[string]func() // lets go of a fork's capture, by its ID
	ended                 *simplelru.LRU[copyID, ending]
	endedLogs             *simplelru.LRU[copyID, *networkpb.Log]
	schedulerHosts        []string              // of every region
	schedulers            []*directorypb.Member // of its own, as the leader last said
	starting              uint32
	fingerprint           uint64
	usedMB                int64 // the sum of the sandboxes' countedMB
	frozenMB              int64 // the sum of their memoryMB
	capacity              capacity
	catalogue             uint64 // its version
	sequence              uint64 // of the last report
	storeID, storeProblem string
}

// Run serves until ctx ends. Sandboxes keep running after that, and the next
// Run in the same directory adopts them.
func Run(ctx context.Context, cfg Config) error {
	cfg.ReserveMB = cmp.Or(cfg.ReserveMB, DefaultReserveMB)
	if cfg.MemoryMB < 0 || cfg.ReserveMB < 0 || cfg.CacheMB < 0 || cfg.FrozenFor < 0 {
		return errors.New("a node's memory, reservation, cache and time frozen cannot be negative")
	}
	address, err := ports.Parse(cfg.Address)
	if err != nil {
		return err
	}
	if err := checkSchedulers(cfg.Schedulers); err != nil {
		return err
	}
	cfg.Egress.Credentials = cfg.Credentials
	host, err := instance.Open(instance.Config{Kit: cfg.Kit, Dir: cfg.Dir, Egress: cfg.Egress, Logger: cfg.Logger})
	if err != nil {
		return err
	}
	defer host.Close()
	archive, err := archive.Open(ctx, archive.Config{
		Host: host, Location: cmp.Or(cfg.Store, filepath.Join(cfg.Dir, storeDir)), Key: cfg.StoreKey,
		CacheDir: filepath.Join(cfg.Dir, cacheDir), LayersDir: filepath.Join(cfg.Dir, layersDir),
		CacheMB: cfg.CacheMB, Logger: cfg.Logger, Telemetry: cfg.Telemetry,
	})
	if err != nil {
		return err
	}
	defer archive.Close()
	port, err := net.Listen("tcp", cfg.Address)
	if err != nil {
		return err
	}
	defer port.Close()
	member, err := gossip.Listen(gossip.Config{Credentials: cfg.Credentials, Address: address.Gossip(), Logger: cfg.Logger})
	if err != nil {
		return err
	}
	defer member.Close()

	var tasks sync.WaitGroup
	defer tasks.Wait()
	stop := ctx // the agent outlives it, to finish what is under way
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	defer cancel()
	a := newAgent(ctx, cfg, host, archive)
	defer func() { cancel(); a.close() }()
	a.builder, err = build.Open(build.Config{
		Host: host, Archive: archive, Pool: a.pool, Dir: filepath.Join(cfg.Dir, buildsDir), CacheMB: cfg.CacheMB, Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	defer a.builder.Close()
	if a.watermark, err = openWatermark(cfg.Dir); err != nil {
		return err
	}
	meter, err := a.recover()
	if err != nil {
		return err
	}
	peers := &controlPlane{agent: a, member: member}
	peers.update()
	keys, err := peers.openKeys()
	if err != nil {
		return err
	}
	host.Egress().Serve()
	cfg.Telemetry.OnScrape(a.giveMetrics)
	requests := telemetry.NewRequests(cfg.Telemetry, cfg.Logger)
	if peers.commands, err = bus.Connect(peers.findSchedulers(), cfg.Credentials, observeCommands(requests, a.handle), cfg.Logger); err != nil {
		return err
	}
	tasks.Go(peers.followSchedulers)
	tasks.Go(a.keepWatermark)
	tasks.Go(func() { keys.Run(ctx) })
	tasks.Go(func() { member.Run(ctx) })
	tasks.Go(func() { a.pool.Run(ctx) })
	tasks.Go(peers.follow)
	tasks.Go(func() { a.measure(meter) })
	tasks.Go(func() { a.publish(member) })

	server := cfg.Credentials.Server(observeCalls(requests, a.fault.Guard(a.builder.Route(a.volumes.Route(a)))))
	calls := bulk.Listener(port, cfg.Credentials.TLS(identity.ID{Role: identity.Gateway}, identity.ID{Role: identity.Node}))
	cfg.Logger.Info("node is listening", "address", cfg.Address, "runtime", a.platform.Describe())
	return a.serve(stop, server, calls, member)
}

func newAgent(ctx context.Context, cfg Config, host *instance.Host, archive *archive.Archive) *agent {
	a := &agent{
		cfg: cfg, ctx: ctx, host: host, archive: archive, platform: host.Platform(), incarnation: uint64(time.Now().UnixNano()),
		shutdown: newShutdown(),
		changed:  make(chan struct{}, 1), storing: make(chan struct{}, 2*runtime.NumCPU()+2), receiving: make(chan struct{}, 4*runtime.NumCPU()+4),
		sandboxes: map[copyID]*sandbox{}, frozen: map[copyID]*frozen{}, jobs: map[string]*job{}, forks: map[string]func(){},
	}
	a.ended, _ = simplelru.NewLRU[copyID, ending](maxEndings, nil) // fails only for a size below one
	a.endedLogs, _ = simplelru.NewLRU[copyID, *networkpb.Log](maxEndedLogs, nil)
	a.brake = pressure.NewBrake(cfg.Logger)
	a.offers, _ = lru.New[string, offer](maxOffers)
	a.peers, _ = lru.NewWithEvict(maxPeers, func(_ identity.ID, t *http.Transport) { t.CloseIdleConnections() })
	a.pool = pool.New(pool.Config{Host: host, ReserveMB: cfg.ReserveMB, Changed: a.reportSoon, Logger: cfg.Logger})
	return a
}

// recover picks up where an earlier agent left off.
func (a *agent) recover() (*meter, error) {
	if err := a.recallMembership(); err != nil {
		return nil, err
	}
	if err := a.openVolumes(); err != nil {
		return nil, err
	}
	survivors, err := a.host.Recover()
	if err != nil {
		return nil, err
	}
	for _, survivor := range survivors {
		a.adopt(survivor)
	}
	catalogue := &nodepb.Catalogue{}
	if err := stored.Read(filepath.Join(a.cfg.Dir, catalogueFile), catalogue, nodepb.Format); err == nil {
		a.useCatalogue(catalogue.Sync)
	} else if errors.Is(err, stored.ErrLater) {
		return nil, err
	} else if !errors.Is(err, os.ErrNotExist) {
		a.cfg.Logger.Warn("waiting for a scheduler to send the templates", "error", err)
	}
	meter := &meter{memoryMB: a.cfg.MemoryMB, host: a.host}
	return meter, a.sample(meter)
}

// close waits for work on sandboxes to end, once the agent's context has.
func (a *agent) close() {
	a.mu.Lock()
	a.closed = true
	a.mu.Unlock()
	a.work.Wait()
	a.peers.Purge()
	a.volumes.Close()

	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.sandboxes {
		if s.instance != nil {
			s.instance.Outlet().Shut()
			a.keepLog(s)
			s.instance.Detach()
		}
	}
	for id := range a.frozen {
		a.evict(id)
	}
	for _, release := range a.forks {
		release()
	}
}
