package state

import (
	"errors"
	"fmt"
	"testing"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
)

func running(store *Store, tenant string) (n uint32) {
	for _, usage := range store.Usage(tenant, 0) {
		n += usage.Sandboxes
	}
	return n
}

func TestUsageOutlastsSandboxesAndRestarts(t *testing.T) {
	store, pause := New(), end("p", true, 0)
	pause.GetEndPause().Saved.OwnBytes = 70
	resume := func(oldEpoch uint64, cpus uint32) *statepb.Entry {
		e := runEntry(oldEpoch, oldEpoch+1, 0)
		e.GetRun().From, e.GetRun().MaxCpus = &nodepb.Saved{Spec: &directorypb.MachineSpec{Cpus: cpus, MemoryMb: 1024}}, 4
		return e
	}
	for _, step := range []struct {
		second int64
		entry  *statepb.Entry
		err    error
		want   string // ten seconds later: CPU-seconds, GiB-seconds and stored bytes
	}{
		{100, &statepb.Entry{Kind: &statepb.Entry_Create{Create: &statepb.Create{Sandbox: &Sandbox{Id: "s", Tenant: "t",
			Epoch: 1, Cpus: 2, MemoryMb: 512}}}}, nil, "20 5 0"},
		{110, begin("p", 0), nil, "40 10 0"},
		{120, pause, nil, "40 10 70"},
		{130, &statepb.Entry{Kind: &statepb.Entry_AddSnapshot{AddSnapshot: &Snapshot{Id: "shares", Tenant: "t",
			Saved: pause.GetEndPause().Saved}}}, nil, "40 10 70"},
		{200, resume(1, 4), nil, "80 20 70"},
		{200, resume(2, 5), ErrQuota, "80 20 70"},
		{205, &statepb.Entry{Kind: &statepb.Entry_RemoveSnapshotId{RemoveSnapshotId: "shares"}}, nil, "100 25 0"},
		{150, resume(2, 1), nil, "40 10 0"}, // by a leader whose clock is behind
		{210, removal(&statepb.Remove{}), nil, "50 20 0"},
	} {
		step.entry.NowUnixMs = step.second * 1000
		if _, err := store.apply(step.entry); !errors.Is(err, step.err) {
			t.Fatalf("%v: %v", step.entry, err)
		}
		data := save(t, store)
		store = New()
		if restore(store, data) != nil {
			t.Fatal("the snapshot does not restore")
		}
		u := store.Usage("t", (step.second+10)*1000)[0]
		if got := fmt.Sprint(u.Meter.CpuSeconds, u.Meter.GibSeconds, u.StoredBytes); got != step.want {
			t.Errorf("after %v: got %s, want %s", step.entry, got, step.want)
		}
	}
}

func TestGPUsAreLimitedAndMetered(t *testing.T) {
	store := New()
	create := func(id string, gpus uint32) error {
		c := &statepb.Create{Sandbox: &Sandbox{Id: id, Tenant: "t", Epoch: 1, Gpus: gpus}, MaxGpus: 3}
		_, err := store.apply(&statepb.Entry{Kind: &statepb.Entry_Create{Create: c}, NowUnixMs: 1000})
		return err
	}
	if err := errors.Join(create("two", 2), create("none", 0)); err != nil {
		t.Fatal(err)
	}
	data := save(t, store)
	store = New()
	if restore(store, data) != nil {
		t.Fatal("the snapshot does not restore")
	}
	if err := create("four", 2); !errors.Is(err, ErrQuota) {
		t.Errorf("got %v for a fourth GPU", err)
	}
	if u := store.Usage("t", 11_000)[0]; u.Gpus != 2 || u.Meter.GpuSeconds != 20 {
		t.Errorf("got %v, want 2 GPUs for 10 s", u)
	}
}
