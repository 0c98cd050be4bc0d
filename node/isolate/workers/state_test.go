package workers_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/node/isolate/workers/workerstest"
	"skerry.dev/skerry/proto/isolatepb"
)

func span(first, last uint32) (numbers []uint32) {
	for n := first; n <= last; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

func TestOnlyChangedPagesAreSent(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	i := r.isolate("a")
	for _, step := range []struct {
		code    string
		changed []uint32
	}{
		{"", nil},
		{"set 4095 ab", []uint32{15, 16}},
		{"set 4095 ab", nil},
		{"size 40000", nil},
		{"set 39999 z", span(144, 156)}, // beyond the fresh state, its whole group
		{"set 4096 .", []uint32{16}},    // which is as fresh again
		{"size 5000", []uint32{19}},
		{"size 40000", span(20, 47)}, // zeros, where the fresh state has none
	} {
		r.want(i, step.code, "")
		if got := slices.Sorted(maps.Keys(i.Changed)); !slices.Equal(got, step.changed) {
			t.Errorf("%q changes pages %v, want %v", step.code, got, step.changed)
		}
	}
	const probe, want = "get 4095; get 4096; get 5000; get 8192; get 39999", "a.\x00\x00\x00"
	r.want(i, probe, want)
	if i.Loads != 0 {
		t.Errorf("a context that stayed loaded was sent %d times", i.Loads)
	}
	r.want(i.Fork(r.context("a")), probe, want)

	whole := cell("")
	whole.AllPages = true
	if end, err := i.Run(t.Context(), whole); err != nil || len(i.Changed) != 157 || end.EngineVersion != "toy-1" {
		t.Errorf("all pages are %d, with %v, %v", len(i.Changed), end, err)
	}
}

func TestAReusedSlotHasNothingOfItsLastContext(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	large := r.isolate("a")
	r.want(large, "size 40000", "")
	secret := r.isolate("a")
	r.want(secret, "size 40000; fill 40000 s", "")
	for _, next := range []*workerstest.Isolate{large.Fork(r.context("a")), r.isolate("a")} {
		secret.Context.Forget()
		r.want(next, "get 0", ".")
		if len(next.Changed) > 0 {
			t.Errorf("%d pages differ from what was loaded", len(next.Changed))
		}
		r.want(secret, "get 39999", "s")
	}
}

func TestOnlyAFirstTurnIsReseededByTheWorker(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	i := r.isolate("a")
	r.want(i, "copies", "1")
	r.want(i, "copies", "1")
}

func TestMoreContextsThanSlotsKeepTheirStates(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	isolates := make([]*workerstest.Isolate, 200)
	for n := range isolates {
		isolates[n] = r.isolate("a")
	}
	for _, format := range []string{"set %d x; get %[1]d", "get %d"} {
		var all sync.WaitGroup
		for n, i := range isolates {
			all.Go(func() {
				_, err := i.Run(t.Context(), cell(fmt.Sprintf(format+"; get %[2]d", n, n+1)))
				if err != nil || i.Text() != "x." {
					t.Errorf("isolate %d gives %q, %v", n, i.Text(), err)
				}
			})
		}
		all.Wait()
	}
	if !slices.ContainsFunc(isolates, func(i *workerstest.Isolate) bool { return i.Loads > 0 }) {
		t.Error("the worker kept them all loaded")
	}
}

func TestALargeStateOutlivesItsWorker(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	i := r.isolate("a")
	r.want(i, "size 3000000; fill 3000000 x", "")
	r.machines.Running()[0].Destroy()
	r.want(i, "get 0; get 2999999", "xx")
}

func TestAFailedTurnLeavesTheSavedState(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	i := r.isolate("a")
	r.want(i, "set 0 a", "")
	for code, name := range map[string]string{
		"crash":         "MemoryError",
		"size 50000000": "MemoryError",
		"get 99999999":  "EngineError", // which panics
	} {
		_, err := i.Run(t.Context(), cell("set 0 b; "+code))
		if failure, _ := errors.AsType[workers.Failure](err); failure.GetError().GetName() != name {
			t.Errorf("%q gives %v, want %s", code, err, name)
		}
		r.want(i, "get 0", "a")
	}
	for _, code := range []string{"\xff", strings.Repeat(" ", isolatepb.MaxMessageBytes)} {
		if _, err := i.Run(t.Context(), cell(code)); !errors.Is(err, isolatepb.ErrUnsent) {
			t.Errorf("a cell that cannot be sent gives %v", err)
		}
	}
	python := r.pool.NewContext(workers.Spec{Tenant: "a", Image: "new", Engine: isolatepb.Engine_ENGINE_MONTY})
	if _, err := i.Fork(python).Run(t.Context(), cell("")); err == nil || !strings.Contains(err.Error(), "no engine") {
		t.Errorf("an engine that the image lacks gives %v", err)
	}
	r.want(i, "get 0", "a")
	if len(r.machines.Running()) != 1 {
		t.Error("those cost a worker")
	}
}

// unreadable is a host whose disk fails after the first pages.
type unreadable struct{ *workerstest.Isolate }

var errHost = errors.New("the host's error")

func (u unreadable) ReadPages(send func(*isolatepb.Pages) error) error {
	return errors.Join(u.Isolate.ReadPages(send), errHost)
}

func TestAHostsErrorEndsOnlyItsTurn(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	i := r.isolate("a")
	r.want(i, "set 0 a", "")
	first := r.machines.Running()[0]

	if _, err := r.context("a").Run(t.Context(), cell("get 0"), unreadable{i}); !errors.Is(err, errHost) {
		t.Errorf("an unreadable state gives %v", err)
	}
	i.OnEffect = func(*isolatepb.Effect) error { return errHost }
	if _, err := i.Run(t.Context(), cell("set 0 b; get 0; get 1; file 2; spin")); !errors.Is(err, errHost) {
		t.Errorf("a refused effect gives %v", err)
	}
	if i.Text() != "b" {
		t.Errorf("the host was given %q", i.Text())
	}
	i.OnEffect = nil
	r.want(i, "get 0", "a")
	if r.machines.Running()[0] != first {
		t.Error("those cost a worker")
	}
}

func TestFileRequestsAreAnswered(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	i := r.isolate("a")
	i.Files = func(request *isolatepb.FileRequest) *isolatepb.FileResponse {
		return &isolatepb.FileResponse{Data: []byte(request.Op.String())}
	}
	r.want(i, "get 0; file 1 show; file 2 show", ".OP_READOP_WRITE")
}

func TestLargeEffectsGiveTheirMemoryBack(t *testing.T) {
	const size = 9 << 20
	r := newRig(t, workers.Bounds{})
	i := r.isolate("a")
	for range 5 {
		if _, err := i.Run(t.Context(), cell(fmt.Sprintf("zeros %d; zeros %[1]d", size))); err != nil {
			t.Fatal(err)
		}
		if len(i.Effects) != 2 || len(i.Effects[1].GetStdout()) != size {
			t.Fatalf("got %d effects", len(i.Effects))
		}
	}
}
