package storage

import (
	"slices"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/timelinepb"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// gatherGarbage lets one collection serve a burst of deletes.
	gatherGarbage = time.Second
	// sweepEvery finds what a node has written after it was given up on.
	sweepEvery = time.Hour
	storeRetry = 5 * time.Second
	// After a collection, the store has restRatio times as long to itself.
	restRatio = 5
	// maxDiscards keeps a collection's command within one message.
	maxDiscards = 4096
)

// A Collector frees what the store need not keep.
type Collector struct {
	term   *term.Term
	nodes  *nodes.Client
	pins   *Pins
	images *Images
	parts  *PartKeeper
	labels *Labels
}

// observe notices the garbage that a removal leaves.
func (c *Collector) observe(entry *statepb.Entry, touched []*state.Sandbox) {
	leavesGarbage := func(s *state.Sandbox) bool {
		return s.Saved != nil || s.Pausing != nil || s.Durable() || c.images.mayBeLastUser(s)
	}
	if entry.GetRemove() != nil && slices.ContainsFunc(touched, leavesGarbage) {
		c.pins.NoteGarbage()
	}
}

// Run collects until the term ends. It stays with one node until that fails, since a node reads
// each manifest only once.
func (c *Collector) Run() {
	var node string
	failing := false
	for c.term.SleepUntil(c.pins.garbage, sweepEvery) && c.term.Sleep(gatherGarbage) {
		if failing {
			node = ""
		}
		var err error
		if node, err = c.nodes.StoreReader(node); err != nil {
			c.pins.NoteGarbage()
			continue
		}
		began := time.Now()
		again, err := c.collect(node)
		if err != nil && !failing && !c.term.IsOver() {
			c.term.Logger.Warn("collecting the store's garbage; it is tried again", "error", err)
		}
		failing = err != nil
		if again || failing {
			c.pins.NoteGarbage()
		}
		if failing {
			c.term.Sleep(storeRetry)
		} else {
			c.term.Sleep(restRatio * time.Since(began))
		}
	}
}

// collect has a node delete garbage, and reports whether some is left.
func (c *Collector) collect(node string) (again bool, _ error) {
	ctx := c.term.Context()
	c.pins.beginCollection()
	var discard []*nodepb.StoredRef
	err := eachPage(ctx, c.nodes, node, func(page []*nodepb.StoredRef) bool {
		discard = append(discard, c.garbageIn(page)...)
		return len(discard) <= maxDiscards
	})
	if err != nil {
		return false, err
	}
	again = len(discard) > maxDiscards
	discard = discard[:min(len(discard), maxDiscards)]
	if err := c.checkSafeToDelete(); err != nil {
		return false, err
	}

	var cached []string
	for _, ref := range discard {
		cached = append(cached, ref.Id)
	}
	if len(cached) > 0 {
		term.ForEach(c.nodes.WithStore(), func(_ int, other string) { c.nodes.Drop(other, cached...) })
	}
	collect := &nodepb.Collect{Discard: discard}
	reply, err := c.nodes.CompleteJob(ctx, node, &nodepb.Job{Kind: &nodepb.Job_Collect{Collect: collect}})
	return again || reply.GetMore(), err
}

// garbageIn takes all that is needed out of a page of the store's listing.
func (c *Collector) garbageIn(page []*nodepb.StoredRef) []*nodepb.StoredRef {
	c.pins.whileUnchanged(func(isPinned func(string) bool) {
		var tails []*nodepb.StoredRef
		page = slices.DeleteFunc(page, func(ref *nodepb.StoredRef) bool {
			if isPinned(ref.Id) {
				return true
			}
			if tail := c.unusedTailOf(ref); tail != nil {
				tails = append(tails, tail)
			}
			return c.term.Record.Uses(ref.Id)
		})
		page = append(page, tails...)
	})
	page = c.parts.spare(c.images.spare(page))
	for _, ref := range page {
		c.images.forget(ref.Id)
	}
	return page
}

// unusedTailOf is for a timeline's log that only forks have any more. It names the steps after the last
// that they have inherited, if the store still has any. For anything else it returns nil.
func (c *Collector) unusedTailOf(ref *nodepb.StoredRef) *nodepb.StoredRef {
	key, _, isLog := timelinepb.ParseLogID(ref.Id)
	if !isLog {
		return nil
	}
	last, isUsed := state.TimelinesOf(c.term.Record).LastOf(key)
	if !isUsed || ref.LastStep <= last {
		return nil
	}
	return &nodepb.StoredRef{Tenant: ref.Tenant, Id: timelinepb.LogID(key, last+1)}
}

// checkSafeToDelete fails unless the record is known to be the region's latest.
func (c *Collector) checkSafeToDelete() error {
	// No label may name what is discarded. This also reads the store's watermark, so if no node
	// can, as none of the first release can, the garbage waits.
	c.labels.writer.NoteDeferred()
	if err := c.labels.flush(c.term.Context()); err != nil {
		return err
	}
	for _, node := range c.nodes.Fleet.Nodes() {
		if err := c.nodes.CheckWatermark(node.Report); err != nil {
			return err
		}
	}
	// A leader that has been replaced does not know what is needed now.
	if err := c.term.Log.Verify(); err != nil {
		return err
	}
	return c.term.Context().Err()
}
