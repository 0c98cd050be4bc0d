package term

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/consensus/raftlog"
)

func TestALockIsOneForEachKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks KeyedLock
		unlock, _ := locks.TryLock("a")
		if _, ok := locks.TryLock("b"); !ok {
			t.Error("another key had to wait")
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := locks.Lock(ctx, "a"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a lock that is held gave %v", err)
		}
		time.AfterFunc(time.Second, unlock)
		if _, err := locks.Lock(t.Context(), "a"); err != nil || !locks.IsHeld("a") {
			t.Errorf("a lock that was released gave %v", err)
		}
	})
}

func TestWorkersAreBoundedAndEndWithTheTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, end := context.WithCancel(t.Context())
		term := Begin(ctx, 1, Config{})
		workers := term.NewWorkers(2)
		var ended atomic.Int32
		task := func() {
			term.Sleep(time.Hour)
			time.Sleep(time.Second)
			ended.Add(1)
		}
		var started []bool
		for _, key := range []string{"a", "a", "b", "c"} {
			started = append(started, workers.Try(key, task))
		}
		if fmt.Sprint(started) != "[true false true false]" {
			t.Errorf("started %v", started)
		}
		end()
		term.Wait()
		if ended.Load() != 2 {
			t.Errorf("the term was over with %d of 2 tasks ended", ended.Load())
		}
		if _, err := term.Commit(&statepb.Entry{}); !errors.Is(err, raftlog.ErrNotLeader) {
			t.Errorf("a commit after the term gave %v", err)
		}
	})
}
