package rebuild

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"os"
	"testing"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/consensus/backup"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/scheduler"
)

func TestWhoMayTakeABackup(t *testing.T) {
	w, first := newWorld(t)
	second := w.start(w.join("fra"))
	w.eventually("fra has a leader", func() bool { return w.leads(second) && w.directory.Current().Regions["fra"] != nil })
	summary, err := backup.Read(bytes.NewReader(w.backUp()), w.adminKey, nil)
	if err != nil || len(summary.Parts) != 3 || summary.Parts[0].Counts["keys"] != 1 {
		t.Fatalf("got %+v, %v", summary, err)
	}

	transport := w.issue(second.ID).Transport(first.ID)
	defer transport.CloseIdleConnections()
	client := backuppb.NewBackupClient(&http.Client{Transport: transport}, "https://"+first.address.String())
	for _, req := range []*backuppb.SaveRequest{{}, {Federation: true, AdminKey: w.adminKey}} {
		stream, err := client.Save(t.Context(), req)
		w.check(err)
		if stream.Receive() || connect.CodeOf(stream.Err()) != connect.CodePermissionDenied {
			t.Errorf("a scheduler's call: %v", stream.Err())
		}
		stream.Close()
	}
	err = w.deployment().Save(t.Context(), "a guess", true, func() io.Writer { return io.Discard })
	w.fails(err, "only the admin key")

	second.stop()
	file, err := w.tryBackUp(false)
	w.fails(err, "region fra: it has no leader")
	if len(file) > 0 {
		t.Error("a refusal has written something")
	}
	file, err = w.tryBackUp(true)
	w.check(err)
	summary, err = backup.Read(bytes.NewReader(file), w.adminKey, nil)
	if err != nil || len(summary.Parts) != 2 || summary.Missing["fra"] == "" {
		t.Errorf("got %+v, %v", summary, err)
	}
}

func TestADeploymentThatRunsGoesBack(t *testing.T) {
	w, first := newWorld(t)
	n := w.addNode(first)
	secret := &directorypb.Secret{Id: "s", Tenant: tenant, Name: "token", Sealed: []byte("old")}
	w.apply(&directorypb.Change{Kind: &directorypb.Change_AddSecret{AddSecret: secret}})
	deleted := w.pause("sjc", w.create("sjc", 0))
	killed := w.create("sjc", 0)
	file := w.backUp()

	w.revokeKey("first")
	w.addKey("newer")
	w.apply(&directorypb.Change{Kind: &directorypb.Change_RemoveSecret{RemoveSecret: secret}})
	newer := w.create("sjc", 0)
	must(w, "sjc", schedulerpb.SchedulerClient.Delete, ref(killed))
	must(w, "sjc", schedulerpb.SchedulerClient.Delete, ref(deleted.Id))
	w.eventually("the pause is collected", func() bool { return !n.stores(deleted.Saved.Id) })

	restore := func(file []byte, opts api.RestoreOptions) ([]api.Effect, error) {
		result, err := w.deployment().Restore(t.Context(), bytes.NewReader(file), w.adminKey, opts)
		return result.Effects, err
	}
	_, err := restore(file[:len(file)-1], api.RestoreOptions{})
	w.fails(err, "cut short")
	_, err = restore(file, api.RestoreOptions{Federation: true, Regions: []string{"fra"}})
	w.fails(err, "does not have region fra")
	effects, err := restore(file, api.RestoreOptions{DryRun: true})
	w.check(err)
	w.wantEffect(effects, api.EffectDestroyed, "newer")
	w.wantEffect(effects, api.EffectNoted, "first")
	w.wantEffect(effects, api.EffectReturns, "t/token")
	w.wantEffect(effects, api.EffectGone, killed)
	w.wantEffect(effects, api.EffectGone, deleted.Id)
	w.addKey("barrier")
	if !w.hasKey("newer") {
		t.Fatal("a refusal or a dry run has changed the directory")
	}

	_, err = restore(file, api.RestoreOptions{Hold: true})
	w.check(err)
	w.eventually("the secret is back", func() bool { return w.directory.Current().Secret(tenant, "token") != nil })
	if keys := w.directory.Current().Keys; len(keys) > 0 {
		t.Errorf("these keys are valid: %v", keys)
	}
	_, err = call(w, "sjc", schedulerpb.SchedulerClient.Get, ref(newer))
	w.fails(err, "skerry restore finish")
	n.change(func() { n.stored[deleted.Saved.Id] = true }) // the operator copies the store back
	if result := w.finish(api.FinishRestore{}); len(result.Effects) > 0 || len(result.Held) != 1 {
		t.Errorf("got %+v", result)
	}
	w.resume("sjc", deleted.Id)
	if !w.get("sjc", newer).Running() || !n.runs(newer) {
		t.Error("a sandbox that is newer than the backup has ended")
	}

	_, err = restore(file, api.RestoreOptions{Federation: true, RevokedKeys: true})
	w.check(err)
	w.eventually("the revoked key is back", func() bool { return w.hasKey("first") })
}

