package state

import (
	"bytes"
	"errors"
	"testing"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/consensus/raftlog/raftlogtest"
)

const (
	fixtureSize = `tenant: "acme" runtime: "gvisor" template_id: "base" cpus: 2 memory_mb: 1024 disk_mb: 8192
		started_unix_ms: 1000 `
	fixtureSaved = `needs {platform {runtime: "gvisor" version: "v1" cpu: "x86"} images {root: "r" guest: "g"}}
		spec {cpus: 2} memory_mb: 40 node: "n1" own_bytes: 500`
	fixtureRest = `metadata {key: "job" value: "17"} idempotency {key: "once" digest: "\x01\x02"} key_id: "k1"
		image: "img" lifecycle {pause_on_timeout: true timeout_ms: 60000}
		mounts {volume_id: "vol"}`
	fixtureVolume = `id: "vol" tenant: "acme" name: "data" node: "n1" address: "10.0.0.4:8000" limit_bytes: 4096
		live: true`
	fixtureSnapshot = `id: "snap" tenant: "acme" sandbox_id: "runs" name: "before" regions: "sjc" saved {id: "sv1" ` +
		fixtureSaved + `}`
)

func fixtureReplica(id string) string {
	return `owner: "fra" sandbox {id: "` + id + `" epoch: 4 end_unix_ms: 70000 confirmed: true
		durability {interval_ms: 10000} ownership {serial: 8 standby: "sjc"} ` +
		fixtureSize + `} checkpoint {id: "cp-` + id + `" epoch: 4 saved {id: "here-` + id + `" ` + fixtureSaved + `}}`
}

// fixtureEntries has every kind of entry, a second apart.
func fixtureEntries(t *testing.T) (entries []proto.Message) {
	create := func(id, more string) string {
		return `create {max_sandboxes: 10 sandbox {id: "` + id + `" epoch: 1 node: "n1" end_unix_ms: 61000 ` + fixtureSize +
			more + `}}`
	}
	pause := func(id string) string {
		return `begin_pause {id: "` + id + `" job {id: "job-` + id + `" capture {sandbox_id: "` + id +
			`" epoch: 1 purpose: PURPOSE_PAUSE}}}`
	}
	paused := func(id string) string {
		return `end_pause {id: "` + id + `" job_id: "job-` + id + `" now_unix_ms: 20000 saved {id: "job-` + id + `" ` +
			fixtureSaved + `}}`
	}
	for i, text := range []string{
		`set_store_id: "the-store"`,
		`put_volume {` + fixtureVolume + `}`, `put_volume {id: "dropped" tenant: "acme"}`, `drop_volume_id: "dropped"`,
		create("runs", fixtureRest), create("paused", ""), create("resumed", ""), create("pausing", ""), create("lost", ""),
		create("durable", `durability {interval_ms: 10000}`), create("left", `ownership {serial: 3}`),
		`reassign {id: "runs" epoch: 2 node: "n2" runtime: "gvisor"}`,
		`confirm {ids: ["runs", "paused", "resumed", "pausing", "durable"]}`,
		`set_end {id: "runs" end_unix_ms: 99000}`,
		`set_egress {id: "runs" egress {lists {allow: "pypi.example" deny: "0.0.0.0/0"}}}`,
		`remove {ids: "lost" reason: "its node was lost"}`,
		`add_snapshot {` + fixtureSnapshot + `}`, `add_snapshot {id: "deleted" tenant: "acme" saved {id: "sv2"}}`,
		`remove_snapshot_id: "deleted"`,
		pause("paused"), paused("paused"), `set_retention {id: "paused" retention_ms: 3600000}`,
		pause("resumed"), paused("resumed"), pause("pausing"),
		`run {id: "resumed" old_epoch: 1 epoch: 7 node: "n2" runtime: "gvisor" end_unix_ms: 88000 from {id: "job-resumed" ` +
			fixtureSaved + `}}`,
		`checkpointed {id: "durable" checkpoint {id: "cp" taken_unix_ms: 26000 epoch: 1 saved {id: "cp" ` + fixtureSaved +
			`}}}`,
		`set_ownership {id: "durable" ownership {serial: 5 generation: 2 standby: "fra"} revision: 1 checkpoint {id: "cp"
			epoch: 1}}`,
		`mark_for_restore {id: "durable" epoch: 1 event {kind: KIND_NODE_LOST from: "n1"}}`,
		`depart {id: "left" serial: 4}`,
		`put_replica {` + fixtureReplica("held") + `}`, `put_replica {` + fixtureReplica("adopted") + `}`,
		`put_replica {` + fixtureReplica("ended") + `}`,
		`drop_replica {id: "ended" serial: 8 ended: true}`,
		`adopt {id: "adopted" ownership {serial: 9} epoch: 11 region: "sjc"}`,
		`set_operator_state {draining_nodes: "n1" forced: "sin"}`,
	} {
		entry := storedtest.Parse[statepb.Entry](t, text)
		entry.Format, entry.NowUnixMs = Format, int64(1000*(i+1))
		entries = append(entries, entry)
	}
	return entries
}

