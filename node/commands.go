package node

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/reply"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/membership/lease"
)

const readLogTimeout = 2 * time.Second

// handle implements bus.Handler. A scheduler's commands come one at a time, so whatever may wait
// gets a goroutine. Places, stops and the starts of jobs take effect in the order of their arrival.
func (a *agent) handle(command *nodepb.Command, send func(*nodepb.Reply)) {
	answer := func(r *nodepb.Reply) {
		r.Report = a.report()
		send(r)
	}
	a.watermark.raise(command.Watermark)
	if err := checkKnown(command); err != nil {
		answer(reply.With(nodepb.Outcome_OUTCOME_FAILED, "this node is older than the command: %v", err))
		return
	}
	switch kind := command.Kind.(type) {
	case *nodepb.Command_Place:
		kind.Place.Label = command.Label
		c, refusal := a.table.Place(kind.Place, command.Term)
		if refusal != nil {
			answer(refusal)
			return
		}
		go func() { answer(a.table.AwaitStart(c)) }()
	case *nodepb.Command_Stop:
		answer(a.table.Stop(kind.Stop, command.Term))
	case *nodepb.Command_Job:
		job := a.jobs.Start(kind.Job)
		go func() { answer(job.Await()) }()
	case *nodepb.Command_Drop:
		a.forks.Drop(kind.Drop.SnapshotIds...)
		a.pool.DropImages(kind.Drop.SnapshotIds)
		answer(reply.Done())
	case *nodepb.Command_ApplyEgress:
		go func() { answer(a.table.ApplyEgress(kind.ApplyEgress)) }()
	case *nodepb.Command_Lease:
		go func() { answer(a.extendLeases(kind.Lease)) }()
	case *nodepb.Command_Offer:
		a.transfer.Offer(kind.Offer)
		answer(reply.Done())
	case *nodepb.Command_RunBuild:
		go func() { answer(a.builder.Run(kind.RunBuild)) }()
	case *nodepb.Command_Deliver:
		go func() { answer(a.webhooks.Deliver(a.ctx, kind.Deliver)) }()
	case *nodepb.Command_Fault:
		answer(a.injectFault(kind))
	case *nodepb.Command_ReadLog:
		go func() { answer(a.readEgressLog(kind.ReadLog)) }()
	case *nodepb.Command_Sync:
		a.shutdown.hear(kind.Sync)
		go func() {
			a.catalogue.update(a.ctx, kind.Sync)
			a.pruneKept(kind.Sync)
			answer(a.table.Inventory())
		}()
	default:
		answer(reply.With(nodepb.Outcome_OUTCOME_FAILED, "this node does not know the command; upgrade it"))
	}
}

// checkKnown refuses a command that could do harm if a part of it went unheeded. The others
// keep sandboxes going, and have to get through from a scheduler that has been upgraded.
func checkKnown(command *nodepb.Command) error {
	strict := []proto.Message{
		command.GetPlace(), command.GetJob(), command.GetApplyEgress(),
		command.GetStop(), command.GetRunBuild(), command.GetOffer(), command.GetDeliver(),
	}
	for _, m := range strict {
		if err := stored.CheckKnown(m); err != nil {
			return err
		}
	}
	return nil
}

// doJob carries out one job for the runner.
func (a *agent) doJob(ctx context.Context, job *nodepb.Job) (*nodepb.Reply, error) {
	switch kind := job.Kind.(type) {
	case *nodepb.Job_Capture:
		return a.capturer.Capture(ctx, job.Id, kind.Capture)
	case *nodepb.Job_Upload:
		return reply.Done(), a.forks.Upload(ctx, kind.Upload)
	case *nodepb.Job_Receive:
		return a.transfer.Receive(ctx, job.Id, kind.Receive)
	case *nodepb.Job_FetchImage:
		return reply.Done(), a.transfer.FetchImage(ctx, kind.FetchImage)
	case *nodepb.Job_Unpack:
		return reply.Done(), a.archive.Unpack(ctx, kind.Unpack.Ref, kind.Unpack.BaseId)
	case *nodepb.Job_FindStep:
		return a.timelines.FindStep(ctx, kind.FindStep)
	case *nodepb.Job_MeasureTimelines:
		return a.timelines.Measure(ctx, kind.MeasureTimelines), nil
	case *nodepb.Job_Describe:
		return a.describeCopy(sandboxes.IDOf(kind.Describe)), nil
	case *nodepb.Job_Join:
		return reply.Done(), a.membership.join(ctx, kind.Join)
	default:
		return storeJobs{archive: a.archive, kept: a.host.Kept(), volumes: a.volumes, logger: a.cfg.Logger}.do(ctx, job)
	}
}

// extendLeases answers once the copies can act, with the clock that the next grant counts from.
func (a *agent) extendLeases(req *nodepb.Lease) *nodepb.Reply {
	if len(req.Copies) > 0 && req.Incarnation != a.reports.incarnation {
		return reply.Stale() // its time may be of another boot's clock
	}
	a.table.ExtendLeases(req.Copies, lease.FromMs(req.UntilMs))
	return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, ClockMs: lease.Now().Ms()}
}

func (a *agent) injectFault(command *nodepb.Command_Fault) *nodepb.Reply {
	if err := a.fault.Inject(command.Fault, a.cfg.Logger); err != nil {
		return reply.Failed(err)
	}
	return reply.Done()
}

// describeCopy gives nothing of one that has ended.
func (a *agent) describeCopy(id sandboxes.ID) *nodepb.Reply {
	c := a.table.Find(id)
	if c == nil {
		return reply.Done()
	}
	return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, Label: c.Place.Label, Network: c.Network()}
}

// readEgressLog finds that of a paused sandbox in the store.
func (a *agent) readEgressLog(req *nodepb.ReadLog) *nodepb.Reply {
	if req.Pause == nil {
		return a.table.EgressLog(sandboxes.IDOf(req))
	}
	ctx, cancel := context.WithTimeout(a.ctx, readLogTimeout)
	defer cancel()
	manifest, err := a.archive.Manifest(ctx, req.Pause)
	if err != nil {
		return reply.Failed(err)
	}
	return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, Log: manifest.Snapshot.GetEgressLog()}
}

// pruneKept acts once, since only a restart brings another runtime or image.
func (a *agent) pruneKept(sync *nodepb.Sync) {
	if !sync.NeedsKnown {
		return
	}
	a.pruned.Do(func() {
		if err := a.host.Kept().Prune(sync.Needs); err != nil {
			a.cfg.Logger.Error("removing old runtimes and images", "error", err)
		}
	})
}