// The node, its store and the gateway's cache are all newer than the backup.
func TestANewHostTakesOver(t *testing.T) {
	w, first := newWorld(t)
	n := w.addNode(first)
	paused := w.pause("sjc", w.create("sjc", 0))
	resumed := w.pause("sjc", w.create("sjc", 0))
	deleted := w.pause("sjc", w.create("sjc", 0))
	killed := w.create("sjc", 0)
	durable := w.create("sjc", time.Hour)
	w.addKey("leaked")
	file := w.backUp()

	for range 3 { // so that the node has seen terms that a new log would not reach
		first.stop()
		w.start(first)
		w.get("sjc", killed)
	}
	w.revokeKey("leaked")
	w.removeMember("node", "sjc", "stolen")
	resumed = w.resume("sjc", resumed.Id)
	must(w, "sjc", schedulerpb.SchedulerClient.Delete, ref(killed))
	must(w, "sjc", schedulerpb.SchedulerClient.Delete, ref(deleted.Id))
	w.eventually("the pause is collected", func() bool { return !n.stores(deleted.Saved.Id) })
	orphan := w.create("sjc", 0)
	garbage := w.pause("sjc", w.create("sjc", 0)).Saved.Id

	fresh := &host{Host: join.Host(t.TempDir() + "/new"), address: first.address}
	plan := func(dir join.Host, key string) (*Plan, error) {
		return Restore{Dir: string(dir), File: bytes.NewReader(file), AdminKey: key, Caches: []string{w.cacheFile}}.Plan()
	}
	_, err := plan(fresh.Host, w.adminKey)
	w.fails(err, "still runs on "+first.Name)
	_, err = plan(first.Host, w.adminKey)
	w.fails(err, "stop the scheduler first")
	first.stop()
	_, err = plan(fresh.Host, "a guess")
	w.fails(err, "does not open")
	stranger := join.Host(t.TempDir())
	_, err = stranger.Found(join.Founding{Region: "sjc", Address: first.address, Roles: join.Roles})
	w.check(err)
	_, err = plan(stranger, w.adminKey)
	w.fails(err, "another deployment")
	if _, err := os.Stat(string(fresh.Host)); err == nil {
		t.Error("a refusal has made the directory")
	}

	w.check(os.RemoveAll(string(first.Host)))
	w.commit(plan(fresh.Host, w.adminKey))
	if again := w.commit(plan(fresh.Host, w.adminKey)); again.Groups[0].Kept == "" { // as after an interruption
		t.Error("the first attempt's log was not kept")
	}
	w.start(fresh)
	w.eventually("the gateway's cache follows the restored federation", func() bool {
		return w.directory.Current().Quarantined
	})
	if d := w.directory.Current(); w.hasKey("leaked") || !w.hasKey("first") || !d.Removed("node", "sjc", "stolen") {
		t.Errorf("keys %v, removals %v", d.Keys, d.Removals)
	}

	var review api.Restoration
	w.eventually("the node is heard", func() bool {
		review = w.finish(api.FinishRestore{DryRun: true})
		return len(review.Doubts) == 0
	})
	w.wantEffect(review.Effects, api.EffectDestroyed, orphan)
	w.wantEffect(review.Effects, api.EffectDestroyed, tenant+"/"+garbage)
	w.wantEffect(review.Effects, api.EffectGone, killed)
	w.wantEffect(review.Effects, api.EffectGone, deleted.Id)
	if !n.runs(orphan) || !n.stores(garbage) || n.acts(durable) {
		t.Fatal("a quarantined region has acted")
	}

	w.finish(api.FinishRestore{})
	w.eventually("what was announced is done", func() bool {
		return !n.runs(orphan) && !n.stores(garbage) && n.acts(durable)
	})
	if got := w.get("sjc", resumed.Id); !got.Running() || got.Epoch != resumed.Epoch || !n.runs(resumed.Id) {
		t.Errorf("the copy that was resumed since is not the sandbox: %v", got)
	}
	if epoch := w.resume("sjc", paused.Id).Epoch; epoch <= resumed.Epoch {
		t.Errorf("epoch %d is not above %d", epoch, resumed.Epoch)
	}
	_, err = call(w, "sjc", schedulerpb.SchedulerClient.Get, ref(killed))
	w.fails(err, "lost when its region was restored")
	w.start(w.join("sjc"))
	w.eventually("a newcomer has joined", func() bool { return len(w.directory.Current().Regions["sjc"].Schedulers) == 2 })
}

