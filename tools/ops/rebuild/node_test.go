package rebuild

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/region/transport/bus"
)

// A node speaks real NATS and gossip, and checks terms, versions and leases as a real one
// does. Its sandboxes and its store are only lists.
type node struct {
	name string

	mu                  sync.Mutex
	copies              map[copyID]*running
	stored              map[string]bool
	storeID             string
	catalogue, sequence uint64
}

type copyID struct {
	sandbox string
	epoch   uint64
}

type running struct {
	term, egressDigest uint64
	leased             lease.Time
}

func (w *world) addNode(schedulers ...*host) *node {
	region := schedulers[0].Region
	n := &node{name: region + "-node", copies: map[copyID]*running{}, stored: map[string]bool{}}
	creds := w.issue(identity.ID{Role: identity.Node, Region: region, Name: n.name})
	seeds := map[string]ports.Address{}
	var buses []ports.Address
	for _, h := range schedulers {
		seeds[h.Name] = h.address.Gossip()
		buses = append(buses, h.address.Bus())
	}
	address := identitytest.Address(w)
	member, err := gossip.Listen(gossip.Config{Credentials: creds, Address: address, Seeds: seeds, Logger: quiet})
	w.check(err)
	w.Cleanup(func() { member.Close() })
	commands, err := bus.Connect(buses, creds, n.handle, quiet)
	w.check(err)
	w.Cleanup(commands.Close)
	w.background(member.Run)
	w.background(func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(nodepb.ReportInterval / 2) {
			n.change(func() { member.Publish(n.report()) })
		}
	})
	return n
}

func (n *node) change(fn func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	fn()
}

// find returns how many copies of a sandbox it has, and whether one has a lease.
func (n *node) find(sandbox string) (copies int, leased bool) {
	n.change(func() {
		for id, c := range n.copies {
			if id.sandbox == sandbox {
				copies++
				leased = leased || lease.Now() < c.leased
			}
		}
	})
	return copies, leased
}

func (n *node) runs(sandbox string) bool {
	copies, _ := n.find(sandbox)
	return copies > 0
}

func (n *node) acts(sandbox string) bool {
	_, leased := n.find(sandbox)
	return leased
}

func (n *node) stores(id string) (ok bool) {
	n.change(func() { ok = n.stored[id] })
	return ok
}

func (n *node) report() *nodepb.Report {
	n.sequence++
	report := &nodepb.Report{
		Node: n.name, StoreId: n.storeID, Sequence: n.sequence, CatalogueVersion: n.catalogue,
		MemoryMb: 1000, FreeMemoryMb: 1000,
	}
	report.HasLabels = true // or garbage would wait. It keeps none, so nothing is adopted
	if n.catalogue > 0 {
		report.Templates = map[string]*nodepb.Stock{"base": {CostMb: 1}}
	}
	for id := range n.copies {
		report.Fingerprint += nodepb.Fingerprint(id.sandbox, id.epoch)
	}
	return report
}

func (n *node) handle(command *nodepb.Command, send func(*nodepb.Reply)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	reply := &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, ClockMs: lease.Now().Ms()}
	switch kind := command.Kind.(type) {
	case *nodepb.Command_Place:
		if from := kind.Place.From; from != nil && !n.stored[from.Id] {
			reply.Outcome = nodepb.Outcome_OUTCOME_FAILED
		} else {
			id := copyID{kind.Place.SandboxId, kind.Place.Epoch}
			n.copies[id] = &running{term: command.Term, egressDigest: kind.Place.EgressConfig.GetDigest()}
		}
	case *nodepb.Command_Stop:
		if id := (copyID{kind.Stop.SandboxId, kind.Stop.Epoch}); n.copies[id] != nil && command.Term < n.copies[id].term {
			reply.Outcome = nodepb.Outcome_OUTCOME_STALE
		} else {
			delete(n.copies, id)
		}
	case *nodepb.Command_ApplyEgress:
		if c := n.copies[copyID{kind.ApplyEgress.SandboxId, kind.ApplyEgress.Epoch}]; c != nil {
			c.egressDigest = kind.ApplyEgress.EgressConfig.GetDigest()
		}
	case *nodepb.Command_Lease:
		for _, granted := range kind.Lease.Copies {
			if c := n.copies[copyID{granted.SandboxId, granted.Epoch}]; c != nil {
				c.leased = lease.FromMs(kind.Lease.UntilMs)
			}
		}
	case *nodepb.Command_Sync:
		n.catalogue = max(n.catalogue, kind.Sync.CatalogueVersion)
		for id, c := range n.copies {
			reply.Copies = append(reply.Copies,
				&nodepb.Copy{SandboxId: id.sandbox, Epoch: id.epoch, EgressDigest: c.egressDigest})
		}
	case *nodepb.Command_Job:
		n.work(kind.Job, reply)
	}
	reply.Report = n.report()
	send(reply)
}

func (n *node) work(job *nodepb.Job, reply *nodepb.Reply) {
	saved := &nodepb.Saved{Id: job.Id, Node: n.name, Spec: &directorypb.MachineSpec{Cpus: 1, MemoryMb: 128}}
	switch kind := job.Kind.(type) {
	case *nodepb.Job_Join:
		n.storeID = cmp.Or(n.storeID, kind.Join.StoreId, kind.Join.NewId)
	case *nodepb.Job_Capture:
		n.stored[job.Id] = true
		reply.Saved = saved
		if kind.Capture.Purpose == nodepb.Capture_PURPOSE_PAUSE {
			delete(n.copies, copyID{kind.Capture.SandboxId, kind.Capture.Epoch})
		}
	case *nodepb.Job_Receive:
		n.stored[job.Id] = true
		reply.Saved = saved
	case *nodepb.Job_ListAfter:
		for _, id := range slices.Sorted(maps.Keys(n.stored)) {
			reply.Stored = append(reply.Stored, &nodepb.StoredRef{Tenant: tenant, Id: id})
		}
	case *nodepb.Job_Collect:
		for _, ref := range kind.Collect.Discard {
			delete(n.stored, ref.Id)
		}
	}
}
