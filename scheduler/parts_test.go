package scheduler

import (
	"context"
	"crypto/sha256"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/transport/bus"
	skerry "skerry.dev/skerry/sdk/go"
)

// A partNode is a node whose only part is its runtime. Its node's mu guards it.
type partNode struct {
	*node
	// store has the IDs of the parts in its region's.
	store *sync.Map
	// versions starts with the installed one.
	versions []string
	// isOld has it act as release 33eca20 does.
	isOld     bool
	installed []*nodepb.Part
}

func runtimePart(version string) *nodepb.Part {
	digest := sha256.Sum256([]byte(version))
	return &nodepb.Part{Kind: nodepb.Part_KIND_RUNTIME, Name: version, Digest: digest[:], Architecture: "amd64"}
}

func (r *region) addPartNode(name string, store *sync.Map, version string, isOld bool) *partNode {
	n := &partNode{store: store, versions: []string{version}, isOld: isOld, node: &node{
		name: name, onPlace: accepts, labels: &r.labels,
		copies: map[string]uint64{}, configs: map[uint64]*networkpb.EgressConfig{}, placedAs: map[string][]byte{},
	}}
	n.onJob = n.doJob
	creds := r.issue(identity.Node, r.name, name)
	member, err := gossip.Listen(gossip.Config{Credentials: creds, Address: identitytest.Address(r), Seeds: r.seeds,
		Logger: quiet})
	r.check(err)
	r.Cleanup(func() { member.Close() })
	commands, err := bus.Connect(r.buses, creds, func(command *nodepb.Command, send func(*nodepb.Reply)) {
		n.handle(command, func(reply *nodepb.Reply) {
			n.complete(reply.Report)
			send(reply)
		})
	}, quiet)
	r.check(err)
	r.Cleanup(commands.Close)
	r.background(member.Run)
	r.background(func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			n.change(func() { member.Publish(n.complete(n.report())) })
		}
	})
	r.await(n.node, name+" has joined", func() bool { return n.storeID != "" && n.catalogue > 0 })
	return n
}

func (n *partNode) complete(report *nodepb.Report) *nodepb.Report {
	report.Versions = slices.Clone(n.versions)
	if !n.isOld {
		report.Architecture, report.Incarnation = "amd64", 1
	}
	return report
}

func (n *partNode) doJob(job *nodepb.Job) *nodepb.Reply {
	reply := &nodepb.Reply{Outcome: accepts}
	switch {
	case job.GetCapture() != nil:
		needs := &nodepb.Needs{Platform: &nodepb.Platform{Version: n.versions[0]}}
		reply.Saved = &nodepb.Saved{Id: job.Id, Node: n.name, Spec: &directorypb.MachineSpec{}, Needs: needs}
		if job.GetCapture().Purpose == nodepb.Capture_PURPOSE_PAUSE {
			delete(n.copies, job.GetCapture().SandboxId)
		}
	case job.GetStoreParts() != nil:
		for _, version := range n.versions {
			reply.Parts = append(reply.Parts, runtimePart(version))
			n.store.Store(parts.Image(runtimePart(version)).Id, true)
		}
	case job.GetInstallParts() != nil:
		for _, part := range job.GetInstallParts().Parts {
			n.installed, n.versions = append(n.installed, part), append(n.versions, part.Name)
		}
	case job.GetFetchImage() != nil:
		if _, ok := n.store.Load(job.GetFetchImage().Image.Id); !ok {
			reply.Outcome = nodepb.Outcome_OUTCOME_FAILED
		}
	case job.GetListAfter() != nil:
		for id := range n.store.Range {
			reply.Stored = append(reply.Stored, &nodepb.StoredRef{Tenant: "skerry", Id: id.(string)})
		}
	case job.GetCollect() != nil:
		for _, ref := range job.GetCollect().Discard {
			n.store.Delete(ref.Id)
		}
	}
	return reply
}

func stores(store *sync.Map, version string) bool {
	_, ok := store.Load(parts.Image(runtimePart(version)).Id)
	return ok
}

// retire leaves a region to its part nodes.
func (w *twoRegions) retire(r *region, n *node) {
	n.change(func() { n.silent = true })
	r.eventually(n.name+" is missed", func() bool { return w.waitsFor(n.name + " does not answer") })
}

func (w *twoRegions) waitsFor(what string) bool {
	settled, _ := w.admin.Settled(w.hub.Context())
	return strings.Contains(strings.Join(settled.WaitingFor, "\n"), what)
}

func TestAnOldReleasesPauseGetsItsPartsAndKeepsThem(t *testing.T) {
	w, store, ctx := newTwoRegions(t), &sync.Map{}, t.Context()
	old := w.hub.addPartNode("old", store, "v1", true)
	w.retire(w.hub, w.hubNode)
	sandbox, err := createIn(w.hub, w.acme, "hub")
	w.hub.check(err)
	w.hub.check(errOf(sandbox.Pause(ctx, skerry.PauseOptions{})))
	fresh := w.hub.addPartNode("fresh", store, "v2", false)
	w.hub.check(w.admin.DrainNode(ctx, "old", true))

	if w.waitsFor("lacks runtime v1") {
		t.Error("`skerry wait` would not return until the node is upgraded, which comes after it")
	}
	wantRefusal(t, "the removal", w.admin.RemoveMember(ctx, "old", false), "snapshots need runtime v1")
	wantRefusal(t, "a resume", errOf(w.acme.Connect(ctx, sandbox.SandboxID, skerry.ConnectOptions{})),
		"which the snapshot needs")

	old.change(func() { old.isOld = false })
	w.hub.eventually("the part is stored", func() bool { return stores(store, "v1") && !w.waitsFor("runtime") })
	// Only the pause needs it now. A part that nothing needs goes in the same round.
	store.Store(parts.Image(runtimePart("stray")).Id, true)
	old.change(func() { old.versions = []string{"v2"} })
	w.hub.eventually("garbage is collected", func() bool { return !stores(store, "stray") })
	w.hub.check(w.admin.RemoveMember(ctx, "old", false))
	w.hub.check(errOf(w.acme.Connect(ctx, sandbox.SandboxID, skerry.ConnectOptions{})))
	fresh.change(func() {
		if len(fresh.installed) != 1 || !slices.Equal(fresh.installed[0].Digest, runtimePart("v1").Digest) ||
			!stores(store, "v1") {
			t.Errorf("the new node was given %v", fresh.installed)
		}
		fresh.versions = []string{"v2"}
	})
	w.hub.check(sandbox.Kill(ctx))
	w.hub.eventually("the part has gone", func() bool { return !stores(store, "v1") })
	if !stores(store, "v2") {
		t.Error("the part that new sandboxes run on has gone too")
	}
}

func TestAReservedRegionCannotGiveOthersARuntime(t *testing.T) {
	w, ctx := newTwoRegions(t), t.Context()
	shared := w.hub.addPartNode("shared", &sync.Map{}, "v1", false)
	w.own.addPartNode("theirs", &sync.Map{}, "v-theirs", false)
	w.reserve()
	w.retire(w.hub, w.hubNode)
	w.retire(w.own, w.ownNode)
	w.hub.check(w.admin.DrainNode(ctx, "shared", true)) // so that it starts in own
	sandbox, err := createIn(w.hub, w.acme, "own,hub")
	w.hub.check(err)
	w.hub.check(w.admin.DrainNode(ctx, "shared", false))
	wantRefusal(t, "the move", errOf(sandbox.Migrate(ctx, "hub")), "without v-theirs")
	shared.change(func() {
		if len(shared.installed) > 0 {
			t.Errorf("a shared node was given %v", shared.installed)
		}
	})
}
