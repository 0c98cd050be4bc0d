package storage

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
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/term"
)

// Parts gets parts into the store, and from there to the nodes that lack them.
//
// A snapshot restores only with its parts: the stock image, the guest image and the runtime that
// it ran on. Nodes put theirs in the store, and the record has their digests. A node runs a part
// as root, so a digest gets on record only from one of the region's own nodes, or from a shared
// region. Whoever can only write the store cannot add one.
type Parts struct {
	term   *term.Term
	nodes  *nodes.Client
	images *Images
}

var (
	// errPartLost is about one that no node has, and that the record has no digest of.
	errPartLost    = errors.New("neither the store nor a node has it")
	errPartDamaged = errors.New("delete its manifest, and put it back with `skerry store copy --recheck`")
)

// storesParts is false of a node that has yet to be upgraded.
func storesParts(node *nodepb.Report) bool { return node.GetArchitecture() != "" }

// builds returns those of a part that are on record.
func (p *Parts) builds(key parts.Key) (found []*nodepb.Part) {
	for _, part := range p.term.Record.Parts() {
		if parts.KeyOf(part) == key {
			found = append(found, part)
		}
	}
	return found
}

func (p *Parts) buildsFor(node *nodepb.Report, key parts.Key) []*nodepb.Part {
	return slices.DeleteFunc(p.builds(key), func(part *nodepb.Part) bool { return !parts.Suits(node, part) })
}

// BuildsOf returns what another region has to know of a snapshot's parts.
func (p *Parts) BuildsOf(saved *nodepb.Saved) (builds []*nodepb.Part) {
	for _, key := range parts.Of(saved.GetNeeds()) {
		builds = append(builds, p.builds(key)...)
	}
	return builds
}

func (p *Parts) isOnRecord(key parts.Key) bool { return len(p.builds(key)) > 0 }

// has goes by what this leader has seen of the store.
func (p *Parts) has(key parts.Key) bool {
	return slices.ContainsFunc(p.builds(key), func(part *nodepb.Part) bool { return p.images.has(parts.Image(part).Id) })
}

func (p *Parts) hasAll(keys []parts.Key) bool {
	return !slices.ContainsFunc(keys, func(key parts.Key) bool { return !p.has(key) })
}

// uploaderOf returns a node that can put a part in the store, or "".
func (p *Parts) uploaderOf(key parts.Key) string {
	for _, node := range p.nodes.Fleet.Nodes() {
		if p.nodes.HasStore(node) && storesParts(node.Report) && slices.Contains(parts.On(node.Report), key) {
			return node.Report.Node
		}
	}
	return ""
}

// Record puts builds on record.
func (p *Parts) Record(builds []*nodepb.Part) error {
	added := &nodepb.Parts{}
	for _, part := range builds {
		isSame := func(known *nodepb.Part) bool { return proto.Equal(known, part) }
		if parts.IsWhole(part) && !slices.ContainsFunc(p.term.Record.Parts(), isSame) {
			added.Parts = append(added.Parts, part)
		}
	}
	if len(added.Parts) == 0 {
		return nil
	}
	_, err := p.term.Commit(&statepb.Entry{Kind: &statepb.Entry_AddParts{AddParts: added}})
	return err
}

// storeFrom has a node put parts in the store, and records them.
func (p *Parts) storeFrom(ctx context.Context, node string, order *nodepb.StoreParts) error {
	storeID := p.term.Record.StoreID()
	reply, err := p.nodes.CompleteJob(ctx, node, &nodepb.Job{Kind: &nodepb.Job_StoreParts{StoreParts: order}})
	if err != nil {
		return err
	}
	if err := p.Record(reply.Parts); err != nil {
		return err
	}
	for _, part := range reply.Parts {
		if parts.IsWhole(part) {
			p.images.setSeenIn(parts.Image(part).Id, storeID)
		}
	}
	return nil
}

// ensureStored returns nil once the store has a part: from a node, or else from another region.
func (p *Parts) ensureStored(ctx context.Context, key parts.Key) error {
	if p.has(key) {
		return nil
	}
	if node := p.uploaderOf(key); node != "" {
		return p.storeFrom(ctx, node, &nodepb.StoreParts{Needs: []*nodepb.Needs{key.Needs()}})
	}
	err := errPartLost
	for _, part := range p.builds(key) {
		if err = p.images.Await(ctx, parts.Image(part)); err == nil {
			return nil
		}
	}
	return err
}

// Reserve is Fleet.Reserve. If no node that has a snapshot's parts can take it, it turns to those
// that could fetch them, and Install has to follow.
func (p *Parts) Reserve(req placement.Request) (*placement.Reservation, error) {
	reservation, err := p.nodes.Fleet.Reserve(req)
	noRoom, _ := errors.AsType[*placement.NoRoomError](err)
	if noRoom == nil || noRoom.Incompatible == 0 {
		return reservation, err
	}
	needs := req.From.GetNeeds()
	unable := map[string]bool{}
	maps.Copy(unable, req.Refused)
	anyCanFetch := false
	for _, node := range p.nodes.Fleet.Nodes() {
		if !p.couldRun(node.Report, needs) {
			unable[node.Report.Node] = true
		} else if !needs.MetBy(node.Report) {
			anyCanFetch = true
		}
	}
	if !anyCanFetch {
		return nil, err
	}
	req.Refused = unable
	req.From = proto.CloneOf(req.From)
	req.From.Needs = machineOf(needs)
	return p.nodes.Fleet.Reserve(req)
}

