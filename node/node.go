// Package node is the agent that runs sandboxes on one host. It takes
// placements from its region's leader, reports its capacity, and carries
// gateways' requests to guests.
//
// This package wires the parts together, and hands each command to one of them:
//
//	sandboxes  the table of copies: admission, epochs, leases
//	starter    finds the instance for a new copy, with pool, isolate and archive
//	jobs       runs each slow command once
//	capture    pauses, forks, checkpoints and snapshots
//	transfer   copies snapshots between regions
//	capacity   measures the host
//	proxy      carries calls to guests
//
// Each has its own lock. A report reads them one after another, and only the agent's report
// lock is held across them. The table and the job runner take the forks' lock under their own.
package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"path/filepath"
	"time"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/build/registry"
	"skerry.dev/skerry/node/egress"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/region/telemetry"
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
	timelinesDir   = "timelines"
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
	// RegistryMirrors are asked for images before their registries are.
	RegistryMirrors []registry.Mirror
	// FrozenFor is how long a paused sandbox stays in memory.
	FrozenFor time.Duration
	// ShutDown has the agent only save the sandboxes that it adopts, as for its host's shutdown.
	ShutDown bool

	Logger    *slog.Logger
	Telemetry telemetry.Outputs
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
	snapshots, err := openArchive(ctx, cfg, host)
	if err != nil {
		return err
	}
	defer snapshots.Close()
	port, err := net.Listen("tcp", cfg.Address)
	if err != nil {
		return err
	}
	defer port.Close()
	member, err := gossip.Listen(gossip.Config{
		Credentials: cfg.Credentials, Address: address.Gossip(), Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	defer member.Close()

	// The agent outlives ctx, to finish what is under way.
	a, err := openAgent(context.WithoutCancel(ctx), cfg, host, snapshots)
	if err != nil {
		return err
	}
	defer a.close()
	if err := a.recover(); err != nil {
		return err
	}
	return a.run(ctx, port, member)
}

func openArchive(ctx context.Context, cfg Config, host *instance.Host) (*archive.Archive, error) {
	return archive.Open(ctx, archive.Config{
		Host:      host,
		Location:  cmp.Or(cfg.Store, filepath.Join(cfg.Dir, storeDir)),
		Key:       cfg.StoreKey,
		CacheDir:  filepath.Join(cfg.Dir, cacheDir),
		LayersDir: filepath.Join(cfg.Dir, layersDir),
		CacheMB:   cfg.CacheMB,
		Logger:    cfg.Logger,
		Telemetry: cfg.Telemetry,
	})
}
