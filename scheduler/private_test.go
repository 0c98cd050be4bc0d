package scheduler

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/gateway"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/transport/relay"
	skerry "skerry.dev/skerry/sdk/go"
)

// A twoRegions is a gateway, the region hub with the federation's voter, and the region
// own, which tests reserve. Both are in one place, and the gateway prefers hub.
type twoRegions struct {
	hub, own         *region
	hubNode, ownNode *node
	url              string
	admin            *skerry.Admin
	acme, globex     *skerry.Client
	// operator changes the directory as a gateway that has no checks of its own would.
	operator *directory.Cache
}

func newTwoRegions(t *testing.T) *twoRegions {
	t.Parallel()
	issue := identitytest.NewIssuer(t)
	w := &twoRegions{hub: planRegion(t, issue, "hub", "h"), own: planRegion(t, issue, "own", "o")}
	start := func(r *region) *node {
		r.start(w.hub.members)
		n := r.addNode(r.name+"-node", accepts)
		n.change(func() {
			n.onJob = func(job *nodepb.Job) *nodepb.Reply {
				return &nodepb.Reply{Outcome: accepts, Saved: &nodepb.Saved{Id: job.Id}}
			}
		})
		return n
	}
	w.hubNode, w.ownNode = start(w.hub), start(w.own)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.hub.check(err)
	cfg := gateway.Config{Credentials: issue(identity.Gateway, "", "g"), Dir: t.TempDir(), Listener: listener,
		Federation: w.hub.members, Logger: quiet}
	w.hub.background(func(ctx context.Context) {
		if err := gateway.Run(ctx, cfg); err != nil {
			t.Error(err)
		}
	})
	w.operator, err = directory.Open(filepath.Join(t.TempDir(), "directory"), w.hub.members, cfg.Credentials,
		cfg.Credentials.Connect, quiet)
	w.hub.check(err)
	w.url = gateway.LocalURL(listener.Addr())
	w.admin = w.client(cfg.Credentials.AdminKey).Admin()
	w.hub.eventually("both regions are ready", func() bool {
		all, _ := w.admin.Status(t.Context())
		return len(all) == 2 && !slices.ContainsFunc(all, func(r api.RegionStatus) bool { return !r.Healthy || !r.Leased })
	})
	w.acme, w.globex = w.tenant("acme"), w.tenant("globex")
	return w
}

func (w *twoRegions) client(key string) *skerry.Client {
	client := skerry.New(w.url, key)
	w.hub.Cleanup(client.Close)
	return client
}

func (w *twoRegions) tenant(name string) *skerry.Client {
	key, err := w.admin.CreateKey(w.hub.Context(), api.NewKey{Tenant: name, Name: name + "-key"})
	w.hub.check(err)
	client := w.client(key.Secret)
	_, err = client.CreateSecret(w.hub.Context(), api.NewSecret{Name: name + "-secret", Value: "x"})
	w.hub.check(err)
	return client
}

// reserve gives own to acme, and waits until these are the tenants that have yet to leave.
func (w *twoRegions) reserve(leaving ...string) {
	_, err := w.admin.ReserveRegion(w.hub.Context(), "own", "acme")
	w.hub.check(err)
	w.awaitLeaving(leaving...)
}

func (w *twoRegions) awaitLeaving(leaving ...string) {
	w.hub.eventually(fmt.Sprint("those who are leaving are ", leaving), func() bool {
		all, _ := w.admin.Reservations(w.hub.Context())
		return len(all) == 1 && slices.Equal(all[0].Leaving, leaving)
	})
	w.hub.check(w.operator.Apply(w.hub.Context(), addTenant("acme"))) // to learn the version
	for _, r := range []*region{w.hub, w.own} {
		_, err := call(r, client.CatchUp, &schedulerpb.CatchUpRequest{DirectoryVersion: w.operator.Current().Version})
		r.check(err)
	}
}

func addTenant(id string) *directorypb.Change {
	return &directorypb.Change{Kind: &directorypb.Change_PutTenant{PutTenant: &directorypb.Tenant{Id: id}}}
}

