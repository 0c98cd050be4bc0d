// Package raftlog is a replicated log: Raft, on bolt, over mutual TLS.
package raftlog

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/transport/portmux"
)

// ErrNotLeader means that this voter does not lead, or stopped leading during
// the call. In the second case an entry may still commit.
var ErrNotLeader = errors.New("not the leader")

const (
	enqueueTimeout = 5 * time.Second
	networkTimeout = 5 * time.Second
	cachedEntries  = 4096
)

// Config describes one voter.
type Config struct {
	Dir string
	// Name is this voter's. Address may be left out if it is among Voters.
	Name, Address string
	// Voters found the group on its first start. Later, only their addresses are read.
	// With none, this one waits for a leader to add it, or for Found.
	Voters []*directorypb.Member
	// Lookup, if set, returns the address of one that is not among Voters, or "".
	Lookup func(name string) string
	// Mux and Protocol are where the other voters connect. TLS says who may.
	Mux      *portmux.Mux
	Protocol string
	TLS      *tls.Config
	// Track, if set, is given each connection.
	Track func(*tls.Conn)
	// OpenTLS is for telling the log's era, also to a voter that has been locked out.
	OpenTLS *tls.Config
	// Superseded, if set, is given ErrSuperseded once the log has to be closed and opened again.
	Superseded func(error)
	// Timeout is how long followers go without a leader before they elect one.
	Timeout time.Duration
	// SnapshotEntries is how many entries the log gains between snapshots.
	// Zero means 8192.
	SnapshotEntries uint64
	// Size, if set, counts the state's records. A large state has its snapshots further apart.
	Size func() int
	// OnHalt, if not nil, is told when the voter meets what it cannot read. It then
	// applies nothing more, and has to be closed.
	OnHalt func(error)
	Logger *slog.Logger
	// Commits, if set, is told how many seconds each entry took.
	Commits prometheus.Observer
}

// A Log is one voter's copy of the log.
type Log struct {
	raft      *raft.Raft
	store     *raftboltdb.BoltStore
	transport *raft.NetworkTransport
	guard     *guard
	rounds    rounds
	self      raft.Server
	addresses *addressBook
	probes    *streams
	commits   prometheus.Observer
	era       *era
	eras      net.Listener
	closed    chan struct{}
}

// Open starts a voter, and restores fsm from its disk.
func Open(cfg Config, fsm raft.FSM) (*Log, error) {
	return open(cfg, fsm, func(disk raft.LogStore) raft.LogStore { return disk })
}

// open lets a test come between Raft and the disk.
func open(cfg Config, fsm raft.FSM, wrapDisk func(raft.LogStore) raft.LogStore) (_ *Log, err error) {
	if founder := directorypb.Find(cfg.Voters, cfg.Name); founder != nil {
		cfg.Address = founder.Address
	} else if len(cfg.Voters) > 0 || cfg.Address == "" {
		return nil, fmt.Errorf("%s is not among the voters", cfg.Name)
	}
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return nil, err
	}
	conf := raftConfig(cfg)

	l := &Log{guard: newGuard(cfg, fsm), commits: cfg.Commits, self: raft.Server{ID: conf.LocalID, Address: raft.ServerAddress(cfg.Address)}}
	if l.era, err = openEra(cfg, cfg.Superseded); err != nil {
		return nil, err
	}
	l.addresses = &addressBook{fixed: append([]*directorypb.Member{{Name: cfg.Name, Address: cfg.Address}}, cfg.Voters...), lookup: cfg.Lookup}
	l.store, err = raftboltdb.New(raftboltdb.Options{
		Path:        filepath.Join(cfg.Dir, "log.db"),
		BoltOptions: &bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
	})
	if err != nil {
		return nil, fmt.Errorf("opening the log in %s (is another process using it?): %w", cfg.Dir, err)
	}
	l.transport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream:                newStreams(cfg, cfg.Protocol, l.era),
		ServerAddressProvider: l.addresses,
		MaxPool:               3,
		Timeout:               networkTimeout,
		Logger:                conf.Logger,
	})
	defer func() {
		if err != nil {
			err = errors.Join(err, l.transport.Close(), l.store.Close())
		}
	}()

	snapshots, err := raft.NewFileSnapshotStoreWithLogger(cfg.Dir, 2, conf.Logger)
	if err != nil {
		return nil, err
	}
	entries, err := raft.NewLogCache(cachedEntries, wrapDisk(gentleStore{l.store}))
	if err != nil {
		return nil, err
	}
	if len(cfg.Voters) > 0 && l.era.mayFound() {
		var founders raft.Configuration
		for _, voter := range cfg.Voters {
			founders.Servers = append(founders.Servers, raft.Server{ID: raft.ServerID(voter.Name), Address: raft.ServerAddress(voter.Address)})
		}
		// Every founder writes the same first entry, so they may start in any order.
		err = raft.BootstrapCluster(conf, entries, l.store, snapshots, l.transport, founders)
		if err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
			return nil, err
		}
	}
	if l.raft, err = raft.NewRaft(conf, l.guard, entries, l.store, snapshots, l.transport); err != nil {
		return nil, cmp.Or(l.guard.err(), fmt.Errorf("starting Raft from %s: %w", cfg.Dir, err))
	}
	l.probes = newStreams(cfg, cfg.Protocol+"/index", l.era)
	go l.answerProbes()
	l.eras = cfg.Mux.Listen(cfg.Protocol+eraSuffix, cfg.OpenTLS)
	go l.era.tell(l.eras)
	l.era.start(l.raft.LastIndex() == 0, l.Peers())
	l.closed = make(chan struct{})
	if cfg.Size != nil {
		go l.spaceSnapshots(cfg.Size)
	}
	return l, nil
}