func TestSandboxesThatHaveMovedSince(t *testing.T) {
	w, sjc := newWorld(t)
	fra := w.start(w.join("fra"))
	home, away := w.addNode(sjc), w.addNode(fra)
	migrate := func(id, from, to string) {
		w.eventually("it has moved", func() bool {
			_, _ = call(w, from, schedulerpb.SchedulerClient.Migrate, &schedulerpb.MigrateRequest{Ref: ref(id), Region: to})
			_, err := call(w, to, schedulerpb.SchedulerClient.Get, ref(id))
			return err == nil
		})
	}
	moved := w.create("sjc", time.Hour)
	ordinary := w.pause("sjc", w.create("sjc", 0)).Id
	must(w, "sjc", schedulerpb.SchedulerClient.Checkpoint, ref(moved))
	file := w.backUp()
	var oldStore map[string]bool
	home.change(func() { oldStore = maps.Clone(home.stored) })

	migrate(moved, "sjc", "fra")
	migrate(ordinary, "sjc", "fra")
	newer, theirs := w.create("sjc", time.Hour), w.create("fra", time.Hour)
	w.eventually("each has the other region as its standby", func() bool {
		return w.get("sjc", newer).Durability.Safe != nil && w.get("fra", theirs).Durability.Safe != nil
	})

	// The federation, sjc and sjc's store all go back. So the ownership records and sjc's own record both say
	// that sjc has the sandboxes.
	sjc.stop()
	home.change(func() { home.stored = oldStore })
	w.check(os.RemoveAll(scheduler.FederationGroup.Dir(sjc.Dir(identity.Scheduler))))
	w.commit(Restore{Dir: string(sjc.Host), File: bytes.NewReader(file), AdminKey: w.adminKey}.Plan())
	stopWatching := w.watchForTwins(home, away, moved, newer, theirs)
	defer stopWatching()
	w.start(sjc)
	result := w.finish(api.FinishRestore{})
	w.wantEffect(result.Effects, api.EffectNoted, moved)

	w.eventually("each goes on in fra", func() bool { return away.acts(moved) && away.acts(theirs) && away.acts(newer) })
	w.eventually("sjc has no copy", func() bool { return !home.runs(moved) && !home.runs(newer) })
	for _, id := range []string{moved, ordinary, newer} {
		w.get("fra", id)
		_, err := call(w, "sjc", schedulerpb.SchedulerClient.Resume, &schedulerpb.ResumeRequest{Ref: ref(id)})
		if failure.ReasonOf(err) != failure.Elsewhere {
			t.Errorf("resuming %s in its old region: %v", id, err)
		}
	}
	w.eventually("sjc stores a new replica for fra", func() bool {
		safe := w.get("fra", theirs).Durability.Safe
		status, _ := call(w, "sjc", schedulerpb.SchedulerClient.Status, &schedulerpb.StatusRequest{WithNodes: true})
		return safe != nil && status.GetReplicas() == 3
	})
	migrate(moved, "fra", "sjc")
	w.eventually("it acts again where it was born", func() bool { return home.acts(moved) })
}

// watchForTwins fails the test if two copies of a sandbox ever have a lease.
func (w *world) watchForTwins(a, b *node, sandboxes ...string) (stop func()) {
	return w.background(func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			for _, id := range sandboxes {
				if a.acts(id) && b.acts(id) && a.acts(id) {
					w.Errorf("two copies of %s act", id)
					return
				}
			}
		}
	})
}
