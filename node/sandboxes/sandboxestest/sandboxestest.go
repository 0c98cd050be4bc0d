// Package sandboxestest gives tests a table of sandboxes whose machines are fakes. It needs no
// root, and is meant for a synctest bubble, whose clock the leases follow.
package sandboxestest

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"skerry.dev/skerry/node/history"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

const (
	// Template is the only one that a Node can start, and CostMB is what a copy of it counts for.
	Template = "base"
	CostMB   = 100
	// FrozenFor is how long a paused sandbox stays in memory.
	FrozenFor = time.Minute
)

// A Node is a table, with the pool, the starter and the kernel around it.
type Node struct {
	*sandboxes.Table
	Histories history.Registry
	// Context is the agent's.
	Context context.Context
	// ShutDownHost begins the host's shutdown.
	ShutDownHost func()
	// Stopping makes the node refuse new copies.
	Stopping atomic.Bool
	// GPUs is how many the host has in service.
	GPUs atomic.Uint32
	// StartTime is how long a start takes that has no instance ready. It is not cut short.
	StartTime time.Duration

	began time.Time

	mu        sync.Mutex
	instances []*Instance
	fenced    map[netip.Addr]lease.Time
}

// NewNode returns one with room for ten copies, which stops when the test ends.
func NewNode(t *testing.T) *Node {
	n := &Node{Context: t.Context(), began: time.Now()}
	hostShutdown, shutDown := context.WithCancel(context.Background())
	n.ShutDownHost = shutDown
	n.Table = sandboxes.New(n.Context, sandboxes.Config{
		Node:         "n1",
		Pool:         emptyPool{},
		Starter:      n,
		Histories:    &n.Histories,
		GPUs:         func() *nodepb.GPUs { return &nodepb.GPUs{Free: n.GPUs.Load()} },
		Fence:        n.fence,
		Clock:        n.Now,
		Accepts:      func(*nodepb.Place) bool { return !n.Stopping.Load() },
		Changed:      func() {},
		HostShutdown: hostShutdown,
		ReserveMB:    CostMB,
		FrozenFor:    FrozenFor,
		Logger:       slog.New(slog.DiscardHandler),
	})
	n.SetCapacity(sandboxes.Capacity{UsableMB: 10 * CostMB}, nil)
	t.Cleanup(n.Close)
	return n
}

// Now is the clock of the node's leases.
func (n *Node) Now() lease.Time { return lease.Time(time.Hour + time.Since(n.began)) }

// Run places a copy, and returns the answer.
func (n *Node) Run(place *nodepb.Place, term uint64) *nodepb.Reply {
	c, refusal := n.Place(place, term)
	if refusal != nil {
		return refusal
	}
	return n.AwaitStart(c)
}

// Start implements sandboxes.Starter.
func (n *Node) Start(_ context.Context, req sandboxes.StartRequest) (sandboxes.Instance, bool, error) {
	if req.Ready != nil {
		return req.Ready, true, nil
	}
	time.Sleep(n.StartTime)
	return n.NewInstance(), false, nil
}

// NewInstance returns one that runs.
func (n *Node) NewInstance() *Instance {
	n.mu.Lock()
	defer n.mu.Unlock()
	in := &Instance{done: make(chan struct{})}
	in.Network.address = netip.AddrFrom4([4]byte{192, 0, 2, byte(len(n.instances))})
	n.instances = append(n.instances, in)
	return in
}

// Instances returns all that have been made, oldest first.
func (n *Node) Instances() []*Instance {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.instances)
}

func (n *Node) fence(remaining map[netip.Addr]time.Duration) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.fenced = map[netip.Addr]lease.Time{}
	for address, d := range remaining {
		n.fenced[address] = n.Now().Add(d)
	}
	return nil
}

// DropsPackets reports whether the kernel would drop what an instance sends now.
func (n *Node) DropsPackets(in *Instance) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	until, isBound := n.fenced[in.Network.address]
	return isBound && n.Now() >= until
}

type emptyPool struct{}

func (emptyPool) Stock() map[string]*nodepb.Stock {
	return map[string]*nodepb.Stock{Template: {CostMb: CostMB}}
}
func (emptyPool) Take(string) sandboxes.Machine { return nil }
func (emptyPool) MemoryMB() int64               { return 0 }
func (emptyPool) SetBudget(int64)               {}
