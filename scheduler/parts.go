package scheduler

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/placement"
)

// A snapshot restores only with its parts: the stock image, the guest image and the runtime
// that it ran on. Nodes put theirs in the store, and the record has their digests. A node
// runs a part as root, so a digest gets on record only from one of the region's own nodes,
// or from a shared region. Whoever can only write the store cannot add one.

// A partKeeper gets parts into the store, and from there to the nodes that lack them.
type partKeeper struct{ *leader }

func (l *leader) parts() partKeeper { return partKeeper{l} }

// errPartLost is about one that no node has, and that the record has no digest of.
var errPartLost = errors.New("neither the store nor a node has it")

// builds returns those of a part that are on record.
func (k partKeeper) builds(key parts.Key) (found []*nodepb.Part) {
	for _, part := range k.record.Parts() {
		if parts.KeyOf(part) == key {
			found = append(found, part)
		}
	}
	return found
}

func (k partKeeper) isOnRecord(key parts.Key) bool { return len(k.builds(key)) > 0 }

// isStored goes by what this leader has seen of the store.
func (k partKeeper) isStored(key parts.Key) bool {
	return slices.ContainsFunc(k.builds(key), func(part *nodepb.Part) bool {
		return k.hasImage(k.images.get(parts.Image(part).Id))
	})
}

// holderOf returns a node that can put a part in the store, or "".
func (k partKeeper) holderOf(key parts.Key) string {
	for _, node := range k.fleet.Nodes() {
		if k.isMember(node) && storesParts(node.Report) && slices.Contains(parts.On(node.Report), key) {
			return node.Report.Node
		}
	}
	return ""
}

// storesParts is false of a node that has yet to be upgraded.
func storesParts(node *nodepb.Report) bool { return node.GetArchitecture() != "" }

// add puts builds on record.
func (k partKeeper) add(builds []*nodepb.Part) error {
	var added []*nodepb.Part
	for _, part := range builds {
		isKnown := slices.ContainsFunc(k.record.Parts(), func(known *nodepb.Part) bool { return proto.Equal(known, part) })
		if parts.IsWhole(part) && !isKnown {
			added = append(added, part)
		}
	}
	if len(added) == 0 {
		return nil
	}
	_, err := k.commit(&statepb.Entry{Kind: &statepb.Entry_AddParts{AddParts: &nodepb.Parts{Parts: added}}})
	return err
}

// storeFrom has a node put parts in the store, and records them.
func (k partKeeper) storeFrom(ctx context.Context, node string, order *nodepb.StoreParts) error {
	storeID := k.record.StoreID()
	reply, err := k.complete(ctx, node, &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_StoreParts{StoreParts: order}})
	if err != nil {
		return err
	}
	if err := k.add(reply.Parts); err != nil {
		return err
	}
	for _, part := range reply.Parts {
		if parts.IsWhole(part) {
			k.images.edit(parts.Image(part).Id, func(m *imageMemo) { m.storeID = storeID })
		}
	}
	return nil
}

// recordCaptured is called before a job's result is acted on. The node has put a snapshot's parts
// in the store with it, but another can fetch them only once the record has their digests.
func (k partKeeper) recordCaptured(ctx context.Context, node string, job *nodepb.Job, reply *nodepb.Reply) error {
	capture, needs := job.GetCapture(), reply.GetSaved().GetNeeds()
	if capture == nil || capture.Purpose == nodepb.Capture_PURPOSE_FORK || !storesParts(reply.Report) {
		return nil
	}
	if !slices.ContainsFunc(parts.Of(needs), func(key parts.Key) bool { return !k.isStored(key) }) {
		return nil
	}
	return k.storeFrom(ctx, node, &nodepb.StoreParts{Needs: []*nodepb.Needs{needs}})
}

// secure returns nil once the store has a part: from a node, or else from another region.
func (k partKeeper) secure(ctx context.Context, key parts.Key) error {
	if k.isStored(key) {
		return nil
	}
	if holder := k.holderOf(key); holder != "" {
		return k.storeFrom(ctx, holder, &nodepb.StoreParts{Needs: []*nodepb.Needs{key.Needs()}})
	}
	err := errPartLost
	for _, part := range k.builds(key) {
		if err = k.awaitImage(ctx, parts.Image(part)); err == nil {
			return nil
		}
	}
	return err
}

// reserve is Fleet.Reserve. If no node that has a snapshot's parts can take it, it turns to
// those that could fetch them, and equip has to follow.
func (k partKeeper) reserve(req placement.Request) (*placement.Reservation, error) {
	reservation, err := k.fleet.Reserve(req)
	noRoom, _ := errors.AsType[*placement.NoRoomError](err)
	if noRoom == nil || noRoom.Incompatible == 0 {
		return reservation, err
	}
	needs, others, anyCanFetch := req.From.GetNeeds(), map[string]bool{}, false
	maps.Copy(others, req.Refused)
	for _, node := range k.fleet.Nodes() {
		if !k.canRun(node.Report, needs) {
			others[node.Report.Node] = true
		} else if !needs.MetBy(node.Report) {
			anyCanFetch = true
		}
	}
	if !anyCanFetch {
		return nil, err
	}
	req.From, req.Refused = proto.CloneOf(req.From), others
	req.From.Needs = machineOf(needs)
	return k.fleet.Reserve(req)
}