func createIn(r *region, tenant *skerry.Client, regions string) (*skerry.Sandbox, error) {
	return tenant.Create(r.Context(), skerry.CreateOptions{Template: "base", Timeout: time.Hour,
		Metadata: map[string]string{api.MetadataRegions: regions}})
}

// asOwn returns what a scheduler of own can call: the federation, and hub's leader.
func (w *twoRegions) asOwn() (*directory.Cache, client) {
	creds := w.own.issue(identity.Scheduler, "own", "o2")
	federation, err := directory.Open(filepath.Join(w.own.TempDir(), "directory"), w.hub.members, creds, creds.Connect,
		quiet)
	w.own.check(err)
	transport := creds.Transport(identity.ID{Role: identity.Scheduler})
	w.own.Cleanup(transport.CloseIdleConnections)
	return federation, schedulerpb.NewSchedulerClient(relay.Client{Transport: transport},
		"https://"+w.hub.members[0].Address)
}

func wantRefusal(t *testing.T, what string, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("%s gave %v, which does not say %q", what, err, part)
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestOtherTenantsDoNotSeeAReservedRegion(t *testing.T) {
	w := newTwoRegions(t)
	ctx := t.Context()
	theirs, err := createIn(w.hub, w.globex, "hub")
	w.hub.check(err)
	w.reserve()

	for tenant, want := range map[*skerry.Client]int{w.acme: 2, w.globex: 1} {
		if all, err := tenant.Regions(ctx); err != nil || len(all) != want {
			t.Errorf("%d regions are to be listed, not %v, %v", want, all, err)
		}
	}
	for what, try := range map[string]func(region string) error{
		"a create":  func(region string) error { return errOf(createIn(w.hub, w.globex, region)) },
		"a migrate": func(region string) error { return errOf(theirs.Migrate(ctx, region)) },
		"a volume": func(region string) error {
			return errOf(w.globex.CreateVolume(ctx, api.NewVolume{Name: "v", Region: region}))
		},
	} {
		if got, want := fmt.Sprint(try("own")), strings.ReplaceAll(fmt.Sprint(try("zzz")), "zzz", "own"); got != want ||
			!strings.HasSuffix(got, "the regions are hub") {
			t.Errorf("%s there gave %q, and in no region %q", what, got, want)
		}
	}

	// With hub out of the way, its tenant fails over to it, and nobody else does.
	w.hub.check(w.admin.DrainRegion(ctx, "hub", true))
	if made, err := w.acme.Create(ctx, skerry.CreateOptions{Template: "base"}); err != nil || made.Region != "own" {
		t.Errorf("its tenant's create gave %v, %v", made, err)
	}
	for what, err := range map[string]error{
		"a create": errOf(w.globex.Create(ctx, skerry.CreateOptions{Template: "base"})),
		"a volume": errOf(w.globex.CreateVolume(ctx, api.NewVolume{Name: "v"})),
		"a build":  errOf(w.globex.StartBuild(ctx, skerry.TemplateBuild{NewBuild: api.NewBuild{Name: "b"}})),
	} {
		wantRefusal(t, what, err, "hub: it is draining")
		if strings.Contains(fmt.Sprint(err), "own:") {
			t.Errorf("%s names the region: %v", what, err)
		}
	}

	// Nor is it missed when it is down.
	w.own.stops[0]()
	missing := func(tenant string) string {
		key, err := w.admin.CreateKey(ctx, api.NewKey{Tenant: tenant})
		w.hub.check(err)
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, w.url+"/v2/sandboxes", nil)
		req.Header.Set(api.HeaderAPIKey, key.Secret)
		resp, err := http.DefaultClient.Do(req)
		w.hub.check(err)
		defer resp.Body.Close()
		return resp.Header.Get(api.HeaderMissingRegions)
	}
	if acme, globex := missing("acme"), missing("globex"); acme != "own" || globex != "" {
		t.Errorf("acme misses %q, and globex %q", acme, globex)
	}
}