func TestFixtures(t *testing.T) {
	for format, snapshot := range map[string]bool{"region-log": false, "region-snapshot": true} {
		storedtest.Each(t, format, Format, func(t *testing.T, dir string) {
			raftlogtest.Write(t, dir, New(), snapshot, fixtureEntries(t))
		}, func(t *testing.T, dir string) {
			store := New()
			storedtest.Check(t, raftlogtest.Run(t, dir, store, 0, func(*raftlog.Log) {}))
			checkFixture(t, store)
		})
	}
}

func checkFixture(t *testing.T, store *Store) {
	storedtest.Holds(t, store.Get("runs"), `id: "runs" epoch: 2 node: "n2" end_unix_ms: 99000 confirmed: true
		network {version: 1 egress {lists {allow: "pypi.example" deny: "0.0.0.0/0"}}} `+fixtureSize+fixtureRest)
	storedtest.Holds(t, store.GetSnapshot("acme", "before"), fixtureSnapshot)
	storedtest.Holds(t, store.Volume("vol"), fixtureVolume)
	storedtest.Holds(t, store.Replica("held"), fixtureReplica("held"))
	storedtest.Holds(t, store.Loss("lost"), `id: "lost" tenant: "acme" reason: "its node was lost"`)
	storedtest.Holds(t, store.OperatorState(), `draining_nodes: "n1" forced: "sin"`)
	paused, resumed := store.Get("paused"), store.Get("resumed")
	durable, adopted := store.Get("durable"), store.Get("adopted")
	storedtest.Holds(t, paused.GetSaved(), `id: "job-paused" `+fixtureSaved)
	storedtest.Equal(t, []any{paused.Paused(), paused.GetExpiresUnixMs()}, "[true 3620000]")
	storedtest.Equal(t, []any{resumed.Running(), resumed.GetNode(), resumed.GetEpoch(), resumed.GetEndUnixMs()},
		"[true n2 7 88000]")
	storedtest.Equal(t, []any{durable.GetInTransit(), durable.GetSaved().GetId(), durable.GetOwnership().GetStandby()},
		"[true cp fra]")
	storedtest.Equal(t, []any{adopted.GetInTransit(), adopted.GetSaved().GetId(), adopted.GetOwnership().GetSerial()},
		"[true here-adopted 9]")
	storedtest.Equal(t, []any{store.StoreID(), store.Get("pausing").GetPausing().GetId(),
		store.Tombstone("left").GetLeft()}, "[the-store job-pausing true]")
	storedtest.Equal(t, []int{len(store.All()), len(store.Snapshots(SnapshotOf("acme"))), len(store.Replicas()),
		len(store.volumes)}, "[6 1 1 1]")

	// All else, such as the meters, is as if this release had been given the same entries.
	same := New()
	for _, entry := range fixtureEntries(t) {
		data, _ := proto.Marshal(entry)
		same.Apply(&raft.Log{Data: data})
	}
	// A snapshot of the first release has none of these, which only its entries can give.
	for _, s := range []*Store{store, same} {
		s.history, s.incidents = History{}, nil
		for _, sandbox := range s.All() {
			sandbox.SavedUnixMs = 0
		}
	}
	if !bytes.Equal(save(t, store), save(t, same)) {
		t.Error("the record differs from the one that its entries make today")
	}
}

func TestWhatALaterReleaseWroteIsNotApplied(t *testing.T) {
	nested := &Sandbox{Id: "s"}
	nested.ProtoReflect().SetUnknown(storedtest.UnknownField(nil))
	withField, _ := proto.Marshal(&statepb.Entry{Format: Format,
		Kind: &statepb.Entry_Create{Create: &statepb.Create{Sandbox: nested}}})
	empty, _ := proto.Marshal(&statepb.Entry{Format: Format})
	for what, data := range map[string][]byte{
		"format": storedtest.LaterMessage(bytes.Clone(empty)), "kind": storedtest.UnknownField(bytes.Clone(empty)),
		"field": withField,
	} {
		store := New()
		if result, _ := store.Apply(&raft.Log{Data: data}).(raftlog.Unreadable); !errors.Is(result.Err, stored.ErrLater) ||
			!store.Counts().IsEmpty() {
			t.Errorf("an entry with a later %s gave %v", what, result.Err)
		}
	}
	later := New()
	later.add(nested)
	if err := restore(New(), save(t, later)); !errors.Is(err, stored.ErrLater) {
		t.Errorf("a snapshot with a later field gave %v", err)
	}
}
