// Package raftlog is a replicated log: Raft, on bolt, over mutual TLS.
package raftlog

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/prometheus/client_golang/prometheus"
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
	// Name is this voter's name. Address may be left out if it is among Voters.
	Name, Address string
	// Voters found the group on its first start. Later, only their addresses are read.
	// With none, this one waits for a leader to add it, or for Found.
	Voters []*directorypb.Member
	// Lookup, if set, returns the address of a voter that is not among Voters, or "".
	Lookup func(name string) string
	// Mux and Protocol are where the other voters connect. TLS says who may.
	Mux      *portmux.Mux
	Protocol string
	TLS      *tls.Config
	// Track, if set, is given each connection.
	Track func(*tls.Conn)
	// OpenTLS is for giving the log's incarnation, also to a voter that has been locked out.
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

	// Storage, if not nil, replaces the log and the snapshots in Dir. The voter does not close it.
	Storage *Storage
	// Transport, if not nil, replaces the connections through Mux. All its voters are of one incarnation.
	Transport Transport
}

// A Log is one voter's copy of the log.
type Log struct {
	raft        *raft.Raft
	storage     *Storage
	transport   Transport
	guard       *guard
	rounds      rounds
	self        raft.Server
	addresses   *addressBook
	commits     prometheus.Observer
	incarnation *incarnation
	closed      chan struct{}
}

// Open starts a voter, and restores fsm from its disk.
func Open(cfg Config, fsm raft.FSM) (_ *Log, err error) {
	if founder := directorypb.Find(cfg.Voters, cfg.Name); founder != nil {
		cfg.Address = founder.Address
	} else if len(cfg.Voters) > 0 || cfg.Address == "" {
		return nil, fmt.Errorf("%s is not among the voters", cfg.Name)
	}
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return nil, err
	}
	conf := raftConfig(cfg)
	self := &directorypb.Member{Name: cfg.Name, Address: cfg.Address}
	l := &Log{
		transport: cfg.Transport,
		guard:     newGuard(cfg, fsm),
		self:      serverOf(self),
		addresses: &addressBook{fixed: append([]*directorypb.Member{self}, cfg.Voters...), lookup: cfg.Lookup},
		commits:   cfg.Commits,
		closed:    make(chan struct{}),
	}
	if l.incarnation, err = openIncarnation(cfg, cfg.Superseded); err != nil {
		return nil, err
	}
	if l.storage, err = openStorage(cfg, conf.Logger); err != nil {
		return nil, err
	}
	if cfg.Transport == nil {
		l.transport = newTLSTransport(cfg, l.incarnation, l.addresses, conf.Logger)
	}
	if err := l.startRaft(cfg, conf); err != nil {
		return nil, errors.Join(err, l.transport.Close(), l.storage.close())
	}
	l.transport.Serve(l.raft.LastIndex)
	var toAsk []Peer
	if cfg.Transport == nil {
		toAsk = l.Peers()
	}
	l.incarnation.start(l.raft.LastIndex() == 0, toAsk)
	if cfg.Size != nil {
		go l.spaceSnapshots(cfg.Size)
	}
	return l, nil
}

// startRaft founds the group first, if this is a founder's first start.
func (l *Log) startRaft(cfg Config, conf *raft.Config) error {
	entries, err := raft.NewLogCache(cachedEntries, l.storage.Entries)
	if err != nil {
		return err
	}
	if len(cfg.Voters) > 0 && l.incarnation.mayFound() {
		var founders raft.Configuration
		for _, voter := range cfg.Voters {
			founders.Servers = append(founders.Servers, serverOf(voter))
		}
		// Every founder writes the same first entry, so they may start in any order.
		err = raft.BootstrapCluster(conf, entries, l.storage.Votes, l.storage.Snapshots, l.transport, founders)
		if err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
			return err
		}
	}
	l.raft, err = raft.NewRaft(conf, l.guard, entries, l.storage.Votes, l.storage.Snapshots, l.transport)
	if err != nil {
		return cmp.Or(l.guard.err(), fmt.Errorf("starting Raft from %s: %w", cfg.Dir, err))
	}
	return nil
}

func serverOf(m *directorypb.Member) raft.Server {
	return raft.Server{ID: raft.ServerID(m.Name), Address: raft.ServerAddress(m.Address)}
}

func raftConfig(cfg Config) *raft.Config {
	conf := raft.DefaultConfig()
	conf.LocalID = raft.ServerID(cfg.Name)
	conf.HeartbeatTimeout = cfg.Timeout
	conf.ElectionTimeout = cfg.Timeout
	conf.LeaderLeaseTimeout = cfg.Timeout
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
				if l.incarnation.mayLead() && l.raft.Barrier(0).Error() == nil && l.guard.err() == nil {
					lead(termCtx, term)
				}
			}()
		}
	}
}

// SaveState takes a snapshot, so that the next start begins with the present state. Without one,
// a voter applies no entries until a leader has said which are committed.
func (l *Log) SaveState() error { return l.raft.Snapshot().Error() }

// Close stops the voter.
func (l *Log) Close() error {
	l.incarnation.close()
	close(l.closed)
	return errors.Join(l.raft.Shutdown().Error(), l.transport.Close(), l.storage.close())
}