func TestNothingIsLostWhenARegionIsReserved(t *testing.T) {
	w := newTwoRegions(t)
	ctx := t.Context()
	pinned, err := createIn(w.own, w.globex, "own")
	w.own.check(err)
	snapshot, err := pinned.Snapshot(ctx, skerry.SnapshotOptions{})
	w.own.check(err)
	volume, err := w.globex.CreateVolume(ctx, api.NewVolume{Name: "v", Region: "own"})
	w.own.check(err)
	w.tenant("idle")
	w.reserve("globex")

	w.own.eventually("the operator is told what is left", func() bool {
		status, _ := call(w.own, client.Status, &schedulerpb.StatusRequest{WithNodes: true})
		stuck := status.GetStuck()
		return strings.Contains(stuck[pinned.SandboxID], "no other region") &&
			strings.Contains(stuck[snapshot.SnapshotID], "a snapshot") && strings.Contains(stuck[volume.VolumeID], "a volume")
	})
	if list, err := w.globex.List(ctx); err != nil || len(list) != 1 || w.ownNode.running()[pinned.SandboxID] == 0 {
		t.Errorf("the sandbox that cannot move is listed as %v, %v", list, err)
	}

	// The region refuses by itself, as it has to for a gateway that is behind.
	id, ref := ids.NewSandbox("own"), &schedulerpb.Ref{Tenant: "globex", Id: pinned.SandboxID}
	for what, err := range map[string]error{
		"a create": errOf(call(w.own, client.Create,
			&schedulerpb.CreateRequest{Id: id, Tenant: "globex", TemplateId: "base", TimeoutMs: 60_000})),
		"a clone": errOf(call(w.own, client.Create,
			&schedulerpb.CreateRequest{Id: id, Tenant: "globex", TemplateId: snapshot.SnapshotID, FromSnapshot: true})),
		"a fork":     errOf(call(w.own, client.Fork, &schedulerpb.ForkRequest{Ref: ref, Count: 1})),
		"a snapshot": errOf(call(w.own, client.CreateSnapshot, &schedulerpb.CreateSnapshotRequest{Sandbox: ref, Id: id})),
		"a volume": errOf(call(w.own, client.CreateVolume,
			&schedulerpb.CreateVolumeRequest{Volume: &volumepb.Volume{Id: id, Tenant: "globex", Name: "w"}})),
	} {
		wantRefusal(t, what, err, "reserved for other tenants")
	}
	transport := w.hub.issue(identity.Scheduler, "hub", "h2").Transport(identity.ID{Role: identity.Scheduler})
	defer transport.CloseIdleConnections()
	fromHub, sandbox := schedulerpb.NewSchedulerClient(relay.Client{Transport: transport},
		"https://"+w.own.members[0].Address), &schedulerpb.Sandbox{Id: id, Tenant: "globex"}
	wantRefusal(t, "a checkpoint", errOf(fromHub.Receive(ctx, &schedulerpb.ReceiveRequest{Sandbox: sandbox})),
		"reserved for other tenants")
	wantRefusal(t, "a replica", errOf(fromHub.Hold(ctx, &schedulerpb.Replica{Sandbox: sandbox, Owner: "hub"})),
		"reserved for other tenants")
	wantRefusal(t, "a build", w.operator.Apply(ctx, addBuild("globex", "own")), "no longer takes it")

	w.own.check(pinned.Kill(ctx))
	w.own.check(w.globex.DeleteSnapshot(ctx, snapshot.SnapshotID))
	w.awaitLeaving("globex")
	w.own.check(w.globex.DeleteVolume(ctx, volume.VolumeID))
	w.awaitLeaving()

	w.own.check(w.admin.ReleaseRegion(ctx, "own"))
	w.own.check(errOf(createIn(w.own, w.globex, "own")))
}

func buildChange(tenant string, change *directorypb.TemplateChange) *directorypb.Change {
	change.Tenant, change.Name, change.BuildId = tenant, tenant+"-template", "b"
	return &directorypb.Change{Kind: &directorypb.Change_Template{Template: change}}
}

func specOf(tenant string) *directorypb.MachineSpec {
	return &directorypb.MachineSpec{Cpus: 1, MemoryMb: 128, DiskMb: 16, Image: directorypb.ImageOf(tenant, "b")}
}

func addBuild(tenant, region string) *directorypb.Change {
	// A region gives up a build that has long been waiting.
	build := &directorypb.Build{Id: "b", Region: region, Spec: specOf(tenant), CreatedUnixMs: time.Now().UnixMilli()}
	return buildChange(tenant, &directorypb.TemplateChange{Kind: &directorypb.TemplateChange_Add{Add: build}})
}

