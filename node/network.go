package node

import (
	"context"
	"time"

	"skerry.dev/skerry/node/egress/inject"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	// adoptedWait is how long an adopted sandbox's traffic waits for a scheduler's word.
	// It may have been killed or restricted meanwhile. After that its last permit counts,
	// since sandboxes work on without schedulers.
	adoptedWait = 5 * time.Second
	// maxEndedLogs is how many egress logs are kept after their sandboxes.
	maxEndedLogs   = 256
	readLogTimeout = 2 * time.Second
)

func subjectOf(place *nodepb.Place) inject.Subject {
	return inject.Subject{SandboxID: place.SandboxId, Tenant: place.Tenant, TemplateID: place.TemplateId}
}

// grant answers once the permit is in force.
func (a *agent) grant(grant *nodepb.ApplyEgress) *nodepb.Reply {
	s := a.use(copyID{grant.SandboxId, grant.Epoch}, false)
	if s == nil {
		return stale()
	}
	ctx, cancel := context.WithTimeout(a.ctx, nodepb.PlaceWait)
	defer cancel()
	if s.await(ctx) != nil {
		return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_STARTING} // or it has ended, as a repeat is told
	}
	s.permitMu.Lock()
	defer s.permitMu.Unlock()
	if s.ctx.Err() != nil || grant.EgressConfig.OlderThan(s.permit) {
		return done()
	}
	// Stored first, so that no later agent goes back to what this one has left behind.
	if err := s.instance.KeepGrant(grant); err != nil {
		a.cfg.Logger.Error("storing a sandbox's permit", "sandbox", grant.SandboxId, "error", err)
	}
	if err := s.open(s.instance, grant.EgressConfig); err != nil {
		return failed(err)
	}
	s.permitDigest.Store(grant.EgressConfig.GetDigest())
	return done()
}

// open puts a permit in force, unless the sandbox has ended. The caller holds permitMu.
func (s *sandbox) open(in *instance.Instance, permit *networkpb.EgressConfig) error {
	if s.ctx.Err() != nil {
		return nil // its instance may be a later copy's by now
	}
	s.permit = permit
	s.namedOnce.Do(func() { close(s.named) })
	return in.Outlet().Apply(subjectOf(s.place), permit)
}

// openAsPlaced gives a new sandbox the permit that came with it.
func (s *sandbox) openAsPlaced(in *instance.Instance) error {
	s.permitMu.Lock()
	defer s.permitMu.Unlock()
	s.permitDigest.Store(s.place.EgressConfig.Digest)
	return s.open(in, s.place.EgressConfig)
}

// openUnlessGranted gives an adopted sandbox its last permit.
func (a *agent) openUnlessGranted(s *sandbox, in *instance.Instance) {
	s.permitMu.Lock()
	defer s.permitMu.Unlock()
	if s.permitDigest.Load() != 0 {
		return
	}
	if err := s.open(in, s.permit); err != nil {
		a.cfg.Logger.Error("opening a sandbox's network", "sandbox", s.place.SandboxId, "error", err)
	}
}

func (a *agent) readLog(req *nodepb.ReadLog) *nodepb.Reply {
	reply := done()
	if req.Pause != nil {
		ctx, cancel := context.WithTimeout(a.ctx, readLogTimeout)
		defer cancel()
		manifest, err := a.archive.Manifest(ctx, req.Pause)
		if err != nil {
			return failed(err)
		}
		reply.Log = manifest.Snapshot.GetEgressLog()
		return reply
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	id := copyID{req.SandboxId, req.Epoch}
	if s := a.sandboxes[id]; s != nil && s.instance != nil {
		reply.Log = s.instance.Outlet().Journal.Log()
	} else if log, ok := a.endedLogs.Get(id); ok {
		reply.Log = log
	} else if s == nil && !a.ended.Contains(id) || a.loggedOnce(id) {
		return stale()
	}
	return reply
}

// logOfReplaced returns that of the copy that a rollback replaces, if that runs here.
func (a *agent) logOfReplaced(place *nodepb.Place) *networkpb.Log {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s := a.sandboxes[copyID{place.SandboxId, place.ReplacesEpoch}]; s != nil && s.instance != nil {
		return s.instance.Outlet().Journal.Log()
	}
	return nil
}

// keepEndedLog is called as a sandbox leaves the table. The caller holds mu.
func (a *agent) keepEndedLog(s *sandbox) (logged bool) {
	if s.instance == nil {
		return false
	}
	log := s.instance.Outlet().Journal.Log()
	logged = len(log.Contacts) > 0
	if logged {
		a.endedLogs.Add(idOf(s.place), log)
	}
	return logged
}

// loggedOnce reports whether a sandbox that has ended had a log. The caller holds mu.
func (a *agent) loggedOnce(id copyID) bool {
	end, _ := a.ended.Peek(id)
	return end.logged
}

func (a *agent) keepLog(s *sandbox) {
	if err := s.instance.KeepLog(); err != nil {
		a.cfg.Logger.Error("storing a sandbox's egress log", "sandbox", s.place.SandboxId, "error", err)
	}
}
