package storage

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// partsRecheck is how long a leader relies on having seen a part in the store.
	partsRecheck = 10 * time.Minute
	// partsLookup is well within the time that a gateway waits for a region's readiness.
	partsLookup = 1500 * time.Millisecond
)

// A PartKeeper keeps the store's parts in step with the nodes and the record, in the background,
// so that a first pause does not have to wait for them. It also tells operators what is missing.
type PartKeeper struct {
	term   *term.Term
	nodes  *nodes.Client
	pins   *Pins
	images *Images
	parts  *Parts
}

// partsInUse changes when a node's agent restarts, or first runs a sandbox on an extra image.
type partsInUse struct {
	incarnation uint64
	unused      int
}

// AskNodes has each agent store its parts once, until the term ends. That includes those which
// the agent has kept for snapshots from before parts were stored.
func (k *PartKeeper) AskNodes() {
	// A part that is new to the region is uploaded by one node. The others only hash theirs.
	uploads, checks := k.term.NewWorkers(1), k.term.NewWorkers(term.MaxCommands)
	var asking term.KeyedLock
	var asked term.Map[partsInUse] // by node
	isNew := func(key parts.Key) bool { return !k.parts.isOnRecord(key) }
	for k.term.Sleep(term.Tick) {
		asked.Retain(func(node string) bool { return k.nodes.Fleet.Node(node).Report != nil })
		for _, node := range k.nodes.Fleet.Nodes() {
			report := node.Report
			inUse := partsInUse{report.Incarnation, len(report.UnusedImages)}
			if !k.nodes.HasStore(node) || !storesParts(report) || asked.Get(report.Node) == inUse {
				continue
			}
			workers := checks
			if slices.ContainsFunc(parts.InUseOn(report), isNew) {
				workers = uploads
			}
			workers.TryLocked(&asking, report.Node, func() {
				if k.ask(report.Node) {
					asked.Set(report.Node, inUse)
				}
			})
		}
	}
}

func (k *PartKeeper) ask(node string) bool {
	err := k.parts.storeFrom(k.term.Context(), node, &nodepb.StoreParts{})
	if err != nil && !k.term.IsOver() {
		k.term.Logger.Warn("storing a node's images and runtime; it is tried again", "node", node, "error", err)
		k.term.Sleep(storeRetry)
	}
	return err == nil
}

// WatchStore replaces the parts that the store has lost, and notices when one has become
// garbage, until the term ends.
func (k *PartKeeper) WatchStore() {
	var wanted map[parts.Key]bool
	failing := map[parts.Key]bool{}
	checked := time.Now()
	for k.term.Sleep(storeRetry) {
		before := wanted
		wanted = k.wanted()
		if !maps.Equal(before, wanted) {
			k.pins.NoteGarbage()
		}
		if time.Since(checked) > partsRecheck {
			checked = time.Now()
			for key := range wanted {
				k.lookUp(k.term.Context(), key)
			}
		}
		k.replaceLost(wanted, failing)
	}
}

// replaceLost warns only of a part that was not failing already.
func (k *PartKeeper) replaceLost(wanted, failing map[parts.Key]bool) {
	needed := k.needed()
	for key := range wanted {
		canRewrite := k.parts.isOnRecord(key) && k.parts.uploaderOf(key) != ""
		if !slices.Contains(needed, key) && !canRewrite {
			continue // AskNodes sees to a new one
		}
		err := k.parts.ensureStored(k.term.Context(), key)
		if err != nil && !failing[key] && !k.term.IsOver() {
			k.term.Logger.Warn("the store lacks a part that snapshots need", "part", key.String(), "error", err)
		}
		failing[key] = err != nil
	}
}

// needed returns the parts of the snapshots on record.
func (k *PartKeeper) needed() []parts.Key { return parts.Of(k.term.Record.Needs()...) }

// wanted returns the parts that a snapshot needs, or that a node's sandboxes may come to need.
func (k *PartKeeper) wanted() map[parts.Key]bool {
	wanted := map[parts.Key]bool{}
	// The nodes come first, since a sandbox that is saved meanwhile passes from its node to the record.
	for _, node := range k.nodes.Fleet.Nodes() {
		for _, key := range parts.On(node.Report) {
			wanted[key] = true
		}
	}
	for _, key := range k.needed() {
		wanted[key] = true
	}
	return wanted
}

// spare takes the parts that are, or may be, needed out of what is to be discarded.
func (k *PartKeeper) spare(discard []*nodepb.StoredRef) []*nodepb.StoredRef {
	isPart := func(ref *nodepb.StoredRef) bool { return parts.IsID(ref.Id) }
	if !slices.ContainsFunc(discard, isPart) {
		return discard
	}
	if !k.hasHeardAllNodes() {
		return slices.DeleteFunc(discard, isPart)
	}
	wanted := k.wanted()
	isNeeded := map[string]bool{}
	for _, part := range k.term.Record.Parts() {
		id := parts.Image(part).Id
		isNeeded[id] = isNeeded[id] || wanted[parts.KeyOf(part)]
	}
	// One that is not on record may be an upload under way.
	inUse := k.needed()
	for _, node := range k.nodes.Fleet.Nodes() {
		inUse = append(inUse, parts.InUseOn(node.Report)...)
	}
	anyUnrecorded := slices.ContainsFunc(inUse, func(key parts.Key) bool { return !k.parts.isOnRecord(key) })
	return slices.DeleteFunc(discard, func(ref *nodepb.StoredRef) bool {
		needed, isOnRecord := isNeeded[ref.Id]
		return isPart(ref) && (needed || !isOnRecord && anyUnrecorded)
	})
}