func finishBuild(tenant string) *directorypb.Change {
	finish := &directorypb.TemplateChange_Finish{Finish: &directorypb.Outcome{}}
	return buildChange(tenant, &directorypb.TemplateChange{Kind: finish})
}

func putRegion(r *region) *directorypb.Change {
	listed := &directorypb.Region{Name: r.name, Schedulers: r.members}
	return &directorypb.Change{Kind: &directorypb.Change_PutRegion{PutRegion: listed}}
}

func TestAReservedRegionGetsNothingOfOtherTenants(t *testing.T) {
	w := newTwoRegions(t)
	ctx := t.Context()
	theirs, err := createIn(w.hub, w.globex, "hub")
	w.hub.check(err)
	for _, tenant := range []string{"acme", "globex"} {
		w.hub.check(w.operator.Apply(ctx, addBuild(tenant, "hub")))
		w.hub.check(w.operator.Apply(ctx, finishBuild(tenant)))
	}
	w.reserve()

	federation, hub := w.asOwn()
	w.own.check(federation.Apply(ctx, &directorypb.Change{Kind: &directorypb.Change_Barrier{Barrier: true}}))
	watched, err := os.ReadFile(filepath.Join(w.own.dirs[0], "directory"))
	w.own.check(err)
	for _, shown := range []string{string(watched), federation.Revision().Whole().String()} {
		if strings.Contains(shown, "globex") || strings.Contains(shown, "acme-key") ||
			!strings.Contains(shown, "acme-secret") || !strings.Contains(shown, "acme-template") {
			t.Errorf("its directory is %q", shown)
		}
	}

	if source, err := hub.OfferImage(ctx, directorypb.ImageOf("acme", "b")); source.GetTicket() == "" {
		t.Errorf("its own tenant's image is not offered: %v", err)
	}
	wantRefusal(t, "another's image", errOf(hub.OfferImage(ctx, directorypb.ImageOf("globex", "b"))), "may not be there")
	if reply, err := hub.Review(ctx, &schedulerpb.RouteRequest{Id: theirs.SandboxID}); err != nil ||
		reply.Sandbox != nil || reply.Route != nil {
		t.Errorf("a review gave %v, %v", reply, err)
	}
	if status, err := hub.Status(ctx, &schedulerpb.StatusRequest{WithNodes: true}); err != nil || len(status.Nodes) > 0 {
		t.Errorf("the status is %v, %v", status, err)
	}
	planted := &schedulerpb.Sandbox{Id: ids.NewSandbox("own"), Tenant: "globex", Ownership: &schedulerpb.OwnershipState{}}
	wantRefusal(t, "a checkpoint", errOf(hub.Receive(ctx, &schedulerpb.ReceiveRequest{Sandbox: planted})),
		"does not know region own to serve")
	wantRefusal(t, "a replica", errOf(hub.Hold(ctx, &schedulerpb.Replica{Sandbox: planted, Owner: "own"})),
		"does not know region own to serve")
	planted.Tenant = "acme"
	onTheirImage := &schedulerpb.Checkpoint{Saved: &nodepb.Saved{Spec: specOf("globex")}}
	wantRefusal(t, "a replica on another's image", errOf(hub.Hold(ctx,
		&schedulerpb.Replica{Sandbox: planted, Owner: "own", Checkpoint: onTheirImage})), "not the caller's own")

	for what, err := range map[string]error{
		"an ownership record": errOf(federation.ChangeOwnership(ctx,
			&directorypb.OwnershipChange{Id: theirs.SandboxID, Owner: "own"})),
		"another's template": federation.Apply(ctx, finishBuild("globex")),
		"its own release": federation.Apply(ctx,
			&directorypb.Change{Kind: &directorypb.Change_ReserveRegion{ReserveRegion: &directorypb.Region{Name: "own"}}}),
		"another's vacating": federation.Apply(ctx,
			&directorypb.Change{Kind: &directorypb.Change_Vacate{Vacate: &directorypb.Region{Name: "hub"}}}),
	} {
		if connect.CodeOf(err) != connect.CodePermissionDenied {
			t.Errorf("%s gave %v", what, err)
		}
	}
	generation := federation.Current().LeaseStatuses["hub"].GetGeneration()
	takeover := &directorypb.Change_ForceTakeover{ForceTakeover: &directorypb.ForceTakeover{From: "hub", By: "own"}}
	w.own.check(federation.Apply(ctx, &directorypb.Change{Kind: takeover}))
	w.own.check(federation.Apply(ctx, putRegion(w.own)))
	if d := federation.Current(); d.LeaseStatuses["hub"].GetGeneration() != generation || !d.Regions["own"].IsReserved() {
		t.Errorf("it has made the directory %v", d)
	}
	if record, err := federation.ChangeOwnership(ctx,
		&directorypb.OwnershipChange{Id: planted.Id, Owner: "own"}); record.GetOwner() != "own" {
		t.Errorf("its own sandbox's ownership record is %v, %v", record, err)
	}
}

