package workers_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/node/isolate/workers/workerstest"
	"skerry.dev/skerry/proto/isolatepb"
)

func TestAWorkerHasOneTenantAndOneImage(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	r.want(r.isolate("a"), "", "")
	r.want(r.isolate("a"), "", "")
	r.awaitMachines(1)
	r.want(r.isolate("b"), "", "")
	r.awaitMachines(2)
	old := r.pool.NewContext(workers.Spec{Tenant: "a", Image: "old", Engine: isolatepb.Engine_ENGINE_QUICKJS})
	r.want(&workerstest.Isolate{Context: old}, "", "")
	if running := r.machines.Running(); len(running) != 3 || running[2].Image != "old" {
		t.Errorf("an older image got no worker of its own: %v", running)
	}
	if _, err := r.isolate("").Run(t.Context(), cell("")); !errors.Is(err, workers.ErrNoWorker) {
		t.Errorf("a context with no tenant gives %v", err)
	}
}

func TestTheSpareIsTakenAndReplacedAndAnIdleWorkerEnds(t *testing.T) {
	r := newRig(t, workers.Bounds{Grace: 30 * time.Millisecond, Idle: time.Millisecond})
	r.pool.Warm("new")
	r.pool.Warm("new")
	r.awaitMachines(1)
	spare := r.machines.Running()[0]
	i := r.isolate("a")
	r.want(i, "set 0 a", "")
	<-spare.Done()
	r.awaitMachines(1)
	r.want(i, "get 0", "a")
}

func TestEndlessLoopsDoNotHoldUpAShortTurn(t *testing.T) {
	r := newRig(t, workers.Bounds{Grace: time.Minute})
	for range isolatepb.MaxTurns {
		r.begin(r.isolate("a"), cell("file 1; spin"))
	}
	r.awaitMachines(1)
	r.want(r.isolate("a"), "get 0", ".")
	r.awaitMachines(2)
}

func TestTurnsThatCouldFillAWorkerDoNotShareIt(t *testing.T) {
	r := newRig(t, workers.Bounds{Grace: time.Minute})
	for range 3 {
		large := cell("file 1; spin")
		large.Limits.MemoryBytes = 1 << 30
		r.begin(r.isolate("a"), large)
	}
	r.awaitMachines(2)
}

func TestTheNumberOfWorkersIsBounded(t *testing.T) {
	r := newRig(t, workers.Bounds{Workers: 2, TenantWorkers: 1, Queue: 500 * time.Millisecond, Grace: time.Minute})
	fill := func(tenant string) {
		whole := cell("file 1; spin")
		whole.Limits.MemoryBytes = 4 << 30
		r.begin(r.isolate(tenant), whole)
	}
	refused := func(tenant string) {
		t.Helper()
		if _, err := r.isolate(tenant).Run(t.Context(), cell("")); !errors.Is(err, workers.ErrNoWorker) {
			t.Errorf("%s gets %v", tenant, err)
		}
	}
	fill("a")
	refused("a")
	r.want(r.isolate("b"), "", "")
	fill("c") // in place of b's, which is idle
	refused("b")
	r.awaitMachines(2)
}

func TestIdleWorkersGiveWayOnANodeThatIsShortOfMemory(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	r.pool = workers.New(workers.Config{
		Machines: r.machines,
		IsShort:  func() bool { return true },
		Bounds:   workers.Bounds{Grace: 30 * time.Millisecond},
		Logger:   slog.New(slog.DiscardHandler),
	})
	defer r.pool.Close()
	r.pool.Warm("new")
	r.want(r.isolate("a"), "", "")
	r.awaitMachines(0)
}

func TestAWorkerThatCannotStartSaysWhy(t *testing.T) {
	start := func(context.Context, string) (*workerstest.Machine, error) { return nil, errors.New("no such image") }
	pool := workers.New(workers.Config{
		Machines: workers.Starter[*workerstest.Machine](start), Logger: slog.New(slog.DiscardHandler),
	})
	defer pool.Close()
	_, err := rig{T: t, pool: pool}.isolate("a").Run(t.Context(), cell(""))
	if !errors.Is(err, workers.ErrNoWorker) || !strings.Contains(err.Error(), "no such image") {
		t.Errorf("got %v", err)
	}
}

func TestCloseEndsWorkersAndTheirTurns(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	result := r.begin(r.isolate("a"), cell("file 1; spin"))
	r.pool.Close()
	if err := <-result; !errors.Is(err, workers.ErrNoWorker) || len(r.machines.Running()) > 0 {
		t.Errorf("got %v, and %d workers are left", err, len(r.machines.Running()))
	}
}

// slowMachines take longer to start than a turn waits before it asks for another.
type slowMachines struct{ *workerstest.Machines }

func (s slowMachines) Start(ctx context.Context, image string) (workers.Machine, error) {
	time.Sleep(time.Second)
	return s.Machines.Start(ctx, image)
}

func TestABurstDoesNotStartMoreWorkersWhileTheFirstStarts(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	r.pool = workers.New(workers.Config{Machines: slowMachines{r.machines}, Logger: slog.New(slog.DiscardHandler)})
	var burst sync.WaitGroup
	for range 2 * isolatepb.MaxTurns {
		burst.Go(func() {
			if _, err := r.isolate("a").Run(t.Context(), cell("")); err != nil {
				t.Error(err)
			}
		})
	}
	burst.Wait()
	if count := len(r.machines.Running()); count != 1 {
		t.Errorf("%d workers are running", count)
	}
	r.pool.Close()
}
