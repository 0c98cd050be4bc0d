package jobs

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/node/reply"
	"skerry.dev/skerry/proto/nodepb"
)

// A worker's jobs take a given time, and answer with how many have run.
type worker struct {
	*Runner
	stopAgent context.CancelFunc
	stopping  atomic.Bool
	runs      atomic.Int32
}

func newWorker(t *testing.T, takes time.Duration) *worker {
	ctx, cancel := context.WithCancel(t.Context())
	w := &worker{stopAgent: cancel}
	w.Runner = New(ctx, Config{
		Accepts: func(*nodepb.Job) bool { return !w.stopping.Load() },
		Do: func(ctx context.Context, _ *nodepb.Job) (*nodepb.Reply, error) {
			run := w.runs.Add(1)
			select {
			case <-time.After(takes):
				return reply.With(nodepb.Outcome_OUTCOME_DONE, "run %d", run), nil
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		},
	})
	t.Cleanup(w.Close)
	return w
}

func (w *worker) expect(t *testing.T, id string, outcome nodepb.Outcome, detail string) *nodepb.Reply {
	t.Helper()
	got := w.Start(&nodepb.Job{Id: id}).Await()
	if got.Outcome != outcome || got.Detail != detail {
		t.Fatalf("job %s: got %v, want %v %q", id, got, outcome, detail)
	}
	return got
}

func TestARepeatedJobGetsTheFirstOnesResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorker(t, nodepb.PlaceWait*3/2)
		w.expect(t, "a", nodepb.Outcome_OUTCOME_STARTING, "")
		first := w.expect(t, "a", nodepb.Outcome_OUTCOME_DONE, "run 1")
		first.Detail = "each asker may change its own answer"
		time.Sleep(resultKept - time.Second)
		w.expect(t, "a", nodepb.Outcome_OUTCOME_DONE, "run 1")

		time.Sleep(2 * time.Second)
		w.expect(t, "a", nodepb.Outcome_OUTCOME_STARTING, "")
		w.expect(t, "a", nodepb.Outcome_OUTCOME_DONE, "run 2")
	})
}

func TestAStoppingAgentAnswersOnlyForTheJobsThatItHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorker(t, time.Millisecond)
		w.Start(&nodepb.Job{Id: "old"})
		w.stopping.Store(true)
		w.expect(t, "new", nodepb.Outcome_OUTCOME_BUSY, "it is shutting down")
		w.expect(t, "old", nodepb.Outcome_OUTCOME_DONE, "run 1")
	})
}

func TestAJobFailsAtItsTimeoutButNotAtTheAgentsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorker(t, 24*time.Hour)
		w.Start(&nodepb.Job{Id: "slow"})
		time.Sleep(Timeout)
		w.expect(t, "slow", nodepb.Outcome_OUTCOME_FAILED, context.DeadlineExceeded.Error())

		w.Start(&nodepb.Job{Id: "cut"})
		w.stopAgent()
		w.expect(t, "cut", nodepb.Outcome_OUTCOME_BUSY, "it is shutting down")
	})
}

func TestARestartWaitsOnlyForResultsThatAUserWants(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorker(t, time.Millisecond)
		check := func(when string, want bool) {
			t.Helper()
			if got := w.AnyAwaited(); got != want {
				t.Errorf("%s: awaited is %v", when, got)
			}
		}
		w.Start(&nodepb.Job{Id: "upkeep", Kind: &nodepb.Job_Collect{Collect: &nodepb.Collect{}}})
		check("during upkeep", false)

		job := w.Start(&nodepb.Job{Id: "user's"})
		time.Sleep(time.Second)
		check("with a result that nobody has fetched", true)
		job.Await()
		check("once it has been fetched", false)

		w.Start(&nodepb.Job{Id: "abandoned"})
		time.Sleep(askedEvery)
		check("when nobody asks any more", false)
	})
}
