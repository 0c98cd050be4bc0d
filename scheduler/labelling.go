package scheduler

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/labels"
	"skerry.dev/skerry/scheduler/state"
)

const (
	// labelWait is the longest that a pause or a snapshot waits for its label.
	labelWait = 5 * time.Second
	// labelCheckpointsEvery is how far a label may be behind a sandbox's periodic checkpoints.
	// The one that it names stays in the store meanwhile.
	labelCheckpointsEvery = time.Minute
)

var errNoLabeller = unavailable("no node of this release can read the region's store")

// workOnLabels is a labels.Worker.
func (l *leader) workOnLabels(ctx context.Context, job *nodepb.Job) (*nodepb.Reply, error) {
	var able []string
	for _, node := range l.fleet.Nodes() {
		if l.isMember(node) && node.Report.HasLabels {
			able = append(able, node.Report.Node)
		}
	}
	if len(able) == 0 {
		return nil, errNoLabeller
	}
	return l.complete(ctx, able[rand.IntN(len(able))], job)
}

// flushLabels brings the store's labels up to date. It returns errBehind if the store has
// seen a later record. Nothing in the store may be deleted unless it has succeeded.
func (l *leader) flushLabels(ctx context.Context) error {
	if !l.storeChecked.Load() {
		watermark, err := labels.Watermark(ctx, l.workOnLabels)
		if err != nil {
			return err
		}
		if err := l.checkWatermark("the store", watermark); err != nil {
			return err
		}
		l.storeChecked.Store(true)
	}
	return l.labels.Flush(ctx)
}

// noteChange has a sandbox's label follow an entry.
func (l *leader) noteChange(s *state.Sandbox, entry *statepb.Entry) {
	switch {
	case s.LastSaved() == nil:
	case entry.GetCheckpointed() != nil, entry.GetSetOwnership().GetCheckpoint() != nil:
		l.labels.Defer(s.Tenant, s.Id)
	default:
		l.labels.Note(s.Tenant, s.Id)
	}
}

// awaitLabels is for a call that has saved something. It is safe without its label, which
// keepLabels goes on trying to write.
func (l *leader) awaitLabels(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, labelWait)
	defer cancel()
	_ = l.flushLabels(ctx)
}

// keepLabels writes labels as the record changes.
func (l *leader) keepLabels() {
	var audited time.Time
	failing := false
	caughtUp := time.Now()
	for l.sleep(tick) {
		if time.Since(caughtUp) > labelCheckpointsEvery {
			l.labels.NoteDeferred()
			caughtUp = time.Now()
		}
		err := l.flushLabels(l.ctx)
		if err == nil && time.Since(audited) > sweepEvery {
			err = l.labels.Audit(l.ctx)
			if err == nil {
				audited = time.Now()
			}
		}
		if err == nil || errors.Is(err, errNoLabeller) || errors.Is(err, errBehind) {
			failing = false
			continue
		}
		if !failing && l.ctx.Err() == nil {
			l.cfg.Logger.Warn("writing labels to the store; it is tried again", "error", err)
		}
		failing = true
		l.sleep(garbageRetry)
	}
}
