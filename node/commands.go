package node

import (
	"fmt"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
)

// maxCrashes bounds the reply to a Sync.
const maxCrashes = 256

func outcome(o nodepb.Outcome, format string, args ...any) *nodepb.Reply {
	return &nodepb.Reply{Outcome: o, Detail: strings.ToValidUTF8(fmt.Sprintf(format, args...), "")}
}

func failed(err error) *nodepb.Reply { return outcome(nodepb.Outcome_OUTCOME_FAILED, "%.4000s", err) }

func done() *nodepb.Reply { return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE} }

func stale() *nodepb.Reply { return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_STALE} }

// handle implements bus.Handler.
func (a *agent) handle(command *nodepb.Command, send func(*nodepb.Reply)) {
	reply := func(r *nodepb.Reply) {
		r.Report = a.report()
		send(r)
	}
	a.watermark.raise(command.Watermark)
	if err := checkKnown(command); err != nil {
		reply(outcome(nodepb.Outcome_OUTCOME_FAILED, "this node is older than the command: %v", err))
		return
	}
	switch kind := command.Kind.(type) {
	case *nodepb.Command_Place:
		kind.Place.Label = command.Label
		if s, refusal := a.place(kind.Place, command.Term); refusal != nil {
			reply(refusal)
		} else {
			go func() { reply(a.awaitStart(s)) }()
		}
	case *nodepb.Command_Stop:
		reply(a.stop(kind.Stop, command.Term))
	case *nodepb.Command_Job:
		j := a.startJob(kind.Job)
		go func() { reply(j.await()) }()
	case *nodepb.Command_Drop:
		a.drop(kind.Drop.SnapshotIds...)
		a.pool.DropImages(kind.Drop.SnapshotIds)
		reply(done())
	case *nodepb.Command_ApplyEgress:
		go func() { reply(a.grant(kind.ApplyEgress)) }()
	case *nodepb.Command_Lease:
		go func() { reply(a.extend(kind.Lease)) }()
	case *nodepb.Command_Offer:
		reply(a.offer(kind.Offer))
	case *nodepb.Command_RunBuild:
		go func() { reply(a.builder.Run(kind.RunBuild)) }()
	case *nodepb.Command_Fault:
		if err := a.fault.Inject(kind.Fault, a.cfg.Logger); err != nil {
			reply(failed(err))
		} else {
			reply(done())
		}
	case *nodepb.Command_ReadLog:
		go func() { reply(a.readLog(kind.ReadLog)) }()
	case *nodepb.Command_Sync:
		a.shutdown.hear(kind.Sync)
		go func() {
			a.saveCatalogue(kind.Sync)
			a.pruneKept(kind.Sync)
			reply(a.inventory())
		}()
	default:
		reply(outcome(nodepb.Outcome_OUTCOME_FAILED, "this node does not know the command; upgrade it"))
	}
}

// checkKnown refuses a command that could do harm if a part of it went unheeded. The others
// keep sandboxes going, and have to get through from a scheduler that has been upgraded.
func checkKnown(command *nodepb.Command) error {
	for _, m := range []proto.Message{command.GetPlace(), command.GetJob(), command.GetApplyEgress(), command.GetStop(), command.GetRunBuild(), command.GetOffer()} {
		if err := stored.CheckKnown(m); err != nil {
			return err
		}
	}
	return nil
}

func (a *agent) stop(stop *nodepb.Stop, term uint64) *nodepb.Reply {
	a.mu.Lock()
	defer a.mu.Unlock()
	id := copyID{stop.SandboxId, stop.Epoch}
	if s := a.sandboxes[id]; s != nil {
		switch {
		case term < s.term:
			return stale()
		case stop.OnlyIfUnused && s.used:
			return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_IN_USE}
		}
		a.end(s, "")
	}
	a.evict(id)
	// Its Place may still be on the way, through another scheduler's server.
	if !a.ended.Contains(id) {
		a.ended.Add(id, ending{})
	}
	return done()
}

func (a *agent) inventory() *nodepb.Reply {
	a.mu.Lock()
	defer a.mu.Unlock()
	reply := done()
	for id, s := range a.sandboxes {
		reply.Copies = append(reply.Copies, &nodepb.Copy{SandboxId: id.sandbox, Epoch: id.epoch, EgressDigest: s.permitDigest.Load()})
	}
	oldestFirst := a.ended.Keys()
	for i := len(oldestFirst) - 1; i >= 0 && len(reply.Crashes) < maxCrashes; i-- {
		id := oldestFirst[i]
		if end, _ := a.ended.Peek(id); end.reason != "" {
			reply.Crashes = append(reply.Crashes, &nodepb.Copy{SandboxId: id.sandbox, Epoch: id.epoch, CrashReason: end.reason})
		}
	}
	return reply
}

// pruneKept acts once, since only a restart brings another runtime or image.
func (a *agent) pruneKept(sync *nodepb.Sync) {
	if !sync.NeedsKnown {
		return
	}
	a.pruned.Do(func() {
		if err := a.host.PruneKept(sync.Needs); err != nil {
			a.cfg.Logger.Error("removing old runtimes and images", "error", err)
		}
	})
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
	a.catalogue, a.schedulerHosts, a.schedulers = sync.CatalogueVersion, sync.SchedulerHosts, sync.Schedulers
	a.cfg.Credentials.LockOut(sync.LockedOut)
	a.pool.SetTemplates(sync.Templates, sync.Built)
	return true
}
