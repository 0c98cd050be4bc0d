package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/region/transport/bus"
)

const (
	nodeMemoryMB = 1 << 20
	costMB       = 32
)

// These make a report as long as a real one.
var (
	platform = &nodepb.Platform{Runtime: nodepb.GVisor, Version: "v0.0.0-20000101000000-000000000000+1"}
	images   = []string{ids.Random() + ids.Random(), ids.Random() + ids.Random()}
)

// A node has a certificate and a connection to each scheduler. It starts nothing: it
// answers at once, as from a pool that never runs out.
type node struct {
	creds    *identity.Credentials
	commands *bus.Client

	mu                               sync.Mutex
	copies                           map[string]sandboxCopy
	fingerprint, catalogue, sequence uint64
	storeID                          string
	interval                         time.Duration
}

type sandboxCopy struct{ epoch, egressDigest uint64 }

// A publisher is one member of gossip, which publishes the reports of some nodes.
type publisher struct {
	*gossip.Member
	stop context.CancelFunc
}

// addNodes grows the region to total nodes, and returns once all are ready.
func (r *region) addNodes(ctx context.Context, total, perPublisher int) (publishers []publisher, _ error) {
	first := len(r.nodes)
	interval := nodepb.ReportIntervalAmong(total)
	for _, n := range r.nodes {
		n.setInterval(interval)
	}
	r.nodes = append(r.nodes, make([]*node, total-first)...)
	var joins errgroup.Group
	joins.SetLimit(2 * runtime.NumCPU())
	for i := first; i < total && ctx.Err() == nil; i++ {
		joins.Go(func() (err error) {
			if r.nodes[i], err = r.newNode(fmt.Sprint("n", i)); err == nil {
				r.nodes[i].setInterval(interval)
			}
			return err
		})
	}
	if err := joins.Wait(); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for nodes := range slices.Chunk(r.nodes[first:], perPublisher) {
		c, err := r.startPublisher(nodes)
		if err != nil {
			return nil, err
		}
		publishers = append(publishers, c)
	}
	_, err := await(ctx, "every node is ready", func() bool { return r.readyNodes(ctx) == total })
	return publishers, err
}

func (r *region) newNode(name string) (_ *node, err error) {
	n := &node{copies: map[string]sandboxCopy{}}
	dir := filepath.Join(r.dir, name)
	defer os.RemoveAll(dir)
	id := identity.ID{Role: identity.Node, Region: regionName, Name: name}
	if n.creds, err = r.authority.Credentials(id, dir); err != nil {
		return nil, err
	}
	var buses []ports.Address
	for _, v := range r.voters {
		buses = append(buses, v.address.Bus())
	}
	if n.commands, err = bus.Connect(buses, n.creds, n.handle, quiet); err != nil {
		return nil, err
	}
	return n, nil
}

func (r *region) startPublisher(nodes []*node) (publisher, error) {
	seeds := map[string]ports.Address{}
	for _, v := range r.voters {
		seeds[v.name] = v.address.Gossip()
	}
	member, err := gossip.Listen(gossip.Config{
		Credentials: nodes[0].creds,
		Address:     r.newAddress(),
		Seeds:       seeds,
		Logger:      quiet,
	})
	if err != nil {
		return publisher{}, err
	}
	ctx, stop := context.WithCancel(r.ctx)
	r.tasks.Go(func() { member.Run(ctx) })
	r.tasks.Go(func() {
		defer member.Close()
		// Spread over the interval, in a few bursts to spare this host's timers.
		for next := time.Now(); ctx.Err() == nil; {
			for burst := range slices.Chunk(nodes, 25) {
				for _, n := range burst {
					n.mu.Lock()
					report, interval := n.report(), n.interval
					n.mu.Unlock()
					member.Publish(report)
					next = next.Add(interval / time.Duration(len(nodes)))
				}
				time.Sleep(time.Until(next))
			}
		}
	})
	return publisher{member, stop}, nil
}

func (n *node) setInterval(d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.interval = d
	n.commands.SetReportInterval(d)
}

// report is called with mu held.
func (n *node) report() *nodepb.Report {
	n.sequence++
	report := &nodepb.Report{
		Node:             n.creds.Name,
		Address:          "127.0.0.1:7403",
		Platform:         platform,
		Incarnation:      1,
		Sequence:         n.sequence,
		IntervalMs:       uint32(n.interval.Milliseconds()),
		MemoryMb:         nodeMemoryMB,
		FreeMemoryMb:     nodeMemoryMB - int64(len(n.copies))*costMB,
		CpuMillis:        64_000,
		FreeCpuMillis:    32_000,
		ReserveMb:        costMB,
		Sandboxes:        uint32(len(n.copies)),
		Fingerprint:      n.fingerprint,
		CatalogueVersion: n.catalogue,
		StoreId:          n.storeID,
		Versions:         []string{platform.Version},
		Images:           images,
	}
	if n.catalogue > 0 {
		report.Templates = map[string]*nodepb.Stock{
			api.TemplateBase:        {Warm: 64, CostMb: costMB},
			api.TemplateInterpreter: {Warm: 64, CostMb: costMB},
		}
	}
	return report
}

func (n *node) handle(command *nodepb.Command, send func(*nodepb.Reply)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	reply := &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE}
	place, stop, join := command.GetPlace(), command.GetStop(), command.GetJob().GetJoin()
	switch {
	case place != nil:
		n.drop(place.SandboxId)
		n.copies[place.SandboxId] = sandboxCopy{place.Epoch, place.EgressConfig.GetDigest()}
		reply.FromPool = true
		n.fingerprint += nodepb.Fingerprint(place.SandboxId, place.Epoch)
	case stop != nil && n.copies[stop.SandboxId].epoch == stop.Epoch:
		n.drop(stop.SandboxId)
	case join != nil:
		n.storeID = cmp.Or(join.StoreId, join.NewId)
	case command.GetSync() != nil:
		n.catalogue = command.GetSync().CatalogueVersion
		for id, h := range n.copies {
			reply.Copies = append(reply.Copies, &nodepb.Copy{SandboxId: id, Epoch: h.epoch, EgressDigest: h.egressDigest})
		}
	}
	reply.Report = n.report()
	send(reply)
}

func (n *node) drop(id string) {
	if h, ok := n.copies[id]; ok {
		delete(n.copies, id)
		n.fingerprint -= nodepb.Fingerprint(id, h.epoch)
	}
}
