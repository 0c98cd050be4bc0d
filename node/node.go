// Package node is the agent that runs sandboxes on one host. It takes
// placements from its region's leader, reports its capacity, and carries
// gateways' requests to guests.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/pool"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/bus"
	"skerry.dev/skerry/region/gossip"
	"skerry.dev/skerry/region/identity"
	"skerry.dev/skerry/region/ports"
	"skerry.dev/skerry/region/quietio"
	"skerry.dev/skerry/region/stored"
)

// DefaultReserveMB is the least that a sandbox counts for.
const DefaultReserveMB = 32

const catalogueFile = "catalogue"

// Config describes one node.
type Config struct {
	// Credentials give the node its name and region.
	Credentials *identity.Credentials
	Dir         string
	// Address is where the node listens, and where gateways reach it.
	Address    string
	Schedulers []*directorypb.Member

	Kit instance.Kit

	// MemoryMB, if not zero, is used in place of the host's memory.
	MemoryMB int64
	// ReserveMB is DefaultReserveMB if zero. No sandbox reserves more than its limit.
	ReserveMB int64
	Logger    *slog.Logger
}

type agent struct {
	cfg         Config
	ctx         context.Context
	host        *instance.Host
	pool        *pool.Pool
	platform    *nodepb.Platform
	incarnation uint64
	changed     chan struct{}  // asks for a report ahead of the next heartbeat
	work        sync.WaitGroup // one for each sandbox or job; added to only under mu while !closed

	catalogueMu sync.Mutex // orders changes of the catalogue

	mu          sync.Mutex
	closed      bool
	sandboxes   map[string]*sandbox
	snapshots   map[string]*instance.Snapshot // of users' sandboxes
	captures    map[string]*capture           // by snapshot ID
	ended       *simplelru.LRU[string, ending]
	starting    uint32
	fingerprint uint64
	usedMB      int64 // the sum of the sandboxes' countedMB
	capacity    capacity
	catalogue   uint64 // its version
	sequence    uint64 // of the last report
}

// Run serves until ctx ends. Sandboxes keep running after that, and the next
// Run in the same directory adopts them.
func Run(ctx context.Context, cfg Config) error {
	cfg.ReserveMB = cmp.Or(cfg.ReserveMB, DefaultReserveMB)
	if cfg.MemoryMB < 0 || cfg.ReserveMB < 0 {
		return errors.New("a node's memory and reservation cannot be negative")
	}
	address, err := ports.Parse(cfg.Address)
	if err != nil {
		return err
	}
	buses, seeds, err := schedulerAddresses(cfg.Schedulers)
	if err != nil {
		return err
	}
	host, err := instance.Open(instance.Config{Kit: cfg.Kit, Dir: cfg.Dir, Logger: cfg.Logger})
	if err != nil {
		return err
	}
	defer host.Close()
	port, err := net.Listen("tcp", cfg.Address)
	if err != nil {
		return err
	}
	defer port.Close()
	member, err := gossip.Listen(gossip.Config{Credentials: cfg.Credentials, Address: address.Gossip(), Seeds: seeds, Logger: cfg.Logger})
	if err != nil {
		return err
	}
	defer member.Close()

	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a := newAgent(ctx, cfg, host)
	defer func() { cancel(); a.close() }()
	meter, err := a.recover()
	if err != nil {
		return err
	}
	commands, err := bus.Connect(buses, cfg.Credentials, a.handle, cfg.Logger)
	if err != nil {
		return err
	}
	defer commands.Close()
	tasks.Go(func() { member.Run(ctx) })
	tasks.Go(func() { a.pool.Run(ctx) })
	tasks.Go(func() { a.measure(meter) })
	tasks.Go(func() { a.publish(member) })

	server := identity.Server(a)
	server.TLSConfig = cfg.Credentials.TLS(identity.ID{Role: identity.Gateway})
	context.AfterFunc(ctx, func() { server.Close() })
	cfg.Logger.Info("node is listening", "address", cfg.Address, "runtime", a.platform.Describe())
	if err := server.ServeTLS(quietio.Listener(port), "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func schedulerAddresses(schedulers []*directorypb.Member) (buses []ports.Address, seeds map[string]ports.Address, err error) {
	if len(schedulers) == 0 {
		return nil, nil, errors.New("no schedulers are configured")
	}
	seeds = map[string]ports.Address{}
	for _, member := range schedulers {
		address, err := ports.Parse(member.Address)
		if err != nil {
			return nil, nil, fmt.Errorf("scheduler %s: %w", member.Name, err)
		}
		buses, seeds[member.Name] = append(buses, address.Bus()), address.Gossip()
	}
	return buses, seeds, nil
}

func newAgent(ctx context.Context, cfg Config, host *instance.Host) *agent {
	a := &agent{
		cfg: cfg, ctx: ctx, host: host, incarnation: uint64(time.Now().UnixNano()),
		changed: make(chan struct{}, 1), sandboxes: map[string]*sandbox{},
		platform: host.Platform(), snapshots: map[string]*instance.Snapshot{}, captures: map[string]*capture{},
	}
	a.ended, _ = simplelru.NewLRU[string, ending](maxEndings, nil) // fails only for a size below one
	a.pool = pool.New(pool.Config{Host: host, ReserveMB: cfg.ReserveMB, Changed: a.reportSoon, Logger: cfg.Logger})
	return a
}

// recover picks up where an earlier agent left off.
func (a *agent) recover() (*meter, error) {
	survivors, saved, err := a.host.Recover()
	if err != nil {
		return nil, err
	}
	for id, snapshot := range saved {
		a.addSnapshot(id, snapshot)
	}
	for _, survivor := range survivors {
		a.adopt(survivor)
	}
	catalogue := &nodepb.Catalogue{}
	if err := stored.Read(filepath.Join(a.cfg.Dir, catalogueFile), catalogue, nodepb.Format); err == nil {
		a.useCatalogue(catalogue.Sync)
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
}