func raftConfig(cfg Config) *raft.Config {
	conf := raft.DefaultConfig()
	conf.LocalID = raft.ServerID(cfg.Name)
	conf.HeartbeatTimeout, conf.ElectionTimeout, conf.LeaderLeaseTimeout = cfg.Timeout, cfg.Timeout, cfg.Timeout
	// An idle leader sends an empty append this often. Only followers' own reads wait for it.
	conf.CommitTimeout = cfg.Timeout / 2
	conf.MaxAppendEntries = 512
	conf.BatchApplyCh = true
	conf.ShutdownOnRemove = false // it may be added again
	conf.SnapshotInterval = snapshotCheck
	if cfg.SnapshotEntries > 0 {
		conf.SnapshotThreshold, conf.TrailingLogs = cfg.SnapshotEntries, cfg.SnapshotEntries
	}
	conf.Logger = hclog.FromStandardLogger(
		slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelWarn),
		&hclog.LoggerOptions{Name: cfg.Protocol, Level: hclog.Warn, DisableTime: true})
	return conf
}

// Apply commits an entry, and returns what the state machine made of it. If
// that is an error, it is returned as one.
func (l *Log) Apply(entry proto.Message) (any, error) {
	data, err := l.guard.admit(entry)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	future, err := l.rounds.commit(l.raft, data)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotLeader, err)
	}
	if l.commits != nil {
		l.commits.Observe(time.Since(began).Seconds())
	}
	if err, ok := future.Response().(error); ok {
		return nil, err
	}
	return future.Response(), nil
}

// Verify returns nil if a majority still follows this voter, so that a read of
// its state is fresh.
func (l *Log) Verify() error {
	if err := l.raft.VerifyLeader().Error(); err != nil {
		return fmt.Errorf("%w: %w", ErrNotLeader, err)
	}
	return nil
}

// Prove is Verify for what must hold even if this process has been stalled. Verify
// may then count an answer from before the stall; Prove commits an empty entry.
func (l *Log) Prove() error {
	if err := l.raft.Barrier(enqueueTimeout).Error(); err != nil {
		return fmt.Errorf("%w: %w", ErrNotLeader, err)
	}
	return nil
}

// Lead calls lead each time that this voter has become the leader and applied
// all earlier entries. The context ends with the term, and lead must then
// return. Lead itself returns once ctx ends.
func (l *Log) Lead(ctx context.Context, lead func(ctx context.Context, term uint64)) {
	resign := func() {}
	defer func() { resign() }()
	for {
		select {
		case <-ctx.Done():
			return
		// Transitions can be dropped, so even "true" ends the term before it.
		case leading := <-l.raft.LeaderCh():
			resign()
			resign = func() {}
			if !leading {
				continue
			}
			termCtx, cancel := context.WithCancel(ctx)
			done := make(chan struct{})
			resign = func() { cancel(); <-done }
			go func() {
				defer close(done)
				term := l.raft.CurrentTerm()
				if l.era.mayLead() && l.raft.Barrier(0).Error() == nil && l.guard.err() == nil {
					lead(termCtx, term)
				}
			}()
		}
	}
}

// SaveState has the next start begin with the state as it now is. Otherwise that applies
// nothing until a leader has said what is committed.
func (l *Log) SaveState() error { return l.raft.Snapshot().Error() }

// Close stops the voter.
func (l *Log) Close() error {
	l.era.close()
	close(l.closed)
	return errors.Join(l.raft.Shutdown().Error(), l.probes.Close(), l.eras.Close(), l.transport.Close(), l.store.Close())
}
