package sim

import (
	"fmt"
	"time"

	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

// A node is a host: what outlasts its agent. The world's model lock guards it.
type node struct {
	*process
	region *region
	agent  *agent // the latest
	// machines go on without an agent, and end with the power.
	machines map[copyID]*machine
	// pressed counts the faults that have it ask for its sandboxes to be suspended.
	pressed int
	// These are on its disk.
	watermark int64
	catalogue uint64
	storeID   string
}

type copyID struct {
	sandbox string
	epoch   uint64
}

// A machine is one copy of a sandbox.
type machine struct {
	copyID
	node    *node
	image   image
	durable bool
	placed  time.Time
	// claimTerm is that of the leader that placed it first, which is all that the next agent knows.
	claimTerm uint64
	// isRollback says that it was placed to replace another copy.
	isRollback bool
	egress     *networkpb.EgressConfig
	// hasUserCode is false of a template's copy that nobody has called, which does nothing.
	hasUserCode bool
	// called says that a gateway has had a route to it.
	called  bool
	started bool
	// running is closed once it has started, and gone once it has ended.
	running, gone chan struct{}

	// The rest is in the agent's memory.
	term      uint64
	digest    uint64
	used      bool
	lease     *lease.Lease  // nil unless it is durable
	thawed    chan struct{} // nil unless it is frozen for a pause
	capturing chan struct{} // has a token during a capture
	// sameAs is its last checkpoint, unless it has been called since.
	sameAs string
}

func (m *machine) String() string { return fmt.Sprintf("epoch %x on %s", m.epoch, m.node.Name) }

// forget resets what only an agent knows of the machine.
func (m *machine) forget() {
	m.term = m.claimTerm
	m.digest = 0
	m.used = false
	m.thawed = nil
	m.capturing = make(chan struct{}, 1)
	m.sameAs = ""
	if m.durable {
		m.lease = &lease.Lease{Clock: m.node.clock.now}
	}
}

// canAct reports whether it could send a packet or answer a call now.
func (m *machine) canAct() bool {
	if !m.started || !m.hasUserCode || m.thawed != nil || m.node.agent.life.isOver() {
		return false
	}
	if m.durable {
		return m.lease.Valid()
	}
	return m.egress != nil || m.called
}

func (m *machine) isGone() bool { return m.node.machines[m.copyID] != m }

func (m *machine) destroy() {
	if !m.isGone() {
		delete(m.node.machines, m.copyID)
		close(m.gone)
	}
}

// currentAgent returns nil while none runs.
func (n *node) currentAgent() *agent {
	n.region.world.model.Lock()
	defer n.region.world.model.Unlock()
	if n.agent == nil || n.agent.life.isOver() {
		return nil
	}
	return n.agent
}

// losePower ends every machine. The agent must have been killed.
func (n *node) losePower() {
	w := n.region.world
	w.model.Lock()
	defer w.model.Unlock()
	for _, m := range n.machines {
		w.truth.noteLost(m.sandbox)
		w.history.note(m.sandbox, "  %s is lost with the power", m)
		m.destroy()
	}
}

// crashMachine ends one as its kernel's panic would, and reports whether there was any.
func (n *node) crashMachine() bool {
	a := n.currentAgent()
	if a == nil || !a.lock() {
		return false
	}
	defer a.unlock()
	for _, m := range n.machines {
		a.world.truth.noteLost(m.sandbox)
		a.world.history.note(m.sandbox, "  %s crashes", m)
		a.end(m, ending{reason: "its kernel panicked"})
		return true
	}
	return false
}

// policyIn returns the one name that the clients' policies allow.
func policyIn(config *networkpb.EgressConfig) string {
	if config == nil {
		return noNetwork
	}
	return policyOf(config.Network.GetEgress().GetLists().GetAllow())
}

func outcome(o nodepb.Outcome, detail string) *nodepb.Reply {
	return &nodepb.Reply{Outcome: o, Detail: detail}
}

func done() *nodepb.Reply            { return outcome(nodepb.Outcome_OUTCOME_DONE, "") }
func stale() *nodepb.Reply           { return outcome(nodepb.Outcome_OUTCOME_STALE, "") }
func starting() *nodepb.Reply        { return outcome(nodepb.Outcome_OUTCOME_STARTING, "") }
func turnedAway() *nodepb.Reply      { return outcome(nodepb.Outcome_OUTCOME_BUSY, "it is shutting down") }
func failed(err error) *nodepb.Reply { return outcome(nodepb.Outcome_OUTCOME_FAILED, err.Error()) }
