package scheduler

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/scheduler/placement"
)

// A snapshot's ID is on record, or pinned by the leader, before a node writes any
// of it, and never comes back once it is neither. So whatever the store is seen to
// have, and is then found to be neither, can be discarded however late. That holds only
// of a record that has not gone back in time, which each round checks first.

const (
	// gatherGarbage lets one round serve a burst of deletes.
	gatherGarbage = time.Second
	// sweepEvery finds what a node has written after it was given up on.
	sweepEvery   = time.Hour
	garbageRetry = 5 * time.Second
	// After a round, the store has restRatio times as long to itself.
	restRatio = 5
	// maxDiscards keeps a round's command within one message.
	maxDiscards = 4096

	// A round costs some dozens of requests, so checkpoints that have been replaced wait for
	// one until they reach any of these.
	replacedFor      = 15 * time.Minute
	maxReplaced      = maxDiscards / 2
	maxReplacedBytes = 1 << 30
)

// garbage knows which snapshots a call is using, though they may not be on record.
type garbage struct {
	noticed chan struct{}

	mu     sync.Mutex
	pinned map[string]int
	// These are of the checkpoints that have been replaced since the last round began.
	replaced      int
	replacedBytes int64
	overdue       *time.Timer // nil while there are none
}

func newGarbage() *garbage {
	g := &garbage{noticed: make(chan struct{}, 1), pinned: map[string]int{}}
	g.notice() // of the last leader's
	return g
}

// notice says that the store may have something that is no longer needed.
func (g *garbage) notice() {
	select {
	case g.noticed <- struct{}{}:
	default:
	}
}

// noticeCheckpoint is notice, for a checkpoint that has replaced another. What it has added
// to the store stands for what the other leaves.
func (g *garbage) noticeCheckpoint(saved *nodepb.Saved) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.replaced++
	g.replacedBytes += saved.GetAddedBytes()
	if g.overdue == nil {
		g.overdue = time.AfterFunc(replacedFor, g.notice)
	}
	if g.replaced >= maxReplaced || g.replacedBytes >= maxReplacedBytes {
		g.notice()
	}
}

func (g *garbage) beginRound() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.overdue != nil {
		g.overdue.Stop()
	}
	g.replaced, g.replacedBytes, g.overdue = 0, 0, nil
}

func (g *garbage) pin(id string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pinned[id]++
}

func (g *garbage) unpin(id string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pinned[id]--
	if g.pinned[id] == 0 {
		delete(g.pinned, id)
	}
}

// pinStored keeps a snapshot that is on record, even if it is deleted meanwhile. It
// reports false if that has happened already, or saved is nil.
func (l *leader) pinStored(saved *nodepb.Saved) (unpin func(), ok bool) {
	id := saved.GetId()
	l.garbage.pin(id)
	unpinImage := l.pinImage(saved.GetSpec().GetImage())
	unpin = func() {
		unpinImage()
		l.garbage.unpin(id)
		if saved != nil && !l.record.Uses(id) {
			l.garbage.notice()
		}
	}
	if ok = l.record.Uses(id); !ok {
		unpin()
	}
	return unpin, ok
}

func (l *leader) isNeeded(ref *nodepb.StoredRef) bool {
	l.garbage.mu.Lock() // held for both, since a call passes from one to the other
	defer l.garbage.mu.Unlock()
	return l.garbage.pinned[ref.Id] > 0 || l.record.Uses(ref.Id)
}

// collectGarbage has a node free what the store need not keep. It stays with one until that
// fails, since a node reads each manifest only once.
func (l *leader) collectGarbage() {
	var collector string
	for failing := false; ; {
		select {
		case <-l.ctx.Done():
			return
		case <-l.garbage.noticed:
		case <-time.After(sweepEvery):
		}
		l.sleep(gatherGarbage)
		members := l.members()
		if len(members) == 0 {
			l.garbage.notice()
			continue
		}
		if failing || !slices.Contains(members, collector) {
			collector = members[rand.IntN(len(members))]
		}
		began := time.Now()
		l.garbage.beginRound()
		again, err := l.collect(collector, members)
		rest := restRatio * time.Since(began)
		if err != nil && !failing && l.ctx.Err() == nil {
			l.cfg.Logger.Warn("collecting the store's garbage; it is tried again", "error", err)
		}
		failing = err != nil
		if failing {
			rest = garbageRetry
		}
		if again || failing {
			l.garbage.notice()
		}
		l.sleep(rest)
	}
}

// members returns the reachable nodes that have joined the store.
func (l *leader) members() (names []string) {
	for _, node := range l.fleet.Nodes() {
		if l.isMember(node) {
			names = append(names, node.Report.Node)
		}
	}
	return names
}

func (s *scheduler) isMember(node placement.Node) bool {
	return node.HasJoined(s.record.StoreID())
}

// collect takes one round, and reports whether another is needed.
func (l *leader) collect(collector string, members []string) (again bool, err error) {
	var discard []*nodepb.StoredRef
	for after, more := (&nodepb.StoredRef{}), true; more && !again; {
		page, err := l.complete(l.ctx, collector, &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_ListAfter{ListAfter: after}})
		if err != nil {
			return false, err
		}
		more = page.More && len(page.Stored) > 0
		if more {
			after = page.Stored[len(page.Stored)-1]
		}
		discard = append(discard, l.spareImages(slices.DeleteFunc(page.Stored, l.isNeeded))...)
		again = len(discard) > maxDiscards
	}
	discard = discard[:min(len(discard), maxDiscards)]
	// No label may name what is discarded. If no node can read the store's watermark, as none
	// of the first release can, the garbage waits.
	l.labels.NoteDeferred()
	if err := l.flushLabels(l.ctx); err != nil {
		return false, err
	}
	for _, node := range l.fleet.Nodes() {
		if err := l.checkNode(node.Report); err != nil {
			return false, err
		}
	}
	// A leader that has been replaced does not know what is needed now.
	if err := cmp.Or(l.log.Verify(), l.ctx.Err()); err != nil {
		return false, err
	}

	var cached []string
	for _, ref := range discard {
		cached = append(cached, ref.Id)
	}
	var drops errgroup.Group
	drops.SetLimit(maxCommands)
	for _, node := range members {
		drops.Go(func() error {
			l.drop(node, cached...)
			return nil
		})
	}
	_ = drops.Wait()
	reply, err := l.complete(l.ctx, collector, &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_Collect{Collect: &nodepb.Collect{Discard: discard}}})
	return again || reply.GetMore(), err
}

// drop frees a node's own copies of snapshots. If it does not hear, they age out.
func (l *leader) drop(node string, snapshotIDs ...string) {
	if len(snapshotIDs) > 0 {
		_, _ = l.send(node, &nodepb.Command{Kind: &nodepb.Command_Drop{Drop: &nodepb.Drop{SnapshotIds: snapshotIDs}}}, commandTimeout)
	}
}