// machineOf returns the needs that no part can meet.
func machineOf(needs *nodepb.Needs) *nodepb.Needs {
	platform := needs.GetPlatform()
	return &nodepb.Needs{Platform: &nodepb.Platform{
		Runtime:     platform.GetRuntime(),
		Cpu:         platform.GetCpu(),
		CpuFeatures: platform.GetCpuFeatures(),
	}}
}

// couldRun reports whether a node has a snapshot's parts, or may fetch them.
func (p *Parts) couldRun(node *nodepb.Report, needs *nodepb.Needs) bool {
	for _, key := range parts.Lacking(node, needs) {
		if len(p.buildsFor(node, key)) == 0 {
			return false
		}
	}
	return machineOf(needs).MetBy(node)
}

// Install returns nil once a node has the parts of a snapshot, which may be nil. A fetch outlasts ctx.
func (p *Parts) Install(ctx context.Context, node string, saved *nodepb.Saved) error {
	if saved == nil {
		return nil
	}
	report := p.nodes.Fleet.Node(node).Report
	if report == nil {
		return nil // it says itself what it lacks
	}
	for _, key := range parts.Lacking(report, saved.Needs) {
		if err := p.installOne(ctx, report, key); err != nil {
			return failure.Errorf(failure.Unavailable,
				"node %s lacks %s, which the snapshot needs: %s", node, key, failure.Message(err))
		}
	}
	return nil
}

func (p *Parts) installOne(ctx context.Context, node *nodepb.Report, key parts.Key) error {
	if err := p.ensureStored(ctx, key); err != nil {
		return err
	}
	err := p.installAnyBuild(ctx, node, key)
	uploader := p.uploaderOf(key)
	if !errors.Is(err, errPartDamaged) || uploader == "" {
		return err
	}
	p.term.Logger.Warn("writing a part to the store again", "part", key.String(), "from", uploader, "error", err)
	rewrite := &nodepb.StoreParts{Needs: []*nodepb.Needs{key.Needs()}, Rewrite: true}
	if err := p.storeFrom(ctx, uploader, rewrite); err != nil {
		return err
	}
	return p.installAnyBuild(ctx, node, key)
}

func (p *Parts) installAnyBuild(ctx context.Context, node *nodepb.Report, key parts.Key) error {
	problem := errors.New("the store has no build of it for that node")
	for _, part := range p.buildsFor(node, key) {
		install := &nodepb.Job_InstallParts{InstallParts: &nodepb.Parts{Parts: []*nodepb.Part{part}}}
		reply, err := p.nodes.RunJob(ctx, node.Node, &nodepb.Job{Id: ids.Random(), Kind: install})
		switch {
		case ctx.Err() != nil:
			return errors.New("it is being fetched from the store; try again")
		case err != nil:
			return err
		case reply.Outcome == nodepb.Outcome_OUTCOME_DONE:
			return nil
		case reply.Outcome == nodepb.Outcome_OUTCOME_STALE:
			problem = fmt.Errorf("%s; %w", reply.Detail, errPartDamaged)
		default:
			return errors.New(reply.Detail)
		}
	}
	return problem
}

// Receive gets the parts of another region's snapshot into the store. What it has no way to get,
// it leaves to placement, which then says what the nodes lack.
func (p *Parts) Receive(ctx context.Context, req *schedulerpb.ReceiveRequest) error {
	needs := req.Saved.GetNeeds()
	suits := func(node placement.Node) bool { return machineOf(needs).MetBy(node.Report) }
	if !slices.ContainsFunc(p.nodes.Fleet.Nodes(), suits) {
		return nil
	}
	// A reserved region's hosts may be a tenant's own, and must not choose what others run as root.
	from := p.term.Directory.Current().Regions[req.Source.GetRegion()]
	isTrusted := from != nil && !from.IsReserved()
	for _, key := range parts.Of(needs) {
		if isTrusted && !p.has(key) && p.uploaderOf(key) == "" {
			isOther := func(part *nodepb.Part) bool { return parts.KeyOf(part) != key }
			if err := p.Record(slices.DeleteFunc(slices.Clone(req.Parts), isOther)); err != nil {
				return err
			}
		}
		if err := p.ensureStored(ctx, key); err != nil && !errors.Is(err, errPartLost) {
			return failure.Errorf(failure.Unavailable,
				"%s, which the snapshot needs, has not reached its store: %s", key, failure.Message(err))
		}
	}
	return nil
}
