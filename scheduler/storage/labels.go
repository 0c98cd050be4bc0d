package storage

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/labels"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// labelWait is the longest that a pause or a snapshot waits for its label.
	labelWait = 5 * time.Second
	// labelCheckpointsEvery is how far a label may be behind a sandbox's periodic checkpoints.
	// The checkpoint that it names stays in the store meanwhile.
	labelCheckpointsEvery = time.Minute
)

// ErrNoLabeller means that no node can read or write labels now.
var ErrNoLabeller = failure.Errorf(failure.Unavailable, "no node of this release can read the region's store")

// Labels keeps the store's labels in step with the record. It is safe for concurrent use.
type Labels struct {
	term   *term.Term
	nodes  *nodes.Client
	writer *labels.Writer
	// storeChecked says that the store has no watermark which the record lacks.
	storeChecked atomic.Bool
}

func newLabels(t *term.Term, client *nodes.Client) *Labels {
	l := &Labels{term: t, nodes: client}
	l.writer = labels.NewWriter(t.Record, l.runJob)
	return l
}

func (l *Labels) runJob(ctx context.Context, job *nodepb.Job) (*nodepb.Reply, error) {
	able := slices.DeleteFunc(l.nodes.Fleet.Nodes(), func(node placement.Node) bool {
		return !l.nodes.HasStore(node) || !node.Report.HasLabels
	})
	if len(able) == 0 {
		return nil, ErrNoLabeller
	}
	return l.nodes.CompleteJob(ctx, able[rand.IntN(len(able))].Report.Node, job)
}

// observe has the labels of saved sandboxes follow the record.
func (l *Labels) observe(entry *statepb.Entry, touched []*state.Sandbox) {
	isPeriodic := entry.GetCheckpointed() != nil || entry.GetSetOwnership().GetCheckpoint() != nil
	for _, s := range touched {
		switch {
		case s.LastSaved() == nil:
		case isPeriodic:
			l.writer.Defer(s.Tenant, s.Id)
		default:
			l.writer.Note(s.Tenant, s.Id)
		}
	}
}

// Note has the label of a sandbox or a snapshot written soon.
func (l *Labels) Note(tenant, id string) { l.writer.Note(tenant, id) }

// Await is for a call that has saved something. That is safe without its label, which Run goes
// on trying to write.
func (l *Labels) Await(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, labelWait)
	defer cancel()
	_ = l.flush(ctx)
}

// ReadAll returns the store's labels.
func (l *Labels) ReadAll(ctx context.Context) ([]*schedulerpb.Label, error) {
	return labels.ReadAll(ctx, l.runJob)
}

// flush brings the store's labels up to date. It returns term.ErrQuarantined if the store has
// seen a later record. Nothing in the store may be deleted unless it has succeeded.
func (l *Labels) flush(ctx context.Context) error {
	if !l.storeChecked.Load() {
		watermark, err := labels.Watermark(ctx, l.runJob)
		if err != nil {
			return err
		}
		if err := l.term.CheckWatermark("the store", watermark); err != nil {
			return err
		}
		l.storeChecked.Store(true)
	}
	return l.writer.Flush(ctx)
}

// Run writes labels as the record changes, until the term ends.
func (l *Labels) Run() {
	ctx := l.term.Context()
	var audited time.Time
	caughtUp := time.Now()
	failing := false
	for l.term.Sleep(term.Tick) {
		if time.Since(caughtUp) > labelCheckpointsEvery {
			l.writer.NoteDeferred()
			caughtUp = time.Now()
		}
		err := l.flush(ctx)
		if err == nil && time.Since(audited) > sweepEvery {
			err = l.writer.Audit(ctx)
			if err == nil {
				audited = time.Now()
			}
		}
		if err == nil || errors.Is(err, ErrNoLabeller) || errors.Is(err, term.ErrQuarantined) {
			failing = false
			continue
		}
		if !failing && !l.term.IsOver() {
			l.term.Logger.Warn("writing labels to the store; it is tried again", "error", err)
		}
		failing = true
		l.term.Sleep(storeRetry)
	}
}