func TestAReservedRegionIsBelievedOnlyAboutItsOwn(t *testing.T) {
	w := newTwoRegions(t)
	ctx := t.Context()
	// A third region, which is down, so that the gateway looks for its sandboxes elsewhere.
	far := planRegion(t, w.hub.issue, "far", "f")
	farCreds := far.issue(identity.Scheduler, "far", "f")
	asFar, err := directory.Open(filepath.Join(t.TempDir(), "directory"), w.hub.members, farCreds, farCreds.Connect, quiet)
	far.check(err)
	far.check(asFar.Apply(ctx, putRegion(far)))
	w.reserve()
	far.eventually("the gateway knows it", func() bool { all, _ := w.acme.Regions(ctx); return len(all) == 3 })

	id := ids.NewSandbox("far")
	w.own.check(errOf(call(w.own, client.Create,
		&schedulerpb.CreateRequest{Id: id, Tenant: "acme", TemplateId: "base", TimeoutMs: 600_000})))
	w.own.confirm(id)
	wantRefusal(t, "a sandbox with no ownership record", errOf(w.acme.Get(ctx, id)), "far, is unavailable")

	far.eventually("the ownership record names own", func() bool {
		_, _ = asFar.Renew(ctx) // or it may be down, and can have no ownership record
		record, _ := asFar.ChangeOwnership(ctx, &directorypb.OwnershipChange{Id: id, Owner: "far", Standby: "own"})
		return record.GetStandby() == "own"
	})
	if found, err := w.acme.Get(ctx, id); err != nil || found.Region != "own" {
		t.Errorf("with an ownership record it is %v, %v", found, err)
	}

	// With the federation gone, as before a forced failover, its word has to do.
	id = ids.NewSandbox("far")
	w.own.check(errOf(call(w.own, client.Create,
		&schedulerpb.CreateRequest{Id: id, Tenant: "acme", TemplateId: "base", TimeoutMs: 600_000})))
	w.own.confirm(id)
	w.hub.stops[0]()
	far.eventually("it is found without an ownership record", func() bool { return errOf(w.acme.Get(ctx, id)) == nil })
}

func TestReservationsThatAreRefused(t *testing.T) {
	w := newTwoRegions(t)
	ctx := t.Context()
	limit := func(regions ...string) error {
		return errOf(w.admin.PutTenant(ctx, api.Tenant{ID: "globex", Regions: regions}))
	}
	wantRefusal(t, "no tenants", errOf(w.admin.ReserveRegion(ctx, "own")), "at least one")
	wantRefusal(t, "a misspelt tenant", errOf(w.admin.ReserveRegion(ctx, "own", "acne")), `no tenant "acne"`)
	wantRefusal(t, "a tenant's key", errOf(w.acme.Admin().ReserveRegion(ctx, "own", "acme")), "admin key")
	w.hub.check(limit("own"))
	wantRefusal(t, "a tenant's only region", errOf(w.admin.ReserveRegion(ctx, "own", "acme")), "would have no region left")
	w.hub.check(limit())
	w.reserve()
	wantRefusal(t, "a list of only that region", limit("own"), "reserved for other tenants")
	wantRefusal(t, "the last shared region", errOf(w.admin.ReserveRegion(ctx, "hub", "acme")),
		"the last region that is not reserved")
}