// hasHeardAllNodes is false while a node may have sandboxes whose parts the leader does not know.
func (k *PartKeeper) hasHeardAllNodes() bool {
	for node := range k.term.Record.Assignments() {
		if k.nodes.Fleet.Node(node).Report == nil {
			return false
		}
	}
	return k.nodes.HasHadTimeToHear()
}

// missing looks in the store, and returns the parts that snapshots need and it is not seen to have.
func (k *PartKeeper) missing(ctx context.Context) (missing []parts.Key) {
	needed := k.needed()
	found := make([]bool, len(needed))
	term.ForEach(needed, func(i int, key parts.Key) { found[i] = k.lookUp(ctx, key) })
	for i, key := range needed {
		if !found[i] {
			missing = append(missing, key)
		}
	}
	return missing
}

// lookUp reports whether the store has a part, and forgets having seen the builds that it lacks.
func (k *PartKeeper) lookUp(ctx context.Context, key parts.Key) bool {
	for _, part := range k.parts.builds(key) {
		image := parts.Image(part)
		if k.images.lookUp(ctx, image) == nil {
			return true
		}
		k.images.setSeenIn(image.Id, "") // so that WatchStore replaces it
	}
	return false
}

// nodesWith returns the nodes that answer, and have a part on their own disks.
func (k *PartKeeper) nodesWith(key parts.Key) (names []string) {
	for _, node := range k.nodes.Fleet.Nodes() {
		if node.Reachable && slices.Contains(parts.On(node.Report), key) {
			names = append(names, node.Report.Node)
		}
	}
	return names
}

// Pending says what keeps a new host from restoring the region's snapshots, present or to come.
func (k *PartKeeper) Pending(ctx context.Context) (pending []string) {
	ctx, cancel := context.WithTimeout(ctx, partsLookup)
	defer cancel()
	// Schedulers are upgraded first, with a wait after each, so that wait must not be for a node's upgrade.
	pending = k.describe(slices.DeleteFunc(k.missing(ctx), k.awaitsUpgrade))
	if ctx.Err() != nil {
		pending = []string{"its store is slow to say whether it has the images and runtimes that snapshots need"}
	}
	for _, node := range k.nodes.Fleet.Nodes() {
		if k.nodes.HasStore(node) && storesParts(node.Report) && !k.parts.hasAll(parts.InUseOn(node.Report)) {
			pending = append(pending, fmt.Sprintf("node %s is putting its images and runtime in the store", node.Report.Node))
		}
	}
	return pending
}

// awaitsUpgrade reports whether only nodes that are too old to store a part have it.
func (k *PartKeeper) awaitsUpgrade(key parts.Key) bool {
	isOld := func(node string) bool { return !storesParts(k.nodes.Fleet.Node(node).Report) }
	return k.parts.uploaderOf(key) == "" && slices.ContainsFunc(k.nodesWith(key), isOld)
}

// Problems says which parts snapshots need that the leader has not seen in the store. It asks nobody.
func (k *PartKeeper) Problems() []string {
	if time.Since(k.term.Began) < 2*storeRetry { // WatchStore has yet to look
		return nil
	}
	return k.describe(slices.DeleteFunc(k.needed(), k.parts.has))
}

// AtRisk returns the parts that snapshots need, and that are neither in the store nor on a node
// that stays.
func (k *PartKeeper) AtRisk(ctx context.Context, leaves func(node string) bool) []parts.Key {
	return slices.DeleteFunc(k.missing(ctx), func(key parts.Key) bool {
		return len(slices.DeleteFunc(k.nodesWith(key), leaves)) > 0
	})
}

// Lost says which parts that snapshots need are neither in the store nor on a node.
func (k *PartKeeper) Lost(ctx context.Context) []string {
	return k.describe(k.AtRisk(ctx, func(string) bool { return false }))
}

func (k *PartKeeper) describe(missing []parts.Key) (problems []string) {
	for _, key := range missing {
		problems = append(problems,
			fmt.Sprintf("its store lacks %s, which snapshots or paused sandboxes need; %s", key, k.remedy(key)))
	}
	return problems
}

func (k *PartKeeper) remedy(missing parts.Key) string {
	if uploader := k.parts.uploaderOf(missing); uploader != "" {
		return fmt.Sprintf("node %s is putting it there", uploader)
	}
	if names := k.nodesWith(missing); len(names) > 0 {
		return fmt.Sprintf("upgrade node %s, which has it", names[0])
	}
	return "copy the store back, start a node that has it, or delete them"
}
