package node

import (
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/network"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/stored"
)

const (
	// queuePerCPU bounds the wait for a restore to some tens of seconds.
	queuePerCPU = 64
	// maxSandboxes leaves network slots for the pool and for teardowns.
	maxSandboxes = network.MaxSlots / 2
	// maxCrashReasons bounds the reply to a Sync.
	maxCrashReasons = 256
)

func outcome(o nodepb.Outcome, format string, args ...any) *nodepb.Reply {
	return &nodepb.Reply{Outcome: o, Detail: fmt.Sprintf(format, args...)}
}

func done() *nodepb.Reply { return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE} }

func stale() *nodepb.Reply { return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_STALE} }

// handle implements bus.Handler.
func (a *agent) handle(command *nodepb.Command, send func(*nodepb.Reply)) {
	reply := func(r *nodepb.Reply) {
		r.Report = a.report()
		send(r)
	}
	switch kind := command.Kind.(type) {
	case *nodepb.Command_Place:
		if s, refusal := a.place(kind.Place, command.Term); refusal != nil {
			reply(refusal)
		} else {
			go func() { reply(a.awaitStart(s)) }()
		}
	case *nodepb.Command_Stop:
		reply(a.stop(kind.Stop, command.Term))
	case *nodepb.Command_Capture:
		if c, answer := a.capture(kind.Capture); answer != nil {
			reply(answer)
		} else {
			go func() { reply(a.awaitCapture(kind.Capture.SnapshotId, c)) }()
		}
	case *nodepb.Command_Drop:
		reply(a.drop(kind.Drop.SnapshotId))
	case *nodepb.Command_Sync:
		go func() {
			a.saveCatalogue(kind.Sync)
			reply(a.inventory())
		}()
	default:
		reply(outcome(nodepb.Outcome_OUTCOME_FAILED, "this node does not know the command; upgrade it"))
	}
}

// place returns the sandbox, new or from an earlier delivery, or else a refusal.
func (a *agent) place(place *nodepb.Place, term uint64) (*sandbox, *nodepb.Reply) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s := a.sandboxes[place.SandboxId]; s != nil {
		switch {
		case term >= s.term && place.Epoch == s.place.Epoch:
			s.term = term
			return s, nil
		case term < s.term || place.Epoch < s.place.Epoch || s.used:
			return nil, stale()
		}
		a.end(s, "")
	}
	if refusal := a.barred(place); refusal != nil {
		return nil, refusal
	}

	stock := a.pool.Stock()[place.TemplateId]
	var saved *instance.Snapshot
	if place.FromSnapshot {
		if saved = a.snapshots[place.TemplateId]; saved == nil {
			return nil, outcome(nodepb.Outcome_OUTCOME_FAILED, "it does not hold snapshot %s", place.TemplateId)
		}
		stock, place.Env = &nodepb.Stock{CostMb: a.pool.CostMB(saved)}, overlay(saved.Env, place.Env)
		if proto.Size(place) > guestpb.MaxIdentityBytes {
			return nil, outcome(nodepb.Outcome_OUTCOME_FAILED, "envVars and those of the snapshot are too large together")
		}
	}
	switch {
	case a.closed:
		return nil, outcome(nodepb.Outcome_OUTCOME_FAILED, "it is shutting down")
	case stock == nil:
		return nil, outcome(nodepb.Outcome_OUTCOME_FAILED, "template %s is not ready", place.TemplateId)
	case stock.CostMb > a.freeMB():
		return nil, outcome(nodepb.Outcome_OUTCOME_FULL, "full: %d MB are needed and %d are free", stock.CostMb, a.freeMB())
	case len(a.sandboxes) >= maxSandboxes:
		return nil, outcome(nodepb.Outcome_OUTCOME_FULL, "full: it has %d sandboxes", len(a.sandboxes))
	}
	var warm *instance.Instance
	if !place.BypassPool && saved == nil {
		warm = a.pool.Take(place.TemplateId)
	}
	if warm == nil && int(a.starting) >= queuePerCPU*runtime.NumCPU() {
		return nil, outcome(nodepb.Outcome_OUTCOME_BUSY, "busy: %d sandboxes are waiting to start", a.starting)
	}
	s := a.admit(place, term, stock.CostMb)
	s.fromPool = warm != nil
	a.work.Go(func() { a.start(s, term, warm, saved) })
	return s, nil
}

// barred returns a refusal if the placement has already ended here. The caller holds mu.
func (a *agent) barred(place *nodepb.Place) *nodepb.Reply {
	end, ok := a.ended.Peek(place.SandboxId)
	switch {
	case !ok || end.epoch < place.Epoch:
		return nil
	case end.epoch == place.Epoch && end.reason != "":
		return outcome(nodepb.Outcome_OUTCOME_FAILED, "%s", end.reason)
	default:
		return stale()
	}
}

func (a *agent) awaitStart(s *sandbox) *nodepb.Reply {
	timer := time.NewTimer(nodepb.PlaceWait)
	defer timer.Stop()
	select {
	case <-timer.C:
		return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_STARTING}
	case <-s.running:
	case <-s.ctx.Done():
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if refusal := a.barred(s.place); refusal != nil {
		return refusal
	} else if s.instance == nil {
		return outcome(nodepb.Outcome_OUTCOME_FAILED, "it is shutting down")
	}
	return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, FromPool: s.fromPool}
}

func (a *agent) stop(stop *nodepb.Stop, term uint64) *nodepb.Reply {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s := a.sandboxes[stop.SandboxId]; s != nil {
		switch {
		case term < s.term || stop.Epoch < s.place.Epoch:
			return stale()
		case stop.OnlyIfUnused && s.used:
			return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_IN_USE}
		}
		a.end(s, "")
	}
	// Its Place may still be on the way, through another scheduler's server.
	if end, _ := a.ended.Peek(stop.SandboxId); end.epoch < stop.Epoch {
		a.ended.Add(stop.SandboxId, ending{epoch: stop.Epoch})
	}
	return done()
}

func (a *agent) inventory() *nodepb.Reply {
	a.mu.Lock()
	defer a.mu.Unlock()
	reply := done()
	for id, s := range a.sandboxes {
		reply.Held = append(reply.Held, &nodepb.Held{SandboxId: id, Epoch: s.place.Epoch})
	}
	reply.SnapshotIds = slices.Collect(maps.Keys(a.snapshots))
	reply.CrashReasons = map[string]string{}
	oldestFirst := a.ended.Keys()
	for i := len(oldestFirst) - 1; i >= 0 && len(reply.CrashReasons) < maxCrashReasons; i-- {
		if end, _ := a.ended.Peek(oldestFirst[i]); end.reason != "" {
			reply.CrashReasons[oldestFirst[i]] = end.reason
		}
	}
	return reply
}

func (a *agent) saveCatalogue(sync *nodepb.Sync) {
	a.catalogueMu.Lock()
	defer a.catalogueMu.Unlock()
	if !a.useCatalogue(sync) {
		return
	}
	err := stored.Write(filepath.Join(a.cfg.Dir, catalogueFile), &nodepb.Catalogue{Format: nodepb.Format, Sync: sync})
	if err != nil {
		a.cfg.Logger.Error("saving the templates", "error", err)
	}
}

// useCatalogue reports whether the catalogue was newer than the one in use.
func (a *agent) useCatalogue(sync *nodepb.Sync) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if sync.GetCatalogueVersion() <= a.catalogue || a.closed {
		return false
	}
	a.catalogue = sync.CatalogueVersion
	a.pool.SetTemplates(sync.Templates)
	return true
}
