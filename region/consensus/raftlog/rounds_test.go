package raftlog

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
)

// A timedLog answers for each entry some time after it got it, and fails the one called "bad".
type timedLog struct {
	takes time.Duration
	began time.Time
	got   []string
}

type timedFuture struct {
	raft.ApplyFuture
	due  time.Time
	data string
}

func (l *timedLog) Apply(data []byte, _ time.Duration) raft.ApplyFuture {
	l.got = append(l.got, fmt.Sprint(string(data), "@", time.Since(l.began)))
	return timedFuture{due: time.Now().Add(l.takes), data: string(data)}
}

func (f timedFuture) Response() any { return f.data }

func (f timedFuture) Error() error {
	time.Sleep(time.Until(f.due))
	if f.data == "bad" {
		return errors.New("refused")
	}
	return nil
}

func TestEntriesThatComeDuringARoundShareTheNext(t *testing.T) {
	checkRounds(t, 10*time.Millisecond, "[first@0s bad@10ms third@10ms late@50ms]")
}

func TestASlowRoundDoesNotHoldUpTheNext(t *testing.T) {
	checkRounds(t, 150*time.Millisecond, "[first@0s bad@20ms third@20ms late@50ms]")
}

func checkRounds(t *testing.T, takes time.Duration, want string) {
	synctest.Test(t, func(t *testing.T) {
		var r rounds
		var callers sync.WaitGroup
		log := &timedLog{takes: takes, began: time.Now()}
		for name, ms := range map[string]time.Duration{"first": 0, "bad": 2, "third": 7, "late": 50} {
			callers.Go(func() {
				time.Sleep(ms * time.Millisecond)
				if future, err := r.commit(log, []byte(name)); future.Response() != name || (err != nil) != (name == "bad") {
					t.Errorf("%s got %v, %v", name, future.Response(), err)
				}
			})
		}
		callers.Wait()
		if got := fmt.Sprint(log.got); got != want {
			t.Error(got)
		}
	})
}
