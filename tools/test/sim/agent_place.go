package sim

import (
	"errors"
	"time"

	"skerry.dev/skerry/proto/nodepb"
)

// The clients give each sandbox these variables.
const (
	ownerVariable   = "OWNER"
	regionsVariable = "REGIONS"
)

// place admits a copy, or finds it from an earlier delivery. The caller holds the lock.
func (a *agent) place(place *nodepb.Place, term uint64) (finish func() *nodepb.Reply) {
	id := copyID{place.SandboxId, place.Epoch}
	m := a.node.machines[id]
	refusal := a.barred(id)
	switch {
	case m != nil && term < m.term:
		refusal = stale()
	case m != nil:
		m.term = term
	case refusal != nil:
	case a.turnsAway(place.From.GetId()):
		refusal = turnedAway()
	default:
		m = &machine{
			copyID: id, node: a.node, durable: place.Durable, placed: time.Now(), claimTerm: term,
			isRollback: place.ReplacesEpoch != 0, running: make(chan struct{}), gone: make(chan struct{}),
		}
		m.forget()
		a.node.machines[id] = m
		go a.start(m, place)
	}
	if refusal != nil {
		return func() *nodepb.Reply { return refusal }
	}
	return func() *nodepb.Reply { return a.awaitStart(m) }
}

// barred returns a refusal if the copy has ended here.
func (a *agent) barred(id copyID) *nodepb.Reply {
	switch end, ok := a.ended[id]; {
	case !ok:
		return nil
	case end.reason != "":
		return failed(errors.New(end.reason))
	default:
		return stale()
	}
}

// turnsAway reports whether new work has to wait for the next agent. That from a fork's capture cannot.
func (a *agent) turnsAway(snapshot string) bool {
	_, isFork := a.forks[snapshot]
	return a.stopping && !isFork
}

// start reads the store even where the real node has a cache, which would hide a snapshot's loss.
func (a *agent) start(m *machine, place *nodepb.Place) {
	from, err := image{}, error(nil)
	if place.From != nil {
		from, err = a.fetch(place.From.Id)
		a.work()
	}
	if !a.lock() {
		return
	}
	defer a.unlock()
	if err != nil {
		a.end(m, ending{reason: "it could not be started: " + err.Error()})
	}
	if m.isGone() {
		return
	}
	if owner, ok := place.Env[ownerVariable]; ok {
		from.owner = owner
		from.regions = place.Env[regionsVariable]
	}
	m.image = from
	m.hasUserCode = place.From != nil
	m.egress = place.EgressConfig
	m.digest = place.EgressConfig.GetDigest()
	m.started = true
	close(m.running)
	a.world.checkRegion(m.sandbox, from, a.node.region)
	a.world.checkOneCopyActs(m.sandbox)
}

func (a *agent) awaitStart(m *machine) *nodepb.Reply {
	select {
	case <-m.running:
	case <-m.gone:
	case <-time.After(nodepb.PlaceWait):
		return starting()
	}
	return a.locked(func() *nodepb.Reply {
		if refusal := a.barred(m.copyID); refusal != nil {
			return refusal
		}
		return done()
	})
}

// findOnRecord is for a copy that the record names. A rollback's ends the copies before it.
func (a *agent) findOnRecord(id copyID) *machine {
	m := a.node.machines[id]
	if m == nil || !m.isRollback {
		return m
	}
	for _, earlier := range a.node.machines {
		if earlier.sandbox == id.sandbox && earlier.epoch < id.epoch {
			a.end(earlier, ending{})
		}
	}
	return m
}

// awaitRunning returns a copy once it has started, or nil if it is not here.
func (a *agent) awaitRunning(id copyID, isUse bool) *machine {
	if !a.lock() {
		return nil
	}
	m := a.findOnRecord(id)
	if m != nil && isUse {
		m.used = true
	}
	a.unlock()
	if m == nil {
		return nil
	}
	select {
	case <-m.running:
		return m
	case <-m.gone:
	case <-a.life.ctx.Done():
	}
	return nil
}
