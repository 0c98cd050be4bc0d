package state

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/proto/timelinepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/consensus/raftlog/raftlogtest"
)

// These are entries about the sandbox sjcs.
const (
	subscribe = `change_events {directory_version: 3 put {tenant: "acme" webhook_id: "w"
		types: [TYPE_CREATED, TYPE_UPDATED, TYPE_CHECKPOINTED, TYPE_KILLED, TYPE_FAILED_OVER]}}`
	bareSandbox = `id: "sjcs" tenant: "acme" epoch: 1 node: "n1" started_unix_ms: 500 end_unix_ms: 600 template_id: "base"
		metadata {key: "job" value: "17"} `
	safeSandbox   = bareSandbox + `ownership {serial: 2 standby: "fra"} durability {last {id: "cp" saved {id: "cp"}}} `
	createOne     = `create {sandbox {` + bareSandbox + `}}`
	createDurable = `create {sandbox {` + safeSandbox + `}}`
	confirmOne    = `confirm {ids: "sjcs"}`
	extendOne     = `set_end {id: "sjcs" end_unix_ms: 90000}`
	pauseOne      = `begin_pause {id: "sjcs" job {id: "j"}}`
	pausedOne     = `end_pause {id: "sjcs" job_id: "j" now_unix_ms: 900 max_retention_ms: 1 saved {id: "j"}}`
	resumeOne     = `run {id: "sjcs" old_epoch: 1 epoch: 2 node: "n1" from {id: "j"}}`
	rollBackOne   = `run {id: "sjcs" old_epoch: 1 epoch: 2 node: "n1" from {id: "other"}}`
	killOne       = `remove {ids: "sjcs"}`
	expireOne     = `remove {ids: "sjcs" only_ended_by_unix_ms: 5000}`
	adoptOne      = `adopt {id: "sjcs" ownership {serial: 3} epoch: 2 region: "fra"}`
	quietly       = ` hint {quiet: true}`
)

func replicaEntry(sandbox, events string) string {
	return `put_replica {owner: "sjc" checkpoint {id: "cp" epoch: 1 saved {id: "x"}}
		sandbox {` + safeSandbox + sandbox + `} events {` + events + `}}`
}

// entriesOf gives them times that are a second apart.
func entriesOf(t *testing.T, texts ...string) (entries []proto.Message) {
	for i, text := range texts {
		entry := storedtest.Parse[statepb.Entry](t, text)
		entry.Format, entry.NowUnixMs = Format, int64(1000*(i+1))
		entries = append(entries, entry)
	}
	return entries
}

func storeAfter(t *testing.T, texts ...string) *Store {
	t.Helper()
	store := New()
	for _, entry := range entriesOf(t, texts...) {
		data, _ := proto.Marshal(entry)
		if err, isRefused := store.Apply(&raft.Log{Data: data}).(error); isRefused {
			t.Fatalf("%v: %v", entry, err)
		}
	}
	return store
}

func itemsIn(store *Store) (items []eventpb.Item) {
	for _, sandbox := range store.Events.List(&eventpb.ListRequest{Tenant: "acme", Ascending: true, Limit: 99}).Sandboxes {
		items = append(items, sandbox.Items()...)
	}
	return items
}

// eventsIn returns each event's label, with its reason if it has one.
func eventsIn(store *Store) string {
	var texts []string
	for _, item := range itemsIn(store) {
		texts = append(texts, strings.TrimSuffix(item.Public().Label+":"+item.Event.Reason, ":"))
	}
	return strings.Join(texts, " ")
}

