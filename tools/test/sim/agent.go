package sim

import (
	"errors"
	"net/http"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

// An agent is the model of one life of package node. The world's model lock guards it.
type agent struct {
	world *world
	node  *node
	life  *life

	incarnation, sequence uint64
	// ended bars a copy's return.
	ended  map[copyID]ending
	jobs   map[string]*job
	forks  map[string]image
	offers map[string]*nodepb.Offer // by ticket

	stopping, shuttingDown bool
	// synced is when a leader last asked for the inventory, and allSaved what that said.
	synced   time.Time
	allSaved bool
}

type ending struct {
	reason string // empty if it was asked to end
	paused bool
}

// startAgent adopts the machines that had started, and destroys the rest.
func (n *node) startAgent(l *life) {
	w := n.region.world
	a := &agent{
		world: w, node: n, life: l, incarnation: uint64(w.net.dice.below(1 << 62)),
		ended: map[copyID]ending{}, jobs: map[string]*job{}, forks: map[string]image{}, offers: map[string]*nodepb.Offer{},
	}
	w.model.Lock()
	defer w.model.Unlock()
	n.agent = a
	for _, m := range n.machines {
		m.forget()
		w.truth.noteAgentEnded(m.sandbox)
		if !m.started {
			m.destroy()
		}
		w.checkOneCopyActs(m.sandbox)
	}
	l.listen(http.HandlerFunc(a.serveGateway))
	go a.gossip()
	go a.stopWhenAsked()
}

// lock takes the model lock, unless this agent has ended. It first waits out a stall.
func (a *agent) lock() bool {
	if a.world.net.awaitAwake(a.life.ctx, a.life.process) != nil {
		return false
	}
	a.world.model.Lock()
	if a.life.isOver() {
		a.world.model.Unlock()
		return false
	}
	return true
}

func (a *agent) unlock() { a.world.model.Unlock() }

var errAgentEnded = errors.New("the agent has ended")

// locked calls fn with the lock, unless this agent has ended.
func (a *agent) locked(fn func() *nodepb.Reply) *nodepb.Reply {
	if !a.lock() {
		return failed(errAgentEnded)
	}
	defer a.unlock()
	return fn()
}

// work takes the time of a capture, a restore or an upload. One in twenty is slow.
func (a *agent) work() {
	most := 60 * time.Millisecond
	if a.world.net.dice.percent(5) {
		most = 1500 * time.Millisecond
	}
	sleep(a.life.ctx, a.world.net.dice.between(time.Millisecond, most))
}

func (a *agent) gossip() {
	for more := true; more; more = sleep(a.life.ctx, nodepb.ReportInterval) {
		a.publish()
	}
}

func (a *agent) publish() {
	report := a.report()
	for _, s := range a.node.region.schedulers {
		if !a.life.isOver() && a.world.net.passes(a.life.process, s.process) {
			s.observe(report)
		}
	}
}

func (a *agent) report() *nodepb.Report {
	a.world.model.Lock()
	defer a.world.model.Unlock()
	a.sequence++
	n := a.node
	report := &nodepb.Report{
		Node: n.Name, Address: n.address, Platform: &nodepb.Platform{Runtime: nodepb.GVisor},
		Incarnation: a.incarnation, Sequence: a.sequence,
		MemoryMb: 1 << 16, FreeMemoryMb: 1 << 16, CpuMillis: 4000, FreeCpuMillis: 4000,
		Sandboxes: uint32(len(n.machines)), CatalogueVersion: n.catalogue, StoreId: n.storeID,
		Watermark: n.watermark, HasLabels: true, Delivers: true, Stopping: a.stopping, ShuttingDown: a.shuttingDown,
	}
	if n.catalogue > 0 {
		report.Templates = map[string]*nodepb.Stock{api.TemplateBase: {Warm: 1, CostMb: 1}}
	}
	for id := range n.machines {
		report.Fingerprint += nodepb.Fingerprint(id.sandbox, id.epoch)
		if n.pressed > 0 && len(report.ToPause) < 2 {
			report.ToPause = append(report.ToPause, &nodepb.Copy{SandboxId: id.sandbox, Epoch: id.epoch})
		}
	}
	return report
}

// admit does what has to be done in the order of the commands. finish does the rest.
func (a *agent) admit(command *nodepb.Command) (finish func() *nodepb.Reply) {
	if !a.lock() {
		return func() *nodepb.Reply { return failed(errAgentEnded) }
	}
	defer a.unlock()
	a.node.watermark = max(a.node.watermark, command.Watermark)
	reply := done()
	switch kind := command.Kind.(type) {
	case *nodepb.Command_Place:
		return a.place(kind.Place, command.Term)
	case *nodepb.Command_Job:
		return a.startJob(kind.Job)
	case *nodepb.Command_Deliver:
		return func() *nodepb.Reply { return deliver(a, kind.Deliver) }
	case *nodepb.Command_Stop:
		reply = a.stop(kind.Stop, command.Term)
	case *nodepb.Command_ApplyEgress:
		reply = a.applyEgress(kind.ApplyEgress)
	case *nodepb.Command_Lease:
		reply = a.extendLeases(kind.Lease)
	case *nodepb.Command_Sync:
		reply = a.sync(kind.Sync)
	case *nodepb.Command_Offer:
		a.offers[kind.Offer.Ticket] = kind.Offer
	case *nodepb.Command_Drop:
		for _, id := range kind.Drop.SnapshotIds {
			delete(a.forks, id)
		}
	default:
		reply = failed(errors.New("the model does not know the command"))
	}
	return func() *nodepb.Reply { return reply }
}

func (a *agent) end(m *machine, why ending) {
	if !m.isGone() {
		m.destroy()
		a.ended[m.copyID] = why
	}
}

func (a *agent) stop(stop *nodepb.Stop, term uint64) *nodepb.Reply {
	id := copyID{stop.SandboxId, stop.Epoch}
	switch m := a.node.machines[id]; {
	case m == nil:
	case term < m.term:
		return stale()
	case stop.OnlyIfUnused && m.used:
		return outcome(nodepb.Outcome_OUTCOME_IN_USE, "")
	default:
		a.end(m, ending{})
	}
	if stop.OnlyIfUnused {
		a.world.truth.noteStoppedAsUnused(id.sandbox)
	}
	if _, ok := a.ended[id]; !ok { // its Place may still be on the way
		a.ended[id] = ending{}
	}
	return done()
}

func (a *agent) applyEgress(apply *nodepb.ApplyEgress) *nodepb.Reply {
	switch m := a.findOnRecord(copyID{apply.SandboxId, apply.Epoch}); {
	case m == nil:
		return stale()
	case !m.started:
		return starting()
	case !apply.EgressConfig.OlderThan(m.egress):
		m.egress = apply.EgressConfig
		m.digest = apply.EgressConfig.GetDigest()
		a.world.checkOneCopyActs(m.sandbox)
	}
	return done()
}

func (a *agent) extendLeases(grant *nodepb.Lease) *nodepb.Reply {
	if len(grant.Copies) > 0 && grant.Incarnation != a.incarnation {
		return stale()
	}
	for _, c := range grant.Copies {
		m := a.node.machines[copyID{c.SandboxId, c.Epoch}]
		if m == nil || m.lease == nil {
			continue
		}
		hadLease := m.lease.Valid()
		m.lease.Extend(lease.FromMs(grant.UntilMs))
		if !hadLease && m.lease.Valid() {
			a.world.history.note(m.sandbox, "  %s gets a lease", m)
		}
		a.world.checkOneCopyActs(m.sandbox)
	}
	reply := done()
	reply.ClockMs = a.node.clock.now().Ms()
	return reply
}

func (a *agent) sync(sync *nodepb.Sync) *nodepb.Reply {
	a.node.catalogue = max(a.node.catalogue, sync.CatalogueVersion)
	a.synced = time.Now()
	a.allSaved = sync.AllSaved
	reply := done()
	for id, m := range a.node.machines {
		reply.Copies = append(reply.Copies, &nodepb.Copy{SandboxId: id.sandbox, Epoch: id.epoch, EgressDigest: m.digest})
	}
	for id, end := range a.ended {
		if end.reason != "" {
			reply.Crashes = append(reply.Crashes, &nodepb.Copy{SandboxId: id.sandbox, Epoch: id.epoch, CrashReason: end.reason})
		}
	}
	return reply
}
