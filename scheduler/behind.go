package scheduler

import (
	"errors"
	"fmt"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/state"
)

// A scheduler that was started from an old copy of its directory would take all that is newer
// for garbage. So a leader destroys nothing on a node or in the store before it has seen their
// watermark. If its record lacks that, it holds the region, as after a restore.

// maxStamps is how many nodes get the watermark in a tick for its own sake. The others get
// it with their next command.
const maxStamps = 16

var errBehind = errors.New("the region's record is out of date")

// stamp gives a command the record's watermark, unless that would overwrite the evidence
// that the record is behind.
func (l *leader) stamp(node string, command *nodepb.Command) {
	report := l.fleet.Node(node).Report
	if report != nil && !l.record.OperatorState().Quarantined && !l.record.Lacks(report.Watermark) {
		command.Watermark = l.record.Watermark()
	}
}

// needsStamp reports whether a node has sandboxes that are newer than its watermark.
func (l *leader) needsStamp(report *nodepb.Report) bool {
	return report.HasLabels && report.Watermark < l.record.ChangedOn(report.Node)
}

func (l *leader) sendStamp(node string) {
	_, _ = l.send(node, &nodepb.Command{Kind: &nodepb.Command_Drop{Drop: &nodepb.Drop{}}}, commandTimeout)
}

// checkNode holds the region, and returns errBehind, if a node has seen a later record.
func (l *leader) checkNode(report *nodepb.Report) error {
	if l.record.OperatorState().Quarantined { // a moment ago, for another's sake
		return errBehind
	}
	// An empty node of another store has nothing to lose. It forgets its watermark if it joins ours.
	isStranger := report.GetStoreId() != l.record.StoreID() && report.GetSandboxes() == 0
	if isStranger {
		return nil
	}
	return l.checkWatermark("node "+report.GetNode(), report.GetWatermark())
}

func (l *leader) checkWatermark(witness string, watermark int64) error {
	if !l.record.Lacks(watermark) {
		return nil
	}
	seen := time.UnixMilli(watermark).UTC().Format(time.RFC3339)
	why := fmt.Sprintf("%s has seen changes of %s that its record lacks", witness, seen)
	// This fails only if the term is over. The next leader then finds the same.
	err := l.changeOrders(l.ctx, func(o *schedulerpb.OperatorState) {
		if !o.Quarantined {
			o.Quarantined, o.Behind, o.TermBase = true, why, state.NextTermBase(o, time.Now())
		}
	})
	if err == nil {
		l.cfg.Logger.Error("this scheduler was started from an old copy of its directory, and deletes nothing; "+
			"run `skerry restore finish` to adopt what is newer", "evidence", why)
	}
	return errBehind
}
