// Package gossip is a region's membership, on memberlist, and carries the
// nodes' capacity reports.
//
// Members learn of each other by gossip. A report then goes straight to the
// schedulers among them, its only readers: passing every report to every member
// would cost the square of the region's size.
package gossip

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
)

const (
	rejoinInterval = 500 * time.Millisecond
	// maxDatagram leaves room for memberlist's own headers in its 1400 bytes.
	maxDatagram = 1200
)

// Config describes one member.
type Config struct {
	Credentials *identity.Credentials
	Address     ports.Address
	// Seeds are the gossip addresses of the region's schedulers, by name, until SetSeeds.
	Seeds map[string]ports.Address
	// OnReport, if set, is called for each report that arrives. It must not block.
	OnReport func(*nodepb.Report)
	Logger   *slog.Logger
}

// A Member is one process in its region's gossip.
type Member struct {
	cfg     Config
	list    *memberlist.Memberlist
	keyring *memberlist.Keyring

	mu         sync.Mutex
	seeds      map[string]ports.Address
	schedulers map[string]*recipient // those thought to be alive
	hosts      map[string]string     // of all such members, by name
}

type recipient struct {
	node    memberlist.Node
	sending sync.Mutex // held while a report is on its way by TCP
}

// Listen opens the member's port. Run then joins it to the others.
func Listen(cfg Config) (*Member, error) {
	ip, err := net.ResolveIPAddr("ip", cfg.Address.Host)
	if err != nil {
		return nil, err
	}
	m := &Member{cfg: cfg, seeds: cfg.Seeds, schedulers: map[string]*recipient{}, hosts: map[string]string{}}
	conf := memberlist.DefaultLANConfig()
	conf.Name = cfg.Credentials.Name
	conf.BindAddr, conf.BindPort = ip.String(), cfg.Address.Port
	conf.AdvertiseAddr, conf.AdvertisePort = ip.String(), cfg.Address.Port
	m.keyring, err = newKeyring(cfg.Credentials)
	if err != nil {
		return nil, fmt.Errorf("starting gossip: %w", err)
	}
	conf.Keyring = m.keyring
	conf.Label = cfg.Credentials.Region
	conf.TCPTimeout = 2 * time.Second
	conf.DeadNodeReclaimTime = time.Second // a member may come back at a new address
	conf.EnableCompression = false         // costs more than it saves on messages this small
	conf.Delegate = delegate{m}
	conf.Events = delegate{m}
	conf.Alive = delegate{m}
	conf.LogOutput = logWriter{cfg.Logger}
	conf.Transport, err = listen(&net.TCPAddr{IP: ip.IP, Zone: ip.Zone, Port: cfg.Address.Port})
	if err != nil {
		return nil, fmt.Errorf("starting gossip: %w", err)
	}
	if m.list, err = memberlist.Create(conf); err != nil {
		_ = conf.Transport.Shutdown()
		return nil, fmt.Errorf("starting gossip: %w", err)
	}
	return m, nil
}

// Run keeps the member joined to every scheduler until ctx ends. memberlist
// alone gives up on a member that has been away for long.
func (m *Member) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { m.followKeys(ctx) })
	type seed struct {
		name    string
		address ports.Address
	}
	following := map[seed]context.CancelFunc{}
	for {
		m.mu.Lock()
		seeds := m.seeds
		m.mu.Unlock()
		for s, stop := range following {
			if seeds[s.name] != s.address {
				stop()
				delete(following, s)
			}
		}
		for name, address := range seeds {
			if s := (seed{name, address}); following[s] == nil && name != m.cfg.Credentials.Name {
				ctx, stop := context.WithCancel(ctx)
				following[s] = stop
				wg.Go(func() { m.stayJoined(ctx, name, address) })
			}
		}
		if !sleep(ctx) {
			return
		}
	}
}

func (m *Member) stayJoined(ctx context.Context, name string, address ports.Address) {
	// Join once in any case: the others remember a restarted member, but it knows none of them.
	joined := false
	for {
		if !joined || !m.knows(name) {
			_, err := m.list.Join([]string{address.String()})
			joined = err == nil
		}
		if !sleep(ctx) {
			return
		}
	}
}