// machineOf returns the needs that no part can meet.
func machineOf(needs *nodepb.Needs) *nodepb.Needs {
	platform := needs.GetPlatform()
	return &nodepb.Needs{Platform: &nodepb.Platform{Runtime: platform.GetRuntime(), Cpu: platform.GetCpu()}}
}

// canRun reports whether a node has a snapshot's parts, or may fetch them.
func (k partKeeper) canRun(node *nodepb.Report, needs *nodepb.Needs) bool {
	for _, key := range parts.Lacking(node, needs) {
		if len(k.buildsFor(node, key)) == 0 {
			return false
		}
	}
	return machineOf(needs).MetBy(node)
}

func (k partKeeper) buildsFor(node *nodepb.Report, key parts.Key) []*nodepb.Part {
	return slices.DeleteFunc(k.builds(key), func(part *nodepb.Part) bool { return !parts.Suits(node, part) })
}

// equip returns nil once a node has the parts of a snapshot, which may be nil. A fetch outlasts ctx.
func (k partKeeper) equip(ctx context.Context, node string, saved *nodepb.Saved) error {
	if saved == nil {
		return nil
	}
	report := k.fleet.Node(node).Report
	if report == nil {
		return nil // it says itself what it lacks
	}
	for _, key := range parts.Lacking(report, saved.Needs) {
		if err := k.install(ctx, report, key); err != nil {
			return unavailable("node %s lacks %s, which the snapshot needs: %s", node, key, failure.Message(err))
		}
	}
	return nil
}

func (k partKeeper) install(ctx context.Context, node *nodepb.Report, key parts.Key) error {
	if err := k.secure(ctx, key); err != nil {
		return err
	}
	err := k.installAny(ctx, node, key)
	holder := k.holderOf(key)
	if !errors.Is(err, errPartDamaged) || holder == "" {
		return err
	}
	k.cfg.Logger.Warn("writing a part to the store again", "part", key.String(), "from", holder, "error", err)
	if err := k.storeFrom(ctx, holder, &nodepb.StoreParts{Needs: []*nodepb.Needs{key.Needs()}, Rewrite: true}); err != nil {
		return err
	}
	return k.installAny(ctx, node, key)
}

var errPartDamaged = errors.New("delete its manifest, and put it back with `skerry store copy --recheck`")

// installAny tries one build after another.
func (k partKeeper) installAny(ctx context.Context, node *nodepb.Report, key parts.Key) error {
	failure := errors.New("the store has no build of it for that node")
	for _, part := range k.buildsFor(node, key) {
		install := &nodepb.Parts{Parts: []*nodepb.Part{part}}
		reply, err := k.work(ctx, node.Node, &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_InstallParts{InstallParts: install}})
		switch {
		case ctx.Err() != nil:
			return errors.New("it is being fetched from the store; try again")
		case err != nil:
			return err
		case reply.Outcome == nodepb.Outcome_OUTCOME_DONE:
			return nil
		case reply.Outcome == nodepb.Outcome_OUTCOME_STALE:
			failure = fmt.Errorf("%s; %w", reply.Detail, errPartDamaged)
		default:
			return errors.New(reply.Detail)
		}
	}
	return failure
}

// of returns what another region has to know of a snapshot's parts.
func (k partKeeper) of(saved *nodepb.Saved) (builds []*nodepb.Part) {
	for _, key := range parts.Of(saved.GetNeeds()) {
		builds = append(builds, k.builds(key)...)
	}
	return builds
}

// receive gets the parts of another region's snapshot into the store. What it has no way to get,
// it leaves to placement, which then says what the nodes lack.
func (k partKeeper) receive(ctx context.Context, req *schedulerpb.ReceiveRequest) error {
	needs, from := req.Saved.GetNeeds(), k.directory.Current().Regions[req.Source.GetRegion()]
	if !slices.ContainsFunc(k.fleet.Nodes(), func(node placement.Node) bool { return machineOf(needs).MetBy(node.Report) }) {
		return nil
	}
	// A reserved region's hosts may be a tenant's own, and must not choose what others run as root.
	isTrusted := from != nil && !from.IsReserved()
	for _, key := range parts.Of(needs) {
		if isTrusted && !k.isStored(key) && k.holderOf(key) == "" {
			offered := slices.DeleteFunc(slices.Clone(req.Parts), func(part *nodepb.Part) bool { return parts.KeyOf(part) != key })
			if err := k.add(offered); err != nil {
				return rpcError(err)
			}
		}
		if err := k.secure(ctx, key); err != nil && !errors.Is(err, errPartLost) {
			return unavailable("%s, which the snapshot needs, has not reached its store: %s", key, failure.Message(err))
		}
	}
	return nil
}
