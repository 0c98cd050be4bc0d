package scheduler

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/scheduler/placement"
)

// This file keeps the store's parts in step with the nodes and the record, in the background,
// so that a first pause does not have to wait for them.

const (
	// partsRetry is how often the leader looks for parts that are lacking, or no longer needed.
	partsRetry = 5 * time.Second
	// partsRecheck is how long it relies on having seen one in the store.
	partsRecheck = 10 * time.Minute
	// partsLookup is well within the time that a gateway gives GetFitness.
	partsLookup = 1500 * time.Millisecond
)

// askNodes has each agent store its parts once. That includes those which it has
// kept for snapshots from before parts were stored.
func (k partKeeper) askNodes() {
	// A part that is new to the region is uploaded by one node. The others only hash theirs.
	uploads, checks := k.newChores(1), k.newChores(maxCommands)
	defer uploads.finish()
	defer checks.finish()
	var asked memos[uint64] // the agent's incarnation, by node
	for k.sleep(tick) {
		asked.keep(func(node string) bool { return k.fleet.Node(node).Report != nil })
		for _, node := range k.fleet.Nodes() {
			name, incarnation := node.Report.Node, node.Report.Incarnation
			if !k.isMember(node) || !storesParts(node.Report) || asked.get(name) == incarnation {
				continue
			}
			queue := checks
			if slices.ContainsFunc(parts.On(node.Report), func(key parts.Key) bool { return !k.isOnRecord(key) }) {
				queue = uploads
			}
			queue.try("parts of "+name, func() {
				err := k.storeFrom(k.ctx, name, &nodepb.StoreParts{})
				if err == nil {
					asked.edit(name, func(last *uint64) { *last = incarnation })
				} else if k.ctx.Err() == nil {
					k.cfg.Logger.Warn("storing a node's images and runtime; it is tried again", "node", name, "error", err)
					k.sleep(partsRetry)
				}
			})
		}
	}
}

// watchStore replaces the parts that the store has lost, and says when one has become garbage.
func (k partKeeper) watchStore() {
	var wanted map[parts.Key]bool
	warned := map[parts.Key]bool{}
	for checked := time.Now(); k.sleep(partsRetry); {
		before := wanted
		wanted = k.wanted()
		if !maps.Equal(before, wanted) {
			k.garbage.notice()
		}
		if time.Since(checked) > partsRecheck {
			checked = time.Now()
			for key := range wanted {
				k.lookUp(k.ctx, key)
			}
		}
		needed := parts.Of(k.record.Needs()...)
		for key := range wanted {
			if !slices.Contains(needed, key) && (!k.isOnRecord(key) || k.holderOf(key) == "") {
				continue // askNodes sees to a new one
			}
			err := k.secure(k.ctx, key)
			if err != nil && !warned[key] && k.ctx.Err() == nil {
				k.cfg.Logger.Warn("the store lacks a part that snapshots need", "part", key.String(), "error", err)
			}
			warned[key] = err != nil
		}
	}
}

// wanted returns the parts that a snapshot needs, or that a node's sandboxes may come to need.
func (k partKeeper) wanted() map[parts.Key]bool {
	wanted := map[parts.Key]bool{}
	// The nodes first: a sandbox that is saved meanwhile passes from its node to the record.
	for _, node := range k.fleet.Nodes() {
		for _, key := range parts.On(node.Report) {
			wanted[key] = true
		}
	}
	for _, key := range parts.Of(k.record.Needs()...) {
		wanted[key] = true
	}
	return wanted
}

// spare takes the parts that are, or may be, needed out of what is to be discarded.
func (k partKeeper) spare(discard []*nodepb.StoredRef) []*nodepb.StoredRef {
	isPart := func(ref *nodepb.StoredRef) bool { return parts.IsID(ref.Id) }
	if !slices.ContainsFunc(discard, isPart) {
		return discard
	}
	if !k.hasHeardAllNodes() {
		return slices.DeleteFunc(discard, isPart)
	}
	wanted, isNeeded := k.wanted(), map[string]bool{}
	for _, part := range k.record.Parts() {
		id := parts.Image(part).Id
		isNeeded[id] = isNeeded[id] || wanted[parts.KeyOf(part)]
	}
	// One that is not on record may be an upload under way.
	maps.DeleteFunc(wanted, func(key parts.Key, _ bool) bool { return k.isOnRecord(key) })
	anyUnrecorded := len(wanted) > 0
	return slices.DeleteFunc(discard, func(ref *nodepb.StoredRef) bool {
		needed, isOnRecord := isNeeded[ref.Id]
		return isPart(ref) && (needed || !isOnRecord && anyUnrecorded)
	})
}