// sleep waits for rejoinInterval, and returns false if ctx ends first.
func sleep(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(rejoinInterval):
		return true
	}
}

// SetSeeds replaces the seeds. The caller must not modify the map afterwards.
func (m *Member) SetSeeds(seeds map[string]ports.Address) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.seeds = seeds
}

// Schedulers returns the main addresses of those that are thought to be alive, by name.
func (m *Member) Schedulers() map[string]ports.Address {
	m.mu.Lock()
	defer m.mu.Unlock()
	found := map[string]ports.Address{}
	for name, r := range m.schedulers {
		found[name] = ports.Address{Host: r.node.Addr.String(), Port: int(r.node.Port)}.FromGossip()
	}
	return found
}

func (m *Member) isLockedOut(role identity.Role, name string) bool {
	return m.cfg.Credentials.Lockout.Has(identity.ID{Role: role, Region: m.cfg.Credentials.Region, Name: name})
}

func (m *Member) knows(scheduler string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.schedulers[scheduler] != nil
}

// Publish sends a report to the schedulers. It does not wait, and may be lost.
func (m *Member) Publish(report *nodepb.Report) {
	data, err := proto.Marshal(report)
	if err != nil {
		m.cfg.Logger.Error("encoding a report", "error", err)
		return
	}
	m.mu.Lock()
	recipients := slices.Collect(maps.Values(m.schedulers))
	m.mu.Unlock()
	for _, r := range recipients {
		if m.isLockedOut(identity.Scheduler, r.node.Name) {
			continue
		}
		if len(data) <= maxDatagram {
			_ = m.list.SendBestEffort(&r.node, data)
		} else if r.sending.TryLock() {
			go func() {
				defer r.sending.Unlock()
				_ = m.list.SendReliable(&r.node, data)
			}()
		}
	}
}

// Hosts returns the addresses of the members that are thought to be alive.
func (m *Member) Hosts() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.hosts))
}

// Size returns how many members are thought to be alive, this one among them.
func (m *Member) Size() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.hosts)
}

// Close stops the member.
func (m *Member) Close() error { return m.list.Shutdown() }

type delegate struct{ m *Member }

func (d delegate) NodeMeta(int) []byte { return []byte(d.m.cfg.Credentials.Role) }

func (d delegate) NotifyMsg(data []byte) {
	if d.m.cfg.OnReport == nil {
		return
	}
	report := &nodepb.Report{}
	if err := proto.Unmarshal(data, report); err != nil {
		return
	}
	if !d.m.isLockedOut(identity.Node, report.Node) {
		d.m.cfg.OnReport(report)
	}
}

func (d delegate) NotifyJoin(node *memberlist.Node) {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	d.m.hosts[node.Name] = node.Addr.String()
	if identity.Role(node.Meta) == identity.Scheduler {
		d.m.schedulers[node.Name] = &recipient{node: *node}
	}
}

// NotifyAlive keeps a removed member from coming back once it has been declared dead.
func (d delegate) NotifyAlive(node *memberlist.Node) error {
	if node.Name != d.m.cfg.Credentials.Name && d.m.isLockedOut(identity.Role(node.Meta), node.Name) {
		return errors.New("it has been removed")
	}
	return nil
}

func (d delegate) NotifyUpdate(node *memberlist.Node) { d.NotifyJoin(node) }

func (d delegate) NotifyLeave(node *memberlist.Node) {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	delete(d.m.schedulers, node.Name)
	delete(d.m.hosts, node.Name)
}

func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}

// logWriter passes on memberlist's warnings, and drops its chatter.
type logWriter struct{ logger *slog.Logger }

func (w logWriter) Write(line []byte) (int, error) {
	for _, level := range []string{"[WARN] ", "[ERR] "} {
		if _, text, ok := strings.Cut(string(line), level); ok {
			w.logger.Warn(strings.TrimSpace(text))
		}
	}
	return len(line), nil
}