func TestTheEventsOfEachEntry(t *testing.T) {
	const (
		checkpoint = `checkpointed {id: "sjcs" checkpoint {id: "next" epoch: 1}}`
		snapshot   = `add_snapshot {id: "snap" tenant: "acme" sandbox_id: "sjcs"}`
		suspend    = `begin_pause {id: "sjcs" job {id: "j"} suspend: true}`
	)
	for name, c := range map[string]struct {
		entries []string
		want    string
	}{
		"not confirmed":     {[]string{createOne, extendOne + quietly}, ""},
		"abandoned":         {[]string{createOne, killOne + quietly}, ""},
		"confirmed twice":   {[]string{createOne, confirmOne, confirmOne}, "create"},
		"killed at once":    {[]string{createOne, killOne, confirmOne}, "create kill:request"},
		"changed at once":   {[]string{createOne, extendOne, confirmOne}, "create update:timeout"},
		"changed, and left": {[]string{createOne, extendOne, killOne + quietly}, "create update:timeout kill:abandoned"},
		"not extended":      {[]string{createOne, confirmOne, `set_end {id: "sjcs" only_extend: true}`}, "create"},
		"settings": {
			[]string{createOne, `set_egress {id: "sjcs"}`, `set_retention {id: "sjcs"}`},
			"create update:network update:retention",
		},
		"paused":         {[]string{createOne, pauseOne, pausedOne, resumeOne}, "create pause resume"},
		"a failed pause": {[]string{createOne, pauseOne, `end_pause {id: "sjcs" job_id: "j"}`}, "create"},
		"suspended":      {[]string{createOne, suspend, pausedOne, resumeOne}, "create"},
		"suspended, and timed out": {
			[]string{createOne, suspend, pausedOne, `pause_suspended {id: "sjcs" only_ended_by_unix_ms: 700}`},
			"create timeout:timeout pause",
		},
		"paused at its timeout": {
			[]string{createOne, `begin_pause {id: "sjcs" job {id: "j"} only_ended_by_unix_ms: 700}`, pausedOne},
			"create timeout:timeout pause",
		},
		"timed out": {[]string{createOne, expireOne}, "create timeout:timeout kill:timeout"},
		"paused for too long": {
			[]string{createOne, pauseOne, pausedOne, expireOne}, "create pause timeout:retention kill:timeout",
		},
		"revoked":     {[]string{createOne, `remove {ids: "sjcs" reason: "r"}`}, "create kill:revoked"},
		"lost":        {[]string{createOne, `remove {ids: "sjcs" reason: "r" only_epochs: 1}`}, "create loss kill:lost"},
		"snapshots":   {[]string{createOne, snapshot, snapshot, confirmOne}, "create checkpoint"},
		"checkpoints": {[]string{createDurable, checkpoint, checkpoint + ` hint {asked: true}`}, "create checkpoint"},
		"rolled back": {[]string{createOne, rollBackOne}, "create rewind:rollback"},
		"rolled back from a pause": {
			[]string{createOne, pauseOne, pausedOne, rollBackOne}, "create pause resume rewind:rollback",
		},
		"back at its pause": {
			[]string{createOne, pauseOne, pausedOne, resumeOne, `revert {id: "sjcs" epoch: 2 event {kind: KIND_CRASHED}}`},
			"create pause resume rewind:crashed pause",
		},
		"its node is lost": {
			[]string{
				createDurable, `mark_for_restore {id: "sjcs" epoch: 1 event {kind: KIND_NODE_LOST}}`,
				`run {id: "sjcs" old_epoch: 1 epoch: 2 node: "n2" from {id: "cp"}}`,
			},
			"create failover:node-lost rewind:node-lost",
		},
		"its region is lost before its confirmation": {
			[]string{replicaEntry("", ""), adoptOne}, "create failover:region-lost rewind:region-lost",
		},
		"its region is lost while it is paused": {
			[]string{replicaEntry("confirmed: true paused_unix_ms: 700", ""), adoptOne}, "failover:region-lost",
		},
		"it comes from a region whose clock is ahead": {
			[]string{
				replicaEntry("", `last_unix_ms: 99000 waiting {type: TYPE_UPDATED unix_ms: 98000 waiting: "w"}`),
				`adopt {id: "sjcs" ownership {serial: 3} epoch: 2 region: "fra" planned: true}`, killOne,
			},
			"update move kill:request",
		},
		"killed after another region took it": {[]string{createDurable, killOne, `depart {id: "sjcs" serial: 3}`}, "create"},
		"lost in a restore": {
			[]string{createOne, `set_operator_state {quarantined: true}`, `amend {drop_sandboxes {id: "sjcs" reason: "r"}}`},
			"create loss kill:lost",
		},
	} {
		t.Run(name, func(t *testing.T) {
			storedtest.Equal(t, eventsIn(storeAfter(t, slices.Insert(c.entries, 0, subscribe)...)), c.want)
		})
	}
}

func TestARewindNamesItsStep(t *testing.T) {
	toStep := strings.Replace(rollBackOne, "other", timelinepb.CheckpointID(ids.Random(), 0), 1)
	data := itemsIn(storeAfter(t, subscribe, createOne, toStep))[1].Public().Data
	if data.Reason != "timeline" || data.Step == nil || *data.Step != 0 {
		t.Errorf("%+v", data)
	}
}