// hasHeardAllNodes is false while a node may have sandboxes whose parts the leader does not know.
func (k partKeeper) hasHeardAllNodes() bool {
	for node := range k.record.Fingerprints() {
		if k.fleet.Node(node).Report == nil {
			return false
		}
	}
	return time.Since(k.began) > placement.QuietAfter
}

// missing looks in the store, and returns the parts that snapshots need and it is not seen to have.
func (k partKeeper) missing(ctx context.Context) (missing []parts.Key) {
	needed := parts.Of(k.record.Needs()...)
	found := make([]bool, len(needed))
	var lookups errgroup.Group
	lookups.SetLimit(maxCommands)
	for i, key := range needed {
		lookups.Go(func() error {
			found[i] = k.lookUp(ctx, key)
			return nil
		})
	}
	_ = lookups.Wait()
	for i, key := range needed {
		if !found[i] {
			missing = append(missing, key)
		}
	}
	return missing
}

// lookUp reports whether the store has a part, and forgets having seen the builds that it lacks.
func (k partKeeper) lookUp(ctx context.Context, key parts.Key) bool {
	for _, part := range k.builds(key) {
		image := parts.Image(part)
		if k.fetchImage(ctx, image, nil) == nil {
			return true
		}
		k.images.edit(image.Id, func(m *imageMemo) { m.storeID = "" }) // so that watchStore replaces it
	}
	return false
}

// holders returns the nodes that answer, and have a part on their own disks.
func (k partKeeper) holders(key parts.Key) (names []string) {
	for _, node := range k.fleet.Nodes() {
		if node.Reachable && slices.Contains(parts.On(node.Report), key) {
			names = append(names, node.Report.Node)
		}
	}
	return names
}

// pending says what keeps a new host from restoring the region's snapshots, present or to come.
func (k partKeeper) pending(ctx context.Context) (pending []string) {
	ctx, cancel := context.WithTimeout(ctx, partsLookup)
	defer cancel()
	for _, key := range k.missing(ctx) {
		// Schedulers are upgraded first, with a wait after each, so that wait must not be for a node's upgrade.
		if !k.awaitsUpgrade(key) {
			pending = append(pending, k.describeMissing(key))
		}
	}
	if ctx.Err() != nil {
		pending = []string{"its store is slow to say whether it has the images and runtimes that snapshots need"}
	}
	for _, node := range k.fleet.Nodes() {
		if !k.isMember(node) || !storesParts(node.Report) {
			continue
		}
		if slices.ContainsFunc(parts.On(node.Report), func(key parts.Key) bool { return !k.isStored(key) }) {
			pending = append(pending, fmt.Sprintf("node %s is putting its images and runtime in the store", node.Report.Node))
		}
	}
	return pending
}

// awaitsUpgrade reports whether only nodes that are too old to store a part have it.
func (k partKeeper) awaitsUpgrade(key parts.Key) bool {
	isOld := func(node string) bool { return !storesParts(k.fleet.Node(node).Report) }
	return k.holderOf(key) == "" && slices.ContainsFunc(k.holders(key), isOld)
}

// unstored says which parts snapshots need that the leader has not seen in the store. It asks nobody.
func (k partKeeper) unstored() (problems []string) {
	if time.Since(k.began) < 2*partsRetry { // watchStore has yet to look
		return nil
	}
	for _, key := range parts.Of(k.record.Needs()...) {
		if !k.isStored(key) {
			problems = append(problems, k.describeMissing(key))
		}
	}
	return problems
}

// unsafe returns the parts that snapshots need, and that are neither in the store nor on a
// node that stays.
func (k partKeeper) unsafe(ctx context.Context, leaves func(node string) bool) []parts.Key {
	return slices.DeleteFunc(k.missing(ctx), func(key parts.Key) bool {
		return len(slices.DeleteFunc(k.holders(key), leaves)) > 0
	})
}

// lost says which parts are neither in the store nor on a node.
func (k partKeeper) lost(ctx context.Context) (lost []string) {
	for _, key := range k.unsafe(ctx, func(string) bool { return false }) {
		lost = append(lost, k.describeMissing(key))
	}
	return lost
}

func (k partKeeper) describeMissing(key parts.Key) string {
	problem := fmt.Sprintf("its store lacks %s, which snapshots or paused sandboxes need", key)
	if holder := k.holderOf(key); holder != "" {
		return fmt.Sprintf("%s; node %s is putting it there", problem, holder)
	}
	if holders := k.holders(key); len(holders) > 0 {
		return fmt.Sprintf("%s; upgrade node %s, which has it", problem, holders[0])
	}
	return problem + "; copy the store back, start a node that has it, or delete them"
}
