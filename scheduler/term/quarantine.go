package term

import (
	"fmt"
	"time"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/state"
)

// A scheduler that was started from an old copy of its files would take all that is newer for
// garbage. So a leader destroys nothing on a node or in the store before it has seen their
// watermark (see state.History). If its record lacks that, it quarantines the region, as after
// a restore from a backup.

// ErrQuarantined is the answer to every call while the region is quarantined.
var ErrQuarantined = failure.Errorf(failure.Unavailable,
	"its record has gone back in time, and it waits for an operator to run `skerry restore finish`")

// CheckWatermark quarantines the region, and returns ErrQuarantined, if a node or the store has
// seen a later record than this one.
func (t *Term) CheckWatermark(witness string, watermark int64) error {
	if !t.Record.History().Lacks(watermark) {
		return nil
	}
	seen := time.UnixMilli(watermark).UTC().Format(time.RFC3339)
	why := fmt.Sprintf("%s has seen changes of %s that its record lacks", witness, seen)
	// This fails only if the term is over. The next leader then finds the same.
	err := t.ChangeOperatorState(t.ctx, func(o *schedulerpb.OperatorState) {
		if !o.Quarantined {
			o.Quarantined = true
			o.Behind = why
			o.TermBase = state.NextTermBase(o, time.Now())
		}
	})
	if err == nil {
		t.Logger.Error("this scheduler was started from an old copy of its directory, and deletes nothing; "+
			"run `skerry restore finish` to adopt what is newer", "evidence", why)
	}
	return ErrQuarantined
}