func TestAnExecutionLastsFromAResumeToAPause(t *testing.T) {
	items := itemsIn(storeAfter(t, subscribe, createOne, pauseOne, pausedOne, resumeOne, killOne))
	created, paused, resumed, killed := items[0].Public(), items[1].Public(), items[2].Public(), items[3].Public()
	storedtest.Equal(t, []bool{
		created.ExecutionID == paused.ExecutionID, paused.ExecutionID == resumed.ExecutionID,
		resumed.ExecutionID == killed.ExecutionID,
	}, "[true false true]")
	storedtest.Equal(t, []int64{paused.Data.Execution.Milliseconds, killed.Data.Execution.Milliseconds}, "[3500 1000]")
}

func TestBothRegionsGiveACreateTheSameID(t *testing.T) {
	owner := itemsIn(storeAfter(t, subscribe, createDurable, confirmOne))
	standby := itemsIn(storeAfter(t, subscribe, replicaEntry("", ""), adoptOne))
	storedtest.Equal(t, standby[0].Public(), fmt.Sprint(owner[0].Public()))
}

func TestAStandbyHearsOfASnapshotsEventAndOfItsDelivery(t *testing.T) {
	receipt := func(unixMs int) string {
		return fmt.Sprintf(`change_events {receipts {tenant: "acme" webhook_id: "w" sandbox_id: "sjcs" unix_ms: %d}}`, unixMs)
	}
	entries := []string{
		subscribe, createDurable, `add_snapshot {id: "snap" sandbox_id: "sjcs"}`, receipt(500), receipt(3000),
	}
	var revisions []uint64
	for count := 2; count <= len(entries); count++ {
		revisions = append(revisions, storeAfter(t, entries[:count]...).Get("sjcs").Revision)
	}
	storedtest.Equal(t, revisions, "[0 1 1 2]")
}

// Release 33eca20 halts at a field that it does not know.
func TestARecordHasNothingOfEventsUntilItIsToldTo(t *testing.T) {
	store := storeAfter(t, createDurable, confirmOne, extendOne, `add_snapshot {id: "snap" sandbox_id: "sjcs"}`)
	header := &statepb.SnapshotHeader{}
	storedtest.Check(t, protodelim.UnmarshalFrom(bytes.NewReader(save(t, store)), header))
	if header.Events != nil || store.Get("sjcs").ExecutionUnixMs != 0 || store.Events.Handover("acme", "sjcs") != nil {
		t.Errorf("it has %v and %v", header, store.Get("sjcs"))
	}
	// A sandbox from before has no create.
	storedtest.Equal(t, eventsIn(storeAfter(t, createOne, confirmOne, subscribe, killOne)), "kill:request")
}

func TestEventsFixtures(t *testing.T) {
	entries := []string{
		subscribe, createOne, confirmOne, extendOne + quietly, pauseOne, pausedOne, resumeOne, killOne,
		`change_events {receipts {tenant: "acme" webhook_id: "w" sandbox_id: "sjcs" unix_ms: 500}}`,
		replicaEntry("", `last_unix_ms: 9 waiting {type: TYPE_UPDATED unix_ms: 9 waiting: "w"}`),
	}
	for format, snapshot := range map[string]bool{"region-events-log": false, "region-events-snapshot": true} {
		storedtest.Each(t, format, Format, func(t *testing.T, dir string) {
			raftlogtest.Write(t, dir, New(), snapshot, entriesOf(t, entries...))
		}, func(t *testing.T, dir string) {
			store := New()
			storedtest.Check(t, raftlogtest.Run(t, dir, store, 0, func(*raftlog.Log) {}))
			storedtest.Equal(t, eventsIn(store), "create pause resume kill:request")
			storedtest.Holds(t, store.Events.Statuses("acme")["w"], `waiting: 1 delivered: 1`)
			storedtest.Holds(t, store.Replica("sjcs").Events.Waiting[0], `type: TYPE_UPDATED unix_ms: 9 waiting: "w"`)
			// Receivers have seen these IDs, and drop repeats by them.
			paused := itemsIn(store)[1].Public()
			storedtest.Equal(t, []any{paused.ID, paused.Data.Metadata}, "[0bd12183-c286-5068-a1a8-3b3fb2aee96c map[job:17]]")
		})
	}
}
