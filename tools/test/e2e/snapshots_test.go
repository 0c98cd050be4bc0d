//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func (b box) snapshot() api.Snapshot {
	b.w.Helper()
	return b.named("")
}

// named takes a snapshot, which is deleted when its test ends.
func (b box) named(name string) api.Snapshot {
	b.w.Helper()
	snapshot, err := retryInLab(func() (api.Snapshot, error) {
		return b.Snapshot(b.w.Context(), skerry.SnapshotOptions{Name: name})
	})
	b.w.check(err)
	b.w.atEnd(func(ctx context.Context) error { return b.w.client.DeleteSnapshot(ctx, snapshot.SnapshotID) })
	return snapshot
}

func (w world) snapshots(query string, headers ...string) (ids []string, next string) {
	r := w.http("GET", "/snapshots"+query, "", headers...)
	var list []api.Snapshot
	w.check(json.Unmarshal([]byte(r.body), &list))
	for _, s := range list {
		ids = append(ids, s.SnapshotID)
	}
	return ids, r.header.Get(api.HeaderNextToken)
}

func TestSnapshots(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=2", "--schedulers=1", "--pool=0")
	b := w.create(options{Location: paris, Metadata: map[string]string{api.MetadataRegions: "fra"}})
	b.sh("echo kept >file")
	first := b.named("first:v1").SnapshotID
	second := b.snapshot().SnapshotID
	near := w.create(options{})
	other := near.snapshot().SnapshotID
	w.check(b.Kill(w.Context()))

	w.run("are listed in pages", func(w world) {
		page, next := w.snapshots("?limit=2")
		rest, end := w.snapshots("?limit=2&nextToken=" + next)
		w.equal(append(page, append(rest, end)...), []string{other, second, first, ""})
		own, _ := w.snapshots("?sandboxID=" + b.SandboxID)
		w.equal(own, []string{second, first})
		named, _ := w.snapshots("?name=first:v1")
		w.equal(named, []string{first})
	})

	w.run("belong to one tenant", func(w world) {
		stranger, key := w.newKey("--tenant", "stranger")
		own := stranger.create(options{})
		for _, name := range []string{other, "first:v1"} {
			_, err := stranger.tryCreate(options{Template: name})
			w.refused(err, http.StatusNotFound)
			w.refused(stranger.client.DeleteSnapshot(w.Context(), name), http.StatusNotFound)
			w.refused(own.Rollback(w.Context(), name), http.StatusNotFound)
			_, err = own.Diff(w.Context(), name, "")
			w.refused(err, http.StatusNotFound)
		}
		for _, route := range []string{
			"POST /pause", "POST /resume", "POST /connect", "POST /fork",
			"POST /snapshots", "GET /diff", "PUT /paused-retention", "POST /rollback",
		} {
			method, path, _ := strings.Cut(route, " ")
			body := fmt.Sprintf(`{"snapshotID": %q}`, own.snapshot().SnapshotID)
			r := w.http(method, "/sandboxes/"+near.SandboxID+path, body, "X-API-Key: "+key.Secret, "Skerry-Ignore: snapshotID")
			w.equal(r.status, http.StatusNotFound)
		}
		listed, _ := w.snapshots("?sandboxID="+near.SandboxID, "X-API-Key: "+key.Secret)
		w.equal(listed, "[]")
		w.refused(w.client.DeleteSnapshot(w.Context(), api.TemplateBase), http.StatusForbidden)
	})

	w.run("restore only where they may", func(w world) {
		for _, name := range []string{first, "first:v1"} {
			clone := w.create(options{Template: name, Location: seattle})
			w.equal(clone.Region+" "+clone.Metadata[api.MetadataRegions]+" "+clone.sh("cat file"), "fra fra kept")
			w.equal(clone.fork(1)[0].Metadata, clone.Metadata)
		}
		_, err := w.tryCreate(options{Template: first, Metadata: map[string]string{api.MetadataRegions: "fra,sjc"}})
		w.refused(err, http.StatusBadRequest, "inherits")
		_, err = w.tryCreate(options{Template: other, Metadata: map[string]string{api.MetadataRegions: "fra"}})
		w.refused(err, http.StatusBadRequest, "leaves out")
		w.refused(near.Rollback(w.Context(), first), http.StatusConflict, "not in the sandbox's region")
		w.refused(w.create(options{Location: paris}).Rollback(w.Context(), first), http.StatusConflict, api.MetadataRegions)
	})

	w.run("a name passes to the newest, in any region", func(w world) {
		far := w.create(options{Location: paris})
		var ids []string
		for i, b := range []box{near, far, far} {
			b.sh(fmt.Sprintf("echo %d >version", i))
			ids = append(ids, b.named("latest").SnapshotID)
			w.equal(w.create(options{Template: "latest"}).sh("cat version"), i)
		}
		named, _ := w.snapshots("?name=latest")
		w.equal(named, ids[2:])
		w.check(w.client.DeleteSnapshot(w.Context(), "latest"))
		_, err := w.tryCreate(options{Template: "latest"})
		w.refused(err, http.StatusNotFound, "stock templates")
		w.equal(w.create(options{Template: ids[1]}).sh("cat version"), "1")

		for name, status := range map[string]int{
			"a/b":                    400,
			"-":                      400,
			strings.Repeat("x", 129): 400,
			other:                    400,
			api.TemplateBase:         409,
		} {
			_, err := near.Snapshot(w.Context(), skerry.SnapshotOptions{Name: name})
			w.refused(err, status)
		}
	})

	w.run("outlast their region's processes", func(w world) {
		w.signal(syscall.SIGKILL, "fra-node")
		_, err := w.tryCreate(options{Template: first})
		w.refused(err, http.StatusServiceUnavailable, "fra: ")
		w.check(w.client.DeleteSnapshot(w.Context(), second))
		w.restart("fra")
		w.awaitHealthy("fra")
		w.eventually("one is left in the store", func() bool { return len(w.stored("fra", "snapshots")) == 1 })
		w.equal(w.create(options{Template: first}).sh("cat file"), "kept")
	})
}
