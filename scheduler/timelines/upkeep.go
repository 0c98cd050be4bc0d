package timelines

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	measureEvery = 2 * time.Second
	// maxMeasured keeps a question, and its answer, within one message.
	maxMeasured = 128
	// A collection costs some dozens of requests, so one is asked for each time that the thinning has passed
	// so many steps. Fewer wait, as a durable sandbox's old checkpoints do.
	collectEvery = 50
)

// Run measures the timelines that may have changed, and removes those that are due, until the term ends.
func (sv *Service) Run() {
	workers := sv.Term.NewWorkers(term.MaxCommands)
	record := state.TimelinesOf(sv.Term.Record)
	for sv.Term.Sleep(measureEvery) {
		byNode := map[string][]*state.Sandbox{}
		for _, s := range record.Unsettled() {
			if node, err := sv.readerFor(s); err == nil && (node == s.Node || !sv.runs(s)) {
				byNode[node] = append(byNode[node], s)
			}
		}
		for node, sandboxes := range byNode {
			workers.Try(node, func() {
				for batch := range slices.Chunk(sandboxes, maxMeasured) {
					sv.measure(node, batch)
				}
			})
		}
		sv.dropDue(record.AllEnded())
	}
}

func (sv *Service) question(s *state.Sandbox) *nodepb.MeasureTimelines_Timeline {
	return &nodepb.MeasureTimelines_Timeline{Ref: refOf(s), QuotaFull: sv.Store.CheckQuota(s.Tenant) != nil}
}

func (sv *Service) ask(
	ctx context.Context, node string, timelines []*nodepb.MeasureTimelines_Timeline,
) (*nodepb.Reply, error) {
	measure := &nodepb.MeasureTimelines{Timelines: timelines}
	return sv.Nodes.CompleteJob(ctx, node, &nodepb.Job{Kind: &nodepb.Job_MeasureTimelines{MeasureTimelines: measure}})
}

// measure leaves whatever fails to the next round.
func (sv *Service) measure(node string, sandboxes []*state.Sandbox) {
	var questions []*nodepb.MeasureTimelines_Timeline
	asked := map[string]*state.Sandbox{}
	for _, s := range sandboxes {
		questions = append(questions, sv.question(s))
		asked[s.Id] = s
	}
	reply, err := sv.ask(sv.Term.Context(), node, questions)
	if err != nil {
		return
	}
	news := slices.DeleteFunc(reply.Measures, func(m *nodepb.Measure) bool {
		s := asked[m.SandboxId]
		return s == nil || m.Running != sv.runs(s) || m.Thinning == nil && proto.Equal(m.Position, s.Timeline.Position)
	})
	if len(news) == 0 {
		return
	}
	measured := &statepb.Measured{Measures: news}
	if _, err := sv.Term.Commit(&statepb.Entry{Kind: &statepb.Entry_Measured{Measured: measured}}); err != nil {
		return
	}
	for _, m := range news {
		before, now := asked[m.SandboxId].Timeline.Thinning.GetAllFrom(), m.Thinning.GetAllFrom()
		if now/collectEvery > before/collectEvery {
			sv.Store.Pins.NoteGarbage()
		} else if now > before {
			sv.Store.Pins.NoteCheckpoint(nil)
		}
	}
}

func (sv *Service) dropDue(ended []*state.Sandbox) {
	retention := cmp.Or(sv.Retention, DefaultRetention)
	var due []string
	for _, s := range ended {
		if time.Since(time.UnixMilli(s.EndUnixMs)) >= retention || wasNeverUsed(s) {
			due = append(due, s.Id)
		}
	}
	for batch := range slices.Chunk(due, term.MaxBatch) {
		if sv.drop(batch) != nil {
			return
		}
	}
}

// wasNeverUsed reports whether a sandbox has ended before any client was known to have it, with no step of its own.
func wasNeverUsed(s *state.Sandbox) bool {
	t := s.Timeline
	latest := t.Position.GetLatest()
	return !s.Confirmed && t.Settled && (latest == 0 || t.KeyOf(latest) != t.Own().Key)
}
