package scheduler

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/transport/relay"
)

// copyLog returns a function that takes the region's one scheduler back to now.
func (r *region) copyLog() (goBack func()) {
	log, old := RegionGroup.Dir(r.dirs[0]), r.TempDir()
	r.stops[0]()
	r.check(os.CopyFS(old, os.DirFS(log)))
	r.run(0)
	return func() {
		r.stops[0]()
		r.check(os.RemoveAll(log))
		r.check(os.CopyFS(log, os.DirFS(old)))
	}
}

func (r *region) settle(ctx context.Context) *backuppb.SettleResponse {
	transport := r.issue(identity.Gateway, "", "g").Transport(identity.ID{Role: identity.Scheduler})
	defer transport.CloseIdleConnections()
	backups := backuppb.NewBackupClient(relay.Client{Transport: transport}, "https://"+r.members[0].Address)
	settle := func(_ client, _ context.Context, req *backuppb.SettleRequest) (*backuppb.SettleResponse, error) {
		return backups.Settle(ctx, req)
	}
	reply, err := call(r, settle, &backuppb.SettleRequest{})
	r.check(err)
	return reply
}

func TestASchedulerFromAnOldCopyDeletesNothingAndAdoptsWhatIsNewer(t *testing.T) {
	t.Run("a node shows it", func(t *testing.T) { testOldCopy(t, "node n", false) })
	t.Run("the store shows it", func(t *testing.T) { testOldCopy(t, "the store", true) })
}

// testOldCopy takes whether the node has forgotten its watermark.
func testOldCopy(t *testing.T, witness string, forget bool) {
	r := newSmallRegion(t)
	n, store := r.withSandbox()
	snapshot := func(id string) {
		_, err := call(r, client.CreateSnapshot,
			&schedulerpb.CreateSnapshotRequest{Sandbox: theSandbox, Id: id, Name: "latest"})
		r.check(err)
	}
	snapshot("older")
	r.pause("s")
	goBack := r.copyLog()

	r.leader(1)
	r.eventually("it is resumed", func() bool {
		_, err := call(r, client.Resume, &schedulerpb.ResumeRequest{Ref: theSandbox, TimeoutMs: 1 << 30})
		return err == nil
	})
	snapshot("newer")
	latest := r.pause("s")
	r.create("paused")
	r.pause("paused")
	want := []string{"s", "paused"}
	if !forget {
		r.create("running")
		r.confirm("running")
		want = append(want, "running")
	}
	r.await(n, "the first pause is deleted", func() bool { return len(store.discarded) == 1 })

	goBack()
	var kept []string
	n.change(func() {
		kept = slices.Clone(store.stored)
		if forget { // as a new host would have
			n.watermark = 0
		} else { // the store's may have been lost
			r.labels.Delete("watermark")
		}
	})
	r.run(0)
	r.eventually("the region is quarantined", func() bool { return r.status().OperatorState.GetQuarantined() })
	if behind := r.status().OperatorState.Behind; !strings.HasPrefix(behind, witness) {
		t.Errorf("got %q", behind)
	}

	for _, effect := range r.settle(t.Context()).Effects {
		if effect.Action != backuppb.Effect_ACTION_RETURNS {
			t.Errorf("got %v", effect)
		}
	}
	if listed := r.listed(); !slices.Equal(listed, want) || r.sandbox().Saved.Id != latest.Saved.Id {
		t.Errorf("got %v and %v", listed, r.sandbox())
	}
	named, err := call(r, client.GetSnapshot, &schedulerpb.Ref{Tenant: "t", Id: "latest"})
	if named.GetId() != "sjcnewer" {
		t.Errorf("got %v, %v", named, err)
	}

	n.change(func() { store.stored = append(store.stored, "stray") })
	_, err = call(r, client.DeleteSnapshot, &schedulerpb.Ref{Tenant: "t", Id: "sjcolder"})
	r.check(err)
	r.await(n, "garbage is collected again", func() bool { return len(store.discarded) == 3 })
	n.change(func() {
		if !slices.Equal(store.stored, kept[1:]) || len(n.copies) != len(want)-2 {
			t.Errorf("the store has %v of %v, and the node %v", store.stored, kept, n.copies)
		}
	})
}

func TestElectionsAreNotTakenForAnOldCopy(t *testing.T) {
	r := newRegion(t)
	r.withSandbox()
	for range 3 {
		r.pause("s")
		leader := r.leader(1)
		r.stops[leader]()
		r.run(leader)
		r.eventually("it is resumed", func() bool {
			_, err := call(r, client.Resume, &schedulerpb.ResumeRequest{Ref: theSandbox, TimeoutMs: 1 << 30})
			return err == nil
		})
	}
	if orders := r.status().OperatorState; orders.GetQuarantined() {
		t.Errorf("got %v", orders)
	}
}
