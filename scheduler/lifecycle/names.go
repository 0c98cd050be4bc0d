package lifecycle

import (
	"context"
	"maps"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// sweepNamesEvery only bounds the federation's memory. A name is free as soon as its sandbox has ended.
const sweepNamesEvery = time.Minute

// NameRecords are the federation's, of the sandboxes that were born in this region.
type NameRecords interface {
	ListNames(ctx context.Context) (*directorypb.NameRecords, error)
	DropNames(ctx context.Context, ended *directorypb.NameRecords) error
}

// A NameSweeper deletes the name records of sandboxes that have ended.
type NameSweeper struct {
	term    *term.Term
	records NameRecords
}

// Run sweeps until the term ends.
func (n *NameSweeper) Run() {
	for n.term.Sleep(sweepNamesEvery) {
		_ = n.sweep(n.term.Context()) // or the next sweep does
	}
}

func (n *NameSweeper) sweep(ctx context.Context) error {
	records, err := n.records.ListNames(ctx)
	if err != nil || len(records.Ids) == 0 {
		return err
	}
	// Each was on record here before it got its name, unless this leader has been deposed unawares.
	if err := n.term.Log.Prove(); err != nil {
		return err
	}
	maps.DeleteFunc(records.Ids, func(_, id string) bool {
		// The name also leads to the timeline that its sandbox has left here.
		return n.term.Record.MayLive(id) || state.TimelinesOf(n.term.Record).Ended(id) != nil
	})
	if len(records.Ids) == 0 {
		return nil
	}
	return n.records.DropNames(ctx, records)
}
